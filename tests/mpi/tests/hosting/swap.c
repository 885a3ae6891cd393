/* Two ranks swap a large message. With an argument, each first lets any process trace it. */
#include <string.h>
#include <sys/prctl.h>
#include <tagwire.h>

#include "require.h"

enum { LEN = 1 << 20 };

static uint8_t data[2][LEN], room[LEN];

int main(int argc, char **argv) {
    tagwire_endpoint *endpoint;
    tagwire_request send;
    uint32_t rank, size;
    (void)argv;
    if (argc > 1) REQUIRE(prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY) == 0);
    REQUIRE(tagwire_join(NULL, &endpoint, &rank, &size) == TAGWIRE_OK && size == 2);
    memset(data[0], 1, LEN), memset(data[1], 2, LEN);
    tagwire_send_args out = {.size = sizeof out, .data = data[rank], .len = LEN, .peer = !rank};
    tagwire_recv_args in = {.size = sizeof in, .data = room, .capacity = LEN, .source = !rank};
    REQUIRE(tagwire_isend(endpoint, &out, &send) >= 0);
    REQUIRE(tagwire_recv(endpoint, &in, NULL) == TAGWIRE_OK);
    REQUIRE(tagwire_wait(endpoint, &send, NULL) == TAGWIRE_OK);
    REQUIRE(memcmp(room, data[!rank], LEN) == 0);
    return tagwire_close(endpoint);
}
