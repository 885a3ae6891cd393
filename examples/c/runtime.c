/* A small runtime that embeds tagwire. It starts its own processes, exchanges their addresses over
 * its own sockets, puts MPI's context and tag into the match bits, and waits in its own event loop.
 * Every rank sends a block to every rank.
 *
 *     cc runtime.c -o runtime $(pkg-config --cflags --libs tagwire)
 *     ./runtime
 */
#define _POSIX_C_SOURCE 200809L

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <tagwire.h>
#include <unistd.h>

enum { RANKS = 4, BLOCK = 100000, WORLD = 0, TAG = 7 };

typedef struct {
    size_t len;
    uint8_t bytes[240];
} address;

static tagwire_endpoint *endpoint;
static uint32_t rank, peers[RANKS];
static int unfinished;

static void require(int condition, const char *problem) {
    if (condition) return;
    fprintf(stderr, "runtime: %s\n", problem);
    exit(1);
}

static void check(int status) {
    if (status < 0) require(0, tagwire_last_error());
}

/* The runtime's own out-of-band channel: each rank gives its address, and gets them all. */
static void gather_addresses(int launcher, const address *mine, address all[RANKS]) {
    require(write(launcher, mine, sizeof *mine) == sizeof *mine, "lost the launcher");
    require(read(launcher, all, RANKS * sizeof *all) == RANKS * sizeof *all, "lost the launcher");
}

static void start(int launcher) {
    tagwire_setting settings[] = {{"unexpected-limit", "64 MiB"}};
    check(tagwire_open(TAGWIRE_ARGS(tagwire_options, .settings = settings, .setting_count = 1),
                       &endpoint));

    const uint8_t *bytes;
    address mine = {0}, all[RANKS];
    check(tagwire_address(endpoint, &bytes, &mine.len));
    memcpy(mine.bytes, bytes, mine.len);
    gather_addresses(launcher, &mine, all);
    for (int other = 0; other < RANKS; other++)
        check(tagwire_add_peer(endpoint, all[other].bytes, all[other].len, &peers[other]));
}

static uint64_t bits(uint32_t context, int tag) { return (uint64_t)context << 32 | (uint32_t)tag; }

static void ended(tagwire_endpoint *from, const tagwire_completion *completion) {
    check(tagwire_explain(from, completion));
    unfinished--;
}

static void send_to(uint32_t other, const void *data, size_t len) {
    tagwire_send_args args = {.size = sizeof args, .peer = peers[other], .bits = bits(WORLD, TAG),
                              .word = rank, .data = data, .len = len, .callback = ended};
    unfinished++;
    check(tagwire_start_send(endpoint, &args, NULL));
}

static void receive_from(uint32_t other, void *data, size_t capacity) {
    tagwire_recv_args args = {.size = sizeof args, .source = peers[other], .bits = bits(WORLD, TAG),
                              .data = data, .capacity = capacity, .callback = ended};
    unfinished++;
    check(tagwire_start_recv(endpoint, &args, NULL));
}

/* A larger runtime would wait for its other descriptors here too. */
static void run_until_finished(void) {
    struct pollfd traffic = {.events = POLLIN};
    check(tagwire_descriptor(endpoint, &traffic.fd));
    while (unfinished > 0) {
        if (tagwire_arm(endpoint) == TAGWIRE_OK) poll(&traffic, 1, -1);
        check(tagwire_progress(endpoint, NULL, 0));
    }
}

static int be_rank(int launcher) {
    static uint8_t out[RANKS][BLOCK], in[RANKS][BLOCK];
    start(launcher);
    for (uint32_t other = 0; other < RANKS; other++) receive_from(other, in[other], BLOCK);
    for (uint32_t other = 0; other < RANKS; other++)
        send_to(other, memset(out[other], 1 + rank * RANKS + other, BLOCK), BLOCK);
    run_until_finished();
    for (uint32_t other = 0; other < RANKS; other++)
        for (int at = 0; at < BLOCK; at++)
            require(in[other][at] == 1 + other * RANKS + rank, "a block is wrong");

    tagwire_stats stats = {.size = sizeof stats};
    check(tagwire_get_stats(endpoint, &stats));
    check(tagwire_close(endpoint));
    printf("rank %u got %lu correct bytes\n", (unsigned)rank, (unsigned long)stats.received_bytes);
    return 0;
}

int main(void) {
    int sockets[RANKS], failed = 0;
    for (rank = 0; rank < RANKS; rank++) {
        int pair[2];
        require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0, "cannot make a socket");
        sockets[rank] = pair[0];
        pid_t child = fork();
        require(child >= 0, "cannot start a rank");
        if (child == 0) {
            for (uint32_t other = 0; other <= rank; other++) close(sockets[other]);
            return be_rank(pair[1]);
        }
        close(pair[1]);
    }
    address all[RANKS];
    for (int at = 0; at < RANKS; at++)
        require(read(sockets[at], &all[at], sizeof *all) == sizeof *all, "a rank did not start");
    for (int at = 0; at < RANKS; at++)
        require(write(sockets[at], all, sizeof all) == sizeof all, "lost a rank");
    for (int status; wait(&status) > 0;) failed |= status != 0;
    return failed;
}
