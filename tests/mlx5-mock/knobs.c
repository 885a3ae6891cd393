/* The MOCK_* variables, and messages. */
#include "mock.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct knobs knobs;

void say(int level, const char *format, ...) {
    if (level > knobs.log) return;
    char text[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "mlx5-mock %d: %s\n", getpid(), text);
}

static _Noreturn void refuse(const char *name, const char *wanted) {
    say(LOG_ALWAYS, "%s=%s: it takes %s", name, getenv(name), wanted);
    _exit(125);
}

/* Reads a list of numbers, and returns how many there were. The last one fills the rest of `values`. */
static unsigned read_list(const char *name, const char *fallback, long *values, unsigned room) {
    const char *text = getenv(name);
    if (!text || !*text) text = fallback;
    unsigned count = 0;
    for (char *end;; text = end + 1) {
        long value = strtol(text, &end, 0);
        if (end == text || (*end && *end != ',')) refuse(name, "numbers");
        if (count == room) refuse(name, "fewer numbers");
        values[count++] = value;
        if (!*end) break;
    }
    for (unsigned i = count; i < room; i++) values[i] = values[count - 1];
    return count;
}

static long read_number(const char *name) {
    long value;
    read_list(name, "0", &value, 1);
    return value;
}

static void set_speed(struct port *port, long gigabits) {
    enum { X1 = 1, X4 = 2, QDR = 4, FDR = 16, EDR = 32, HDR = 64, NDR = 128 };
    static const struct {
        long gigabits;
        uint8_t width, speed;
    } links[] = {{10, X1, QDR}, {25, X1, EDR},  {40, X4, QDR},  {50, X1, HDR},
                 {56, X4, FDR}, {100, X4, EDR}, {200, X4, HDR}, {400, X4, NDR}};
    for (size_t i = 0; i < sizeof links / sizeof *links; i++) {
        if (links[i].gigabits != gigabits) continue;
        port->width = links[i].width;
        port->speed = links[i].speed;
        return;
    }
    refuse("MOCK_SPEED", "10, 25, 40, 50, 56, 100, 200 or 400");
}

static void set_mtu(struct port *port, long bytes) {
    for (port->mtu = IBV_MTU_256; 128 << port->mtu != bytes; port->mtu++)
        if (port->mtu == IBV_MTU_4096) refuse("MOCK_MTU", "256, 512, 1024, 2048 or 4096");
}

static void read_ports(void) {
    long speeds[MAX_PORTS], mtus[MAX_PORTS];
    read_list("MOCK_SPEED", "200", speeds, MAX_PORTS);
    read_list("MOCK_MTU", "4096", mtus, MAX_PORTS);
    for (const char *kind = getenv("MOCK_PORTS"); kind && knobs.port_count < MAX_PORTS;) {
        unsigned index = knobs.port_count++;
        struct port *port = &knobs.ports[index];
        port->ethernet = !strncmp(kind, "eth", 3);
        port->lid = port->ethernet ? 0 : 5 + index;
        set_speed(port, speeds[index]);
        set_mtu(port, mtus[index]);
        if ((kind = strchr(kind, ','))) kind++;
    }
}

__attribute__((constructor)) static void read_knobs(void) {
    long pkeys[MAX_PKEYS];
    knobs.pkey_count = read_list("MOCK_PKEYS", "0xffff", pkeys, MAX_PKEYS);
    for (unsigned i = 0; i < knobs.pkey_count; i++) {
        if (pkeys[i] < 0 || pkeys[i] > 0xffff) refuse("MOCK_PKEYS", "keys from 0 to 0xffff");
        knobs.pkeys[i] = pkeys[i];
    }
    read_ports();
    knobs.log = read_number("MOCK_LOG");
    knobs.count = read_number("MOCK_COUNT");
    knobs.strict = read_number("MOCK_STRICT");
    knobs.scatter_reads = read_number("MOCK_SCATTER_READS");
    knobs.spoil_first = read_number("MOCK_SPOIL_FIRST");
    knobs.no_srq = read_number("MOCK_NO_SRQ");
    knobs.no_inline = read_number("MOCK_NO_INLINE");
    knobs.small_queues = read_number("MOCK_SMALL_QUEUES");
    knobs.no_uffd_wp = read_number("MOCK_NO_UFFD_WP");
    knobs.unlimited_memlock = read_number("MOCK_UNLIMITED_MEMLOCK");
    knobs.root = getenv("MOCK_ROOT");
}
