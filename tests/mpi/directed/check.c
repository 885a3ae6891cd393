/* Patterns and small checks. */
#include "check.h"

#include <stdint.h>
#include <unistd.h>

static unsigned char pattern_byte(size_t position, int seed) {
    uint32_t mixed = ((uint32_t)position + (uint32_t)seed * 7919u) * 2654435761u;
    return 1 + (mixed >> 8) % 255;
}

void fill(void *memory, size_t bytes, int seed) {
    for (size_t i = 0; i < bytes; i++) ((unsigned char *)memory)[i] = pattern_byte(i, seed);
}

bool holds(const void *memory, size_t bytes, int seed) {
    for (size_t i = 0; i < bytes; i++)
        if (((const unsigned char *)memory)[i] != pattern_byte(i, seed)) return false;
    return true;
}

void *pattern(size_t bytes, int seed) {
    void *memory = blank(bytes);
    fill(memory, bytes, seed);
    return memory;
}

bool is_blank(const void *memory, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        if (((const char *)memory)[i]) return false;
    return true;
}

void send_pattern(int bytes, int to, int tag, MPI_Comm on) {
    void *data = pattern(bytes, tag);
    CHECK(MPI_Send(data, bytes, MPI_BYTE, to, tag, on) == MPI_SUCCESS);
    memset(data, 0, bytes);
}

void receive_pattern(int bytes, int from, int tag, MPI_Comm on) {
    void *data = blank(bytes);
    MPI_Status status;
    CHECK(MPI_Recv(data, bytes, MPI_BYTE, from, tag, on, &status) == MPI_SUCCESS);
    CHECK(status_is(&status, from, tag, bytes));
    CHECK(holds(data, bytes, tag));
}

bool status_is(const MPI_Status *status, int source, int tag, int bytes) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    /* Over any libfabric provider, a probe's status may say by chance that it was cancelled. */
    return status->MPI_SOURCE == source && status->MPI_TAG == tag && count == bytes &&
           (!was_cancelled(status) || on_layer("cm mpich intel"));
}

bool was_cancelled(const MPI_Status *status) {
    int cancelled;
    MPI_Test_cancelled(status, &cancelled);
    return cancelled;
}

int class_of(int error) {
    int class;
    MPI_Error_class(error, &class);
    return class;
}

void dawdle(void) { usleep(10000); }

bool on_ob1(void) { return on_layer("ob1"); }

bool on_layer(const char *names) {
    const char *layer = getenv("MPI_TEST_LAYER");
    if (!layer) layer = getenv("OMPI_MCA_pml");
    return layer && strstr(names, layer);
}
