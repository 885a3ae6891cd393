/* Fields of requests and statuses that programs, and other parts of Open MPI, read. */
#include "check.h"

/* Each rank sends the other's message. ob1 reports no truncation of a message to oneself. */
static void start_truncated(bool persistent, int tag, MPI_Request *request) {
    if (persistent) MPI_Recv_init(blank(1), 1, MPI_BYTE, 1 - rank, tag, comm, request), MPI_Start(request);
    else MPI_Irecv(blank(1), 1, MPI_BYTE, 1 - rank, tag, comm, request);
    send_pattern(SMALL, 1 - rank, tag, comm);
}

/* After an error, Open MPI frees every request of the call whose status holds one. */
static void new_request_has_no_old_error(void) {
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int persistent = 0; persistent < 2; persistent++) {
        MPI_Request requests[2];
        MPI_Status status;
        int index;
        char *data = blank(SMALL);
        start_truncated(persistent, 1, &requests[0]);
        CHECK(class_of(MPI_Wait(&requests[0], &status)) == MPI_ERR_TRUNCATE);
        MPI_Irecv(data, SMALL, MPI_BYTE, rank, 3, comm, &requests[0]);
        start_truncated(false, 2, &requests[1]);
        CHECK(class_of(MPI_Waitany(2, requests, &index, &status)) == MPI_ERR_TRUNCATE);
        CHECK(index == 1 && requests[0] != MPI_REQUEST_NULL);
        send_pattern(SMALL, rank, 3, comm);
        CHECK(MPI_Wait(&requests[0], &status) == MPI_SUCCESS && holds(data, SMALL, 3));
    }
}

/* ob1 leaves it out in MPI_Testany and MPI_Testall, and in MPI_Waitall if it came before the call. */
static void every_call_returns_a_persistent_error(void) {
    enum { TEST, TESTSOME, WAITANY, WAITSOME, TESTANY, TESTALL, TESTALL_IGNORING, WAITALL, CALLS };
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int call = 0; call < (on_ob1() ? TESTANY : CALLS); call++) {
        MPI_Request request;
        MPI_Status status;
        int ended = 0, index, error = MPI_SUCCESS;
        start_truncated(true, call, &request);
        while (!ended && !error) {
            if (call == TEST) error = MPI_Test(&request, &ended, &status);
            if (call == TESTSOME) error = MPI_Testsome(1, &request, &ended, &index, &status);
            if (call == WAITANY) ended = 1, error = MPI_Waitany(1, &request, &index, &status);
            if (call == WAITSOME) error = MPI_Waitsome(1, &request, &ended, &index, &status);
            if (call == TESTANY) error = MPI_Testany(1, &request, &index, &ended, &status);
            if (call == TESTALL) error = MPI_Testall(1, &request, &ended, &status);
            if (call == TESTALL_IGNORING) error = MPI_Testall(1, &request, &ended, MPI_STATUSES_IGNORE);
            if (call == WAITALL) ended = 1, error = MPI_Waitall(1, &request, &status);
        }
        bool is_single = call == TEST || call == WAITANY || call == TESTANY;
        CHECK(class_of(error) == (is_single ? MPI_ERR_TRUNCATE : MPI_ERR_IN_STATUS));
    }
}

static void truncated_receive_counts_the_whole_message(void) {
    MPI_Request request;
    MPI_Status status;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    start_truncated(false, 1, &request);
    MPI_Wait(&request, &status);
    CHECK(status_is(&status, 1 - rank, 1, SMALL));
}

typedef int starter(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void send_has_its_own_rank_tag_and_length(int bytes) {
    starter *persistent[] = {MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init};
    starter *immediate[] = {MPI_Isend, MPI_Issend, MPI_Ibsend};
    int room = 6 * (bytes + MPI_BSEND_OVERHEAD);
    void *attached = blank(room);
    MPI_Buffer_attach(attached, room);
    /* A tiny send that is not persistent may have the empty status. */
    for (int tag = 0; tag < (bytes == SMALL ? 3 : 6); tag++) {
        MPI_Request request;
        MPI_Status status;
        if (rank == 0) receive_pattern(bytes, 1, tag, comm);
        if (rank != 1) continue;
        (tag < 3 ? persistent : immediate)[tag % 3](pattern(bytes, tag), bytes, MPI_BYTE, 0, tag, comm, &request);
        if (tag < 3) MPI_Start(&request);
        MPI_Wait(&request, &status);
        CHECK(status_is(&status, 1, tag, bytes));
        if (tag < 3) MPI_Request_free(&request);
    }
    MPI_Buffer_detach(&attached, &room);
}

/* Over so many rounds that each of the ways in which a test may poll has its turn. */
static void first_test_sees_what_ended_before_it(void) {
    for (int round = 0; round < 64; round++) {
        MPI_Request requests[3];
        int ended, index;
        MPI_Irecv(blank(1), 1, MPI_BYTE, rank, 9, comm, &requests[0]);
        MPI_Cancel(&requests[0]);
        MPI_Testany(1, requests, &index, &ended, MPI_STATUS_IGNORE);
        CHECK(ended && index == 0);

        for (int tag = 0; tag < 3; tag++) {
            int bytes = tag == 0 ? SMALL : 500;
            send_pattern(bytes, rank, tag, comm);
            MPI_Probe(rank, tag, comm, MPI_STATUS_IGNORE);
            MPI_Irecv(blank(bytes), bytes, MPI_BYTE, rank, tag, comm, &requests[tag]);
            if (tag == 0) continue;
            if (tag == 1) MPI_Testall(2, requests, &ended, MPI_STATUSES_IGNORE);
            else MPI_Testany(3, requests, &index, &ended, MPI_STATUS_IGNORE);
            CHECK(ended);
        }
    }
}

/* MPI does not promise this, but ob1 takes none of the attached buffer for a small message. */
static void small_buffered_send_needs_no_attached_buffer(void) {
    MPI_Datatype alternate;
    MPI_Type_vector(SMALL, 1, 2, MPI_BYTE, &alternate);
    MPI_Type_commit(&alternate);
    char *data = pattern(2 * SMALL, 1), *got = blank(SMALL);
    CHECK(MPI_Bsend(data, 1, alternate, 1 - rank, 0, comm) == MPI_SUCCESS);
    MPI_Recv(got, SMALL, MPI_BYTE, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
    for (int i = 0; i < SMALL; i++) CHECK(got[i] == data[2 * i]);
    MPI_Type_free(&alternate);
}

const struct test_case status_cases[] = {
    ONCE(new_request_has_no_old_error),
    ONCE(every_call_returns_a_persistent_error),
    ONCE(truncated_receive_counts_the_whole_message),
    SIZED(send_has_its_own_rank_tag_and_length),
    ONCE(first_test_sees_what_ended_before_it),
    ONCE(small_buffered_send_needs_no_attached_buffer),
    END,
};
