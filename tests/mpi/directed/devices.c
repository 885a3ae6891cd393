/* Buffers on the stand-in accelerator, where a plain copy ends the process. */
#define _GNU_SOURCE
#include "../accelerator/memory.h"
#include "check.h"

#include <sys/mman.h>
#include <unistd.h>

enum { SEND, SSEND, BSEND, ISEND, SEND_INIT, SENDS };
enum { RECV, IRECV, ANY_IRECV, RECV_INIT, MRECV, IMRECV, RECEIVES };

static char *const device = DEVICE_START, *const contents = DEVICE_START + DEVICE_BYTES;

static void map_device(void) {
    static bool is_mapped;
    if (is_mapped) return;
    int file = memfd_create("device", 0), flags = MAP_SHARED | MAP_FIXED_NOREPLACE;
    CHECK(file >= 0 && !ftruncate(file, DEVICE_BYTES));
    CHECK(mmap(device, DEVICE_BYTES, PROT_NONE, flags, file, 0) == device);
    CHECK(mmap(contents, DEVICE_BYTES, PROT_READ | PROT_WRITE, flags, file, 0) == contents);
    is_mapped = !close(file);
}

static void send_by(int way, void *data, int count, MPI_Datatype type) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (way == SEND) MPI_Send(data, count, type, 1, 0, comm);
    if (way == SSEND) MPI_Ssend(data, count, type, 1, 0, comm);
    if (way == BSEND) MPI_Bsend(data, count, type, 1, 0, comm);
    if (way == ISEND) MPI_Isend(data, count, type, 1, 0, comm, &request);
    if (way == SEND_INIT) MPI_Send_init(data, count, type, 1, 0, comm, &request), MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (way == SEND_INIT) MPI_Request_free(&request);
}

/* The pause before the wait leaves the message to the library's helper thread. */
static void receive_by(int way, void *data, int count, MPI_Datatype type) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message;
    if (way == RECV) MPI_Recv(data, count, type, 0, 0, comm, MPI_STATUS_IGNORE);
    if (way == IRECV) MPI_Irecv(data, count, type, 0, 0, comm, &request), dawdle();
    if (way == ANY_IRECV) MPI_Irecv(data, count, type, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    if (way == RECV_INIT) MPI_Recv_init(data, count, type, 0, 0, comm, &request), MPI_Start(&request);
    if (way >= MRECV) MPI_Mprobe(0, 0, comm, &message, MPI_STATUS_IGNORE);
    if (way == MRECV) MPI_Mrecv(data, count, type, &message, MPI_STATUS_IGNORE);
    if (way == IMRECV) MPI_Imrecv(data, count, type, &message, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (way == RECV_INIT) MPI_Request_free(&request);
}

/* A rank's buffer is on the device if its bit of `sides` is set. */
static void every_call_takes_device_memory(int bytes) {
    map_device();
    char *host = blank(bytes + 1), *attached;
    int size = SENDS * RECEIVES * (bytes + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(blank(size), size);
    for (int turn = 0; turn < SENDS * RECEIVES; turn++) {
        int sides = 1 + turn / 2 % 3;
        char *data = sides >> rank & 1 ? device : host, *seen = data == device ? contents : host;
        memset(seen, 0, bytes + 1);
        if (rank == 0) fill(seen, bytes, turn), send_by(turn % SENDS, data, bytes, MPI_BYTE);
        else receive_by(turn / SENDS, data, bytes + 1, MPI_BYTE);
        CHECK(holds(seen, bytes, turn) && !seen[bytes]);
    }
    MPI_Buffer_detach(&attached, &size);
}

static void datatype_reaches_the_device_from_mpi_bottom(int bytes) {
    map_device();
    int blocks = bytes / 7, size = blocks * 12;
    MPI_Datatype spaced, placed;
    MPI_Type_vector(blocks, 7, 12, MPI_BYTE, &spaced);
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){(MPI_Aint)device}, spaced, &placed);
    MPI_Type_commit(&placed);
    char *sent = pattern(size, 1);
    memcpy(contents, rank == 0 ? sent : blank(size), size);
    if (rank == 0) send_by(ISEND, MPI_BOTTOM, 1, placed);
    else receive_by(IRECV, MPI_BOTTOM, 1, placed);
    for (int i = 0; rank == 1 && i < size; i++) CHECK(contents[i] == (i % 12 < 7 ? sent[i] : 0));
    MPI_Type_free(&spaced);
    MPI_Type_free(&placed);
}

static void collectives_and_messages_to_oneself_take_device_memory(int bytes) {
    map_device();
    fill(contents, bytes, rank);
    MPI_Bcast(device, bytes, MPI_BYTE, 1, comm);
    MPI_Sendrecv(device, bytes, MPI_BYTE, rank, 0, device + bytes, bytes, MPI_BYTE, rank, 0, comm, MPI_STATUS_IGNORE);
    CHECK(holds(contents, bytes, 1) && holds(contents + bytes, bytes, 1));
}

const struct test_case device_cases[] = {
    SIZED(every_call_takes_device_memory),
    SIZED(datatype_reaches_the_device_from_mpi_bottom),
    SIZED(collectives_and_messages_to_oneself_take_device_memory),
    END,
};
