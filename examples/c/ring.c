/* Passes a counter round a ring of ranks, each of which adds one to it.
 *
 *     cc ring.c -o ring $(pkg-config --cflags --libs tagwire)
 *     tagwire run -n 4 ./ring
 */
#include <stdio.h>
#include <stdlib.h>
#include <tagwire.h>

enum { LAPS = 100, TAG = 7 };

static void check(tagwire_status status) {
    if (status >= 0) return;
    fprintf(stderr, "ring: %s\n", tagwire_last_error());
    exit(1);
}

int main(void) {
    tagwire_endpoint *endpoint;
    uint32_t rank, size;
    check(tagwire_join(NULL, &endpoint, &rank, &size));

    unsigned counter = 0, got;
    tagwire_send_args onward = {.size = sizeof onward, .peer = (rank + 1) % size, .bits = TAG,
                                .data = &counter, .len = sizeof counter};
    tagwire_recv_args back = {.size = sizeof back, .source = (rank + size - 1) % size, .bits = TAG,
                              .data = &got, .capacity = sizeof got};
    for (int lap = 0; lap < LAPS; lap++) {
        /* Any send may wait for its receive, so that is started first. */
        tagwire_request receive;
        check(tagwire_irecv(endpoint, &back, &receive));
        if (rank == 0) check(tagwire_send(endpoint, &onward));
        check(tagwire_wait(endpoint, &receive, NULL));
        counter = got + 1;
        if (rank != 0) check(tagwire_send(endpoint, &onward));
    }
    check(tagwire_close(endpoint));

    if (rank != 0) return 0;
    printf("counted to %u in %d laps of %u ranks\n", counter, LAPS, (unsigned)size);
    return counter != LAPS * size;
}
