/* Under valgrind, the bytes that a receive got are initialised, and no others become so.
 *
 * Both endpoints are in this process. Valgrind misses their writes to each other all the same:
 * those are an adapter's, or go through process_vm_writev or a second mapping. */
#include <string.h>
#include <tagwire.h>
#include <valgrind/memcheck.h>

#include "require.h"

enum { LARGE = 300000, SPARE = 64, UNADDRESSABLE = 3 };

typedef struct {
    tagwire_endpoint *endpoint;
    uint32_t other;
} side;

static side sender, receiver;

static void meet(side *from, const side *to) {
    const uint8_t *address;
    size_t len;
    REQUIRE(tagwire_address(to->endpoint, &address, &len) == TAGWIRE_OK);
    REQUIRE(tagwire_add_peer(from->endpoint, address, len, &from->other) == TAGWIRE_OK);
}

static void poll(side it) { REQUIRE(tagwire_progress(it.endpoint, NULL, 0) >= 0); }

static tagwire_status finish(side it, tagwire_request request) {
    tagwire_status status;
    while ((status = tagwire_test(it.endpoint, &request, NULL)) == TAGWIRE_PENDING)
        poll(sender), poll(receiver);
    return status;
}

/* The sender gets the first turns, in which it writes the end of a direct copy. */
static void transfer(side from, const void *data, size_t len, side to, tagwire_recv_args room) {
    tagwire_request send, receive;
    tagwire_send_args out = {.size = sizeof out, .data = data, .len = len, .peer = from.other};
    tagwire_found found;
    room.size = sizeof room, room.source = to.other;
    REQUIRE(tagwire_isend(from.endpoint, &out, &send) >= 0);
    while (tagwire_iprobe(to.endpoint, to.other, 0, 0, &found, NULL) == TAGWIRE_PENDING) poll(from);
    REQUIRE(tagwire_irecv(to.endpoint, &room, &receive) >= 0);
    for (int turn = 0; turn < 100; turn++) poll(from);
    REQUIRE(finish(to, receive) == (len > room.capacity ? TAGWIRE_ERR_TRUNCATED : TAGWIRE_OK));
    REQUIRE(finish(from, send) == TAGWIRE_OK);
}

static int is_defined(const uint8_t *data, size_t len) {
    return VALGRIND_CHECK_MEM_IS_DEFINED(data, len) == 0;
}

static int is_undefined(const uint8_t *data) {
    uint8_t bits = 0;
    return VALGRIND_GET_VBITS(data, &bits, 1) == 1 && bits == 0xff;
}

static void only_what_came_is_defined(uint8_t *data, uint8_t *buffer) {
    const size_t cases[][2] = {{8, 16}, {30000, LARGE}, {LARGE - 9, LARGE}, {LARGE, LARGE - 9}};
    uint8_t *room = buffer + SPARE / 2;
    memset(data, 7, LARGE);
    for (size_t at = 0; at < sizeof cases / sizeof *cases; at++) {
        size_t len = cases[at][0], capacity = cases[at][1], got = len < capacity ? len : capacity;
        VALGRIND_MAKE_MEM_UNDEFINED(buffer, LARGE + SPARE);
        transfer(sender, data, len, receiver,
                 (tagwire_recv_args){.data = room, .capacity = capacity});
        REQUIRE(is_defined(room, got) && memcmp(room, data, got) == 0);
        REQUIRE(is_undefined(room - 1) && is_undefined(room + got));
    }
}

static int count_defined(void *count, size_t offset, const uint8_t *data, size_t len) {
    (void)offset;
    *(size_t *)count += is_defined(data, len) ? len : 0;
    return 0;
}

static void a_callback_gets_defined_bytes(const uint8_t *data) {
    size_t count = 0;
    transfer(sender, data, LARGE, receiver,
             (tagwire_recv_args){.data = &count, .capacity = LARGE, .unpack = count_defined});
    REQUIRE(count == LARGE);
}

static void unaddressable_bytes_stay_so(const uint8_t *data, uint8_t *room) {
    uint8_t bits;
    VALGRIND_MAKE_MEM_NOACCESS(room + LARGE - 1, 1);
    transfer(sender, data, LARGE, receiver, (tagwire_recv_args){.data = room, .capacity = LARGE});
    REQUIRE(VALGRIND_GET_VBITS(room + LARGE - 1, &bits, 1) == UNADDRESSABLE);
    VALGRIND_MAKE_MEM_UNDEFINED(room + LARGE - 1, 1);
}

static void a_message_to_oneself_keeps_its_undefined_bytes(uint8_t *data, uint8_t *room) {
    side self = receiver;
    meet(&self, &self);
    VALGRIND_MAKE_MEM_UNDEFINED(data, 1);
    transfer(self, data, LARGE, self, (tagwire_recv_args){.data = room, .capacity = LARGE});
    REQUIRE(is_undefined(room) && is_defined(room + 1, LARGE - 1));
}

int main(void) {
    REQUIRE(RUNNING_ON_VALGRIND);
    REQUIRE(tagwire_open(NULL, &sender.endpoint) == TAGWIRE_OK);
    REQUIRE(tagwire_open(NULL, &receiver.endpoint) == TAGWIRE_OK);
    meet(&sender, &receiver), meet(&receiver, &sender);
    void *data = malloc(LARGE), *room = malloc(LARGE + SPARE), *shared_data, *shared_room;
    REQUIRE(tagwire_alloc(sender.endpoint, LARGE, &shared_data) == TAGWIRE_OK);
    REQUIRE(tagwire_alloc(receiver.endpoint, LARGE + SPARE, &shared_room) == TAGWIRE_OK);

    only_what_came_is_defined(data, room);
    only_what_came_is_defined(shared_data, shared_room);
    a_callback_gets_defined_bytes(data);
    /* Over a network valgrind may see the write, and rightly objects. */
    if (strcmp(getenv("TAGWIRE_TRANSPORTS"), "shm") == 0)
        unaddressable_bytes_stay_so(data, shared_room);
    a_message_to_oneself_keeps_its_undefined_bytes(data, room);
    puts("passed");
    return 0;
}
