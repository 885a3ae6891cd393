/* The life of a request: completion calls, cancelling, and freeing things that it still uses. */
#include "check.h"

static void freed_sends_are_delivered(int bytes) {
    if (rank == 0) {
        MPI_Request request;
        MPI_Isend(pattern(bytes, 1), bytes, MPI_BYTE, 1, 1, comm, &request);
        MPI_Request_free(&request);
        MPI_Issend(pattern(bytes, 2), bytes, MPI_BYTE, 1, 2, comm, &request);
        MPI_Request_free(&request);
        MPI_Ssend_init(pattern(bytes, 3), bytes, MPI_BYTE, 1, 3, comm, &request);
        MPI_Start(&request);
        MPI_Request_free(&request);
        CHECK(request == MPI_REQUEST_NULL);
    }
    MPI_Barrier(comm);
    for (int tag = 3; rank == 1 && tag > 0; tag--) receive_pattern(bytes, 0, tag, comm);
}

static void freed_receives_still_take_their_messages(int bytes) {
    if (rank == 0) {
        MPI_Barrier(comm);
        send_pattern(bytes, 1, 1, comm);
        send_pattern(bytes, 1, 2, comm);
        return;
    }
    char *first = blank(bytes), *second = blank(bytes);
    MPI_Request request;
    MPI_Irecv(first, bytes, MPI_BYTE, 0, 1, comm, &request);
    MPI_Request_free(&request);
    MPI_Recv_init(second, bytes, MPI_BYTE, 0, 2, comm, &request);
    MPI_Start(&request);
    MPI_Request_free(&request);
    MPI_Barrier(comm);
    while (!holds(first, bytes, 1) || !holds(second, bytes, 2)) {
        int unclaimed;
        MPI_Iprobe(0, MPI_ANY_TAG, comm, &unclaimed, MPI_STATUS_IGNORE);
        CHECK(!unclaimed);
    }
}

static void requests_outlive_their_datatype_and_communicator(int bytes) {
    for (int persistent = 0; persistent < 2; persistent++) {
        MPI_Comm doomed;
        MPI_Datatype alternate, successor;
        MPI_Request request;
        MPI_Status status;
        char *sent = pattern(2 * bytes, 1), *got = blank(2 * bytes);
        MPI_Comm_dup(comm, &doomed);
        MPI_Type_vector(bytes, 1, 2, MPI_BYTE, &alternate);
        MPI_Type_commit(&alternate);
        /* Rank 1 frees its handles before the message is even sent. */
        if (rank == 0) {
            MPI_Barrier(comm);
            (persistent ? MPI_Ssend_init : MPI_Issend)(sent, 1, alternate, 1, 1, doomed, &request);
        } else {
            (persistent ? MPI_Recv_init : MPI_Irecv)(got, 1, alternate, 0, 1, doomed, &request);
        }
        MPI_Type_free(&alternate);
        MPI_Comm_free(&doomed);
        /* It would take over the memory of a datatype that was released too early. */
        MPI_Type_vector(3, 2, 5, MPI_INT, &successor);
        MPI_Type_commit(&successor);
        if (persistent) MPI_Start(&request);
        if (rank == 1) MPI_Barrier(comm);
        MPI_Wait(&request, &status);
        if (persistent) MPI_Request_free(&request);
        MPI_Type_free(&successor);
        CHECK(rank == 0 || status_is(&status, 0, 1, bytes));
        for (int i = 0; rank == 1 && i < 2 * bytes; i++) CHECK(got[i] == (i % 2 ? 0 : sent[i]));
    }
}

static void cancelled_receive_leaves_the_message_to_the_next(int bytes) {
    char *data = blank(bytes);
    if (rank == 1) {
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(data, bytes, MPI_BYTE, 0, 1, comm, &requests[0]);
        MPI_Irecv(data, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &requests[1]);
        MPI_Cancel(&requests[1]);
        MPI_Cancel(&requests[0]);
        MPI_Waitall(2, requests, statuses);
        CHECK(was_cancelled(&statuses[0]) && was_cancelled(&statuses[1]));
    }
    MPI_Barrier(comm);
    (rank == 0 ? send_pattern : receive_pattern)(bytes, 1 - rank, 1, comm);
    CHECK(is_blank(data, bytes));
}

static void cancel_of_a_matched_receive_fails(int bytes) {
    if (rank == 0) {
        send_pattern(bytes, 1, 1, comm);
        return;
    }
    char *data = blank(bytes);
    MPI_Request request;
    MPI_Status status;
    MPI_Probe(0, 1, comm, MPI_STATUS_IGNORE);
    MPI_Irecv(data, bytes, MPI_BYTE, 0, 1, comm, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(status_is(&status, 0, 1, bytes) && holds(data, bytes, 1));
}

static void cancelled_persistent_receive_restarts(int bytes) {
    if (rank == 0) {
        MPI_Barrier(comm);
        send_pattern(bytes, 1, 1, comm);
        return;
    }
    char *data = blank(bytes);
    MPI_Request request;
    MPI_Status status;
    MPI_Recv_init(data, bytes, MPI_BYTE, 0, 1, comm, &request);
    for (int turn = 0; turn < 2; turn++) {
        MPI_Start(&request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        CHECK(was_cancelled(&status));
    }
    MPI_Start(&request);
    MPI_Barrier(comm);
    MPI_Wait(&request, &status);
    CHECK(status_is(&status, 0, 1, bytes) && holds(data, bytes, 1));
    MPI_Request_free(&request);
}

static void cancel_of_a_matched_send_fails(int bytes) {
    char *data = rank == 0 ? pattern(bytes, 1) : blank(bytes);
    MPI_Request request;
    MPI_Status status;
    if (rank == 0)
        MPI_Isend(data, bytes, MPI_BYTE, 1, 1, comm, &request);
    else
        receive_pattern(bytes, 0, 1, comm);
    MPI_Barrier(comm);
    if (rank == 1) return;
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    CHECK(!was_cancelled(&status));
}

/* ob1 cancels no send. */
static void unmatched_sends_are_cancelled(int bytes) {
    if (on_ob1()) return;
    MPI_Request persistent, request;
    MPI_Status status;
    char *data = pattern(bytes, 1);
    int found;
    MPI_Ssend_init(data, bytes, MPI_BYTE, 1, 1, comm, &persistent);
    for (int turn = 0; turn < 2; turn++) {
        MPI_Start(&persistent);
        if (bytes == LARGE) MPI_Isend(data, bytes, MPI_BYTE, 0, 1, comm, &request);
        else MPI_Issend(data, bytes, MPI_BYTE, 0, 1, comm, &request);
        if (turn == 1) MPI_Barrier(comm);
        MPI_Cancel(&persistent);
        MPI_Cancel(&request);
        MPI_Wait(&persistent, &status);
        CHECK(was_cancelled(&status));
        MPI_Wait(&request, &status);
        CHECK(was_cancelled(&status));
    }
    MPI_Barrier(comm);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, &status);
    CHECK(!found);
    MPI_Barrier(comm);
    if (rank == 0) {
        MPI_Start(&persistent);
        MPI_Wait(&persistent, &status);
        CHECK(!was_cancelled(&status));
    } else {
        receive_pattern(bytes, 0, 1, comm);
    }
    MPI_Request_free(&persistent);
}

static void completion_calls_report_only_what_is_complete(int bytes) {
    static const int order[] = {2, 0, 3, 1};
    if (rank == 0) {
        for (int i = 0; i < 4; i++) {
            MPI_Barrier(comm);
            send_pattern(bytes, 1, order[i], comm);
        }
        return;
    }
    MPI_Request requests[4];
    MPI_Status statuses[4];
    char *data[4];
    int indices[4], count, done;
    for (int tag = 0; tag < 4; tag++)
        MPI_Irecv(data[tag] = blank(bytes), bytes, MPI_BYTE, 0, tag, comm, &requests[tag]);
    MPI_Testsome(4, requests, &count, indices, statuses);
    CHECK(count == 0);

    MPI_Barrier(comm);
    MPI_Waitany(4, requests, indices, statuses);
    CHECK(indices[0] == 2 && status_is(statuses, 0, 2, bytes) && requests[2] == MPI_REQUEST_NULL);

    MPI_Barrier(comm);
    MPI_Waitsome(4, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 0 && status_is(statuses, 0, 0, bytes));

    MPI_Barrier(comm);
    do MPI_Request_get_status(requests[3], &done, statuses);
    while (!done);
    CHECK(status_is(statuses, 0, 3, bytes));
    MPI_Testall(4, requests, &done, statuses);
    CHECK(!done && requests[3] != MPI_REQUEST_NULL);

    MPI_Barrier(comm);
    do MPI_Testall(4, requests, &done, statuses);
    while (!done);
    CHECK(status_is(&statuses[1], 0, 1, bytes) && status_is(&statuses[3], 0, 3, bytes));
    for (int tag = 0; tag < 4; tag++) CHECK(holds(data[tag], bytes, tag));
}

static void requests_survive_a_trip_through_fortran(int bytes) {
    /* Several turns, because a recycled request must not keep its old handle. */
    for (int turn = 0; turn < 3; turn++) {
        char *data = blank(bytes);
        MPI_Request requests[2];
        MPI_Fint handles[2];
        MPI_Irecv(data, bytes, MPI_BYTE, 1 - rank, 0, comm, &requests[0]);
        MPI_Isend(pattern(bytes, turn), bytes, MPI_BYTE, 1 - rank, 0, comm, &requests[1]);
        for (int i = 0; i < 2; i++) handles[i] = MPI_Request_c2f(requests[i]);
        CHECK(handles[0] != handles[1]);
        for (int i = 0; i < 2; i++) CHECK(MPI_Request_f2c(handles[i]) == requests[i]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(holds(data, bytes, turn));
    }
}

const struct test_case request_cases[] = {
    SIZED(freed_sends_are_delivered),
    SIZED(freed_receives_still_take_their_messages),
    SIZED(requests_outlive_their_datatype_and_communicator),
    SIZED(cancelled_receive_leaves_the_message_to_the_next),
    SIZED(cancel_of_a_matched_receive_fails),
    SIZED(cancelled_persistent_receive_restarts),
    SIZED(cancel_of_a_matched_send_fails),
    SIZED(unmatched_sends_are_cancelled),
    SIZED(completion_calls_report_only_what_is_complete),
    SIZED(requests_survive_a_trip_through_fortran),
    END,
};
