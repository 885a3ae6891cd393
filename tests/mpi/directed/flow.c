/* Programs that deadlock on a layer whose flow control stops the stream or buffers too little. */
#include "check.h"

/* MPI does not promise this, but many programs count on it. */
static void both_ranks_send_a_kibibyte_before_receiving(void) {
    for (int turn = 0; turn < 100; turn++) {
        send_pattern(1024, 1 - rank, turn, comm);
        receive_pattern(1024, 1 - rank, turn, comm);
    }
}

/* Together they exceed the default budget for unexpected payload. */
static void both_ranks_send_24_mebibytes_before_receiving(void) {
    enum { MESSAGES = 24 << 10, BYTES = 1024 };
    char *out = pattern(BYTES, 1), *in = blank(BYTES);
    for (int i = 0; i < MESSAGES; i++) MPI_Send(out, BYTES, MPI_BYTE, 1 - rank, 0, comm);
    for (int i = 0; i < MESSAGES; i++) MPI_Recv(in, BYTES, MPI_BYTE, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
    CHECK(holds(in, BYTES, 1));
}

static void last_of_100000_pending_sends_is_received_first(void) {
    /* Together they exceed the default budget for unexpected payload. */
    enum { MESSAGES = 100000, BYTES = 200, LAST = MESSAGES - 1 };
    char *data = rank == 0 ? pattern(MESSAGES * BYTES, 1) : blank(MESSAGES * BYTES);
    if (rank == 0) {
        MPI_Request *requests = blank(MESSAGES * sizeof *requests);
        for (int i = 0; i < MESSAGES; i++)
            MPI_Isend(data + i * BYTES, BYTES, MPI_BYTE, 1, i, comm, &requests[i]);
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
        return;
    }
    MPI_Recv(data + LAST * BYTES, BYTES, MPI_BYTE, 0, LAST, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < LAST; i++) {
        MPI_Status status;
        MPI_Recv(data + i * BYTES, BYTES, MPI_BYTE, 0, MPI_ANY_TAG, comm, &status);
        CHECK(status_is(&status, 0, i, BYTES));
    }
    CHECK(holds(data, MESSAGES * BYTES, 1));
}

/* The last send is made while the receiver's budget is full, or with no call since it was. */
static void send_is_buffered_again_once_the_receiver_has_caught_up(void) {
    enum { MESSAGES = 20000, BYTES = 1024 };
    char *data = blank(BYTES);
    MPI_Request *requests = blank(MESSAGES * sizeof *requests);
    for (int sleeps = 0; sleeps < 2; sleeps++) {
        if (rank == 0) {
            for (int i = 0; i < MESSAGES; i++) MPI_Isend(data, BYTES, MPI_BYTE, 1, i, comm, &requests[i]);
            if (sleeps) MPI_Waitall(2000, requests + MESSAGES - 2000, MPI_STATUSES_IGNORE);
            for (int i = 0; sleeps && i < 50; i++) dawdle();
            send_pattern(BYTES, 1, MESSAGES, comm);
            MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
        } else {
            MPI_Probe(0, sleeps ? MESSAGES - 1 : MESSAGES, comm, MPI_STATUS_IGNORE);
            for (int i = 0; i < MESSAGES; i++) {
                int tag = (i + MESSAGES - 2000) % MESSAGES;
                MPI_Recv(data, BYTES, MPI_BYTE, 0, tag, comm, MPI_STATUS_IGNORE);
            }
        }
        MPI_Barrier(comm);
        if (rank == 1) receive_pattern(BYTES, 0, MESSAGES, comm);
    }
}

const struct test_case flow_cases[] = {
    ONCE(both_ranks_send_a_kibibyte_before_receiving),
    ONCE(both_ranks_send_24_mebibytes_before_receiving),
    ONCE(last_of_100000_pending_sends_is_received_first),
    ONCE(send_is_buffered_again_once_the_receiver_has_caught_up),
    END,
};
