/* Errors that come back under MPI_ERRORS_RETURN, and leave the communicator usable. */
#include "check.h"

enum way { BLOCKING, POSTED_EARLY, WAITALL, MATCHED, PERSISTENT, WAYS };

/* Calls the barrier that the sender waits in, and gives the class of the receive's error. */
static int receive_by(enum way way, void *data, int count, MPI_Datatype type, MPI_Status *status) {
    MPI_Request request;
    MPI_Message message;
    int error;
    if (way == POSTED_EARLY) MPI_Irecv(data, count, type, 0, 1, comm, &request);
    MPI_Barrier(comm);
    switch (way) {
    case BLOCKING:
        return class_of(MPI_Recv(data, count, type, 0, 1, comm, status));
    case POSTED_EARLY:
        return class_of(MPI_Wait(&request, status));
    case WAITALL:
        MPI_Probe(0, 1, comm, MPI_STATUS_IGNORE);
        MPI_Irecv(data, count, type, 0, 1, comm, &request);
        CHECK(class_of(MPI_Waitall(1, &request, status)) == MPI_ERR_IN_STATUS);
        return class_of(status->MPI_ERROR);
    case MATCHED:
        MPI_Mprobe(0, 1, comm, &message, MPI_STATUS_IGNORE);
        return class_of(MPI_Mrecv(data, count, type, &message, status));
    default:
        MPI_Recv_init(data, count, type, 0, 1, comm, &request);
        MPI_Start(&request);
        error = MPI_Wait(&request, status);
        if (request != MPI_REQUEST_NULL) MPI_Request_free(&request);
        return class_of(error);
    }
}

/* The receiver has room for `room` bytes, each `stride` bytes after the last. */
static void truncate_to(int bytes, int room, int stride) {
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_BYTE, 0, stride, &type);
    MPI_Type_commit(&type);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (enum way way = 0; way < WAYS; way++) {
        if (rank == 0) {
            MPI_Barrier(comm);
            send_pattern(bytes, 1, 1, comm);
            send_pattern(bytes, 1, 2, comm);
            continue;
        }
        char *data = blank(bytes * stride);
        MPI_Status status;
        CHECK(receive_by(way, data, room, stride == 1 ? MPI_BYTE : type, &status) ==
              MPI_ERR_TRUNCATE);
        CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == 1);
        receive_pattern(bytes, 0, 2, comm);
        for (int i = 0; i < bytes * stride; i++)
            CHECK(!data[i] || (i < room * stride && i % stride == 0));
    }
    MPI_Type_free(&type);
}

static void truncation_by_one_byte_is_reported(int bytes) { truncate_to(bytes, bytes - 1, 1); }
static void truncation_to_a_few_bytes_is_reported(int bytes) { truncate_to(bytes, 5, 1); }
static void truncation_to_nothing_is_reported(int bytes) { truncate_to(bytes, 0, 1); }
static void truncation_into_gaps_is_reported(int bytes) { truncate_to(bytes, bytes / 2, 2); }

static void waitall_blames_only_the_truncated_receive(int bytes) {
    if (rank == 0) {
        for (int tag = 0; tag < 2; tag++) send_pattern(bytes, 1, tag, comm);
        return;
    }
    MPI_Request requests[2];
    MPI_Status statuses[2];
    char *data = blank(bytes);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Irecv(data, bytes, MPI_BYTE, 0, 0, comm, &requests[0]);
    MPI_Irecv(blank(bytes), bytes / 2, MPI_BYTE, 0, 1, comm, &requests[1]);
    CHECK(class_of(MPI_Waitall(2, requests, statuses)) == MPI_ERR_IN_STATUS);
    CHECK(class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
    if (statuses[0].MPI_ERROR == MPI_ERR_PENDING)
        CHECK(MPI_Wait(&requests[0], &statuses[0]) == MPI_SUCCESS);
    else
        CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS);
    CHECK(status_is(&statuses[0], 0, 0, bytes) && holds(data, bytes, 0));
}

/* The first receive's message is sent only after MPI_Waitall has returned. */
static void waitall_returns_at_a_truncation_while_another_is_pending(int bytes) {
    if (rank == 0) {
        MPI_Barrier(comm);
        dawdle();
        send_pattern(bytes, 1, 1, comm);
        receive_pattern(SMALL, 1, 2, comm);
        send_pattern(bytes, 1, 0, comm);
        return;
    }
    MPI_Request requests[2];
    MPI_Status statuses[2];
    char *data = blank(bytes);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Irecv(data, bytes, MPI_BYTE, 0, 0, comm, &requests[0]);
    MPI_Irecv(blank(bytes), bytes / 2, MPI_BYTE, 0, 1, comm, &requests[1]);
    MPI_Barrier(comm);
    CHECK(class_of(MPI_Waitall(2, requests, statuses)) == MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_ERR_PENDING);
    CHECK(class_of(statuses[1].MPI_ERROR) == MPI_ERR_TRUNCATE);
    send_pattern(SMALL, 0, 2, comm);
    CHECK(MPI_Wait(&requests[0], &statuses[0]) == MPI_SUCCESS);
    CHECK(status_is(&statuses[0], 0, 0, bytes) && holds(data, bytes, 0));
}

static void buffered_send_without_room_fails_and_sends_nothing(void) {
    if (rank == 0) {
        void *buffer = blank(LARGE / 2);
        int room;
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        MPI_Buffer_attach(buffer, LARGE / 2);
        int error = MPI_Bsend(pattern(LARGE, 1), LARGE, MPI_BYTE, 1, 1, comm);
        CHECK(class_of(error) == MPI_ERR_BUFFER);
        MPI_Buffer_detach(&buffer, &room);
    }
    /* After that error, ob1 4.1.4 delivers nothing more on the communicator. */
    if (on_ob1()) return;
    (rank == 0 ? send_pattern : receive_pattern)(SMALL, 1 - rank, 1, comm);
}

const struct test_case error_cases[] = {
    SIZED(truncation_by_one_byte_is_reported),
    SIZED(truncation_to_a_few_bytes_is_reported),
    SIZED(truncation_to_nothing_is_reported),
    SIZED(truncation_into_gaps_is_reported),
    SIZED(waitall_blames_only_the_truncated_receive),
    SIZED(waitall_returns_at_a_truncation_while_another_is_pending),
    ONCE(buffered_send_without_room_fails_and_sends_nothing),
    END,
};
