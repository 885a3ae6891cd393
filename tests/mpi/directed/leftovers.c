/* Messages that nobody receives, on communicators that are freed. Rank 1 sends them to rank 0. */
#include "check.h"

#include <malloc.h>

enum { STALE = 1, FRESH = 2 };

/* Starts a send that nobody waits for. */
static void leave(int bytes, MPI_Comm on) {
    static char data[LARGE];
    MPI_Request request;
    MPI_Isend(data, bytes, MPI_BYTE, 0, STALE, on, &request);
    MPI_Request_free(&request);
}

static void expect_only_a_fresh_message(MPI_Comm on, int from) {
    MPI_Status status;
    MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, on, &status);
    CHECK(status_is(&status, from, FRESH, SMALL));
    receive_pattern(SMALL, from, FRESH, on);
}

static void arrived_message_misses_the_next_communicator(int bytes) {
    MPI_Comm first, second;
    MPI_Comm_dup(comm, &first);
    if (rank == 1) leave(bytes, first);
    if (rank == 0) MPI_Probe(1, STALE, first, MPI_STATUS_IGNORE);
    MPI_Comm_free(&first);
    MPI_Barrier(comm);
    MPI_Comm_dup(comm, &second);
    if (rank == 1) send_pattern(SMALL, 0, FRESH, second);
    if (rank == 0) expect_only_a_fresh_message(second, 1);
    MPI_Comm_free(&second);
}

/* The receiver has a new communicator with the old one's id, and a receive that takes anything.
 * ob1 gives it the stale message. */
static void late_message_misses_a_communicator_without_its_sender(int bytes) {
    if (on_ob1()) return;
    MPI_Comm first, alone;
    MPI_Comm_dup(comm, &first);
    if (rank == 1) {
        receive_pattern(SMALL, 0, 0, comm);
        MPI_Send(blank(bytes), bytes, MPI_BYTE, 0, STALE, first);
        send_pattern(SMALL, 0, 0, comm);
    }
    MPI_Comm_free(&first);
    if (rank != 0) return;
    MPI_Request request;
    MPI_Status status;
    MPI_Comm_dup(MPI_COMM_SELF, &alone);
    MPI_Irecv(blank(LARGE), LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, alone, &request);
    send_pattern(SMALL, 1, 0, comm);
    receive_pattern(SMALL, 1, 0, comm);
    send_pattern(SMALL, 0, FRESH, alone);
    MPI_Wait(&request, &status);
    CHECK(status_is(&status, 0, FRESH, SMALL));
    MPI_Comm_free(&alone);
}

static size_t heap_in_use(void) {
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Twice the budget for unexpected payload is left behind, before the receiver's free or after it. */
static void leave_much(bool late) {
    enum { ROUNDS = 40, EACH = 800, BYTES = 1000 };
    size_t before = heap_in_use();
    char *data = blank(BYTES);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Comm brief;
        MPI_Comm_dup(comm, &brief);
        if (late && rank == 0) MPI_Comm_free(&brief);
        MPI_Barrier(comm);
        for (int i = 0; rank == 1 && i < EACH; i++)
            MPI_Send(data, i % 2 ? BYTES : SMALL, MPI_BYTE, 0, round, brief);
        for (int i = 0; rank == 1 && i < EACH / 2; i++) MPI_Send(data, BYTES, MPI_BYTE, 0, round, brief);
        MPI_Barrier(comm);
        if (brief != MPI_COMM_NULL) MPI_Comm_free(&brief);
    }
    CHECK(on_ob1() || heap_in_use() < before + (6 << 20));
    if (rank > 1) return;
    send_pattern(BYTES, 1 - rank, FRESH, comm);
    receive_pattern(BYTES, 1 - rank, FRESH, comm);
}

static void arrived_messages_take_no_room(void) { leave_much(false); }

/* ob1 keeps these for the next communicator. */
static void late_messages_take_no_room(void) {
    if (!on_ob1()) leave_much(true);
}

/* On ob1 the request would stay pending, and the wait would never end. */
static void synchronous_send_stays_pending_and_fails_when_awaited(int bytes) {
    if (on_ob1()) return;
    MPI_Comm brief;
    MPI_Request request;
    int ended;
    MPI_Comm_dup(comm, &brief);
    MPI_Comm_set_errhandler(brief, MPI_ERRORS_RETURN);
    if (rank == 1) MPI_Issend(blank(bytes), bytes, MPI_BYTE, 0, STALE, brief, &request);
    if (rank == 0) MPI_Probe(1, STALE, brief, MPI_STATUS_IGNORE);
    if (rank != 1) MPI_Comm_free(&brief);
    MPI_Barrier(comm);
    if (rank != 1) return;
    CHECK(MPI_Test(&request, &ended, MPI_STATUS_IGNORE) == MPI_SUCCESS && !ended);
    CHECK(class_of(MPI_Wait(&request, MPI_STATUS_IGNORE)) == MPI_ERR_OTHER);
    MPI_Comm_free(&brief);
}

static void probed_message_outlives_its_communicator(int bytes) {
    MPI_Comm brief;
    MPI_Message message;
    char *data = blank(bytes);
    MPI_Comm_dup(comm, &brief);
    if (rank == 1) send_pattern(bytes, 0, FRESH, brief);
    if (rank == 0) MPI_Mprobe(1, FRESH, brief, &message, MPI_STATUS_IGNORE);
    MPI_Comm_free(&brief);
    if (rank != 0) return;
    MPI_Mrecv(data, bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    CHECK(holds(data, bytes, FRESH));
}

const struct test_case leftover_cases[] = {
    SIZED(arrived_message_misses_the_next_communicator),
    SIZED(late_message_misses_a_communicator_without_its_sender),
    ONCE(arrived_messages_take_no_room),
    ONCE(late_messages_take_no_room),
    SIZED(synchronous_send_stays_pending_and_fails_when_awaited),
    SIZED(probed_message_outlives_its_communicator),
    END,
};
