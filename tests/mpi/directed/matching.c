/* Probes, special ranks and tags, and what a status says. */
#include "check.h"

#include <limits.h>

static void matched_probe_takes_the_message_out_of_the_queue(int bytes) {
    if (rank == 0) {
        MPI_Request requests[3];
        for (int i = 0; i < 3; i++)
            MPI_Isend(pattern(bytes, i), bytes - i, MPI_BYTE, 1, 2, comm, &requests[i]);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        return;
    }
    MPI_Message first, second, none;
    MPI_Request request;
    MPI_Status status;
    char *data = blank(bytes);
    int found;
    MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &first, &status);
    CHECK(status_is(&status, 0, 2, bytes));
    do MPI_Improbe(0, 2, comm, &found, &second, MPI_STATUS_IGNORE);
    while (!found);
    for (int again = 0; again < 2; again++) {
        MPI_Probe(0, MPI_ANY_TAG, comm, &status);
        CHECK(status_is(&status, 0, 2, bytes - 2));
    }
    receive_pattern(bytes - 2, 0, 2, comm);
    MPI_Improbe(0, 2, comm, &found, &none, &status);
    CHECK(!found);

    MPI_Imrecv(data, bytes, MPI_BYTE, &second, &request);
    MPI_Wait(&request, &status);
    CHECK(second == MPI_MESSAGE_NULL && status_is(&status, 0, 2, bytes - 1));
    CHECK(holds(data, bytes - 1, 1));
    MPI_Mrecv(data, bytes, MPI_BYTE, &first, &status);
    CHECK(first == MPI_MESSAGE_NULL && status_is(&status, 0, 2, bytes) && holds(data, bytes, 0));
}

static void empty_message_can_be_probed(void) {
    if (rank == 0) {
        MPI_Ssend(NULL, 0, MPI_INT, 1, 4, comm);
        return;
    }
    MPI_Message message;
    MPI_Status status;
    MPI_Mprobe(0, 4, comm, &message, &status);
    CHECK(status_is(&status, 0, 4, 0));
    MPI_Mrecv(NULL, 0, MPI_INT, &message, &status);
    CHECK(status_is(&status, 0, 4, 0));
}

static void null_process_completes_at_once(void) {
    MPI_Request requests[2];
    MPI_Status statuses[3];
    MPI_Message message;
    int value = 5;
    MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, comm);
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, comm, &statuses[0]);
    MPI_Probe(MPI_PROC_NULL, 0, comm, &statuses[1]);
    MPI_Mprobe(MPI_PROC_NULL, 0, comm, &message, MPI_STATUS_IGNORE);
    CHECK(message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&value, 1, MPI_INT, &message, &statuses[2]);
    for (int i = 0; i < 3; i++) CHECK(status_is(&statuses[i], MPI_PROC_NULL, MPI_ANY_TAG, 0));

    /* Open MPI makes the first request itself, and the second comes from the layer under test. */
    int got = -1;
    MPI_Send_init(&value, 1, MPI_INT, MPI_PROC_NULL, 0, comm, &requests[0]);
    MPI_Recv_init(&got, 1, MPI_INT, 1 - rank, 0, comm, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Sendrecv(&value, 1, MPI_INT, 1 - rank, 0, NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm,
                 MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(got == 5);
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

static void tags_reach_the_largest_int(void) {
    int *limit, found;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &limit, &found);
    /* An MPI over libfabric keeps some bits for itself. */
    CHECK(found && (*limit == INT_MAX || on_layer("cm mpich intel")));
    /* Each tag lacks one bit of the largest, and they are received in reverse. */
    for (int bit = 0; rank == 0 && bit < 32; bit++)
        send_pattern(SMALL, 1, *limit & ~(1u << bit), comm);
    for (int bit = 31; rank == 1 && bit >= 0; bit--)
        receive_pattern(SMALL, 0, *limit & ~(1u << bit), comm);
}

static void status_counts_items_and_elements(void) {
    int values[9] = {0}, count;
    if (rank == 0) {
        MPI_Send(values, 7, MPI_INT, 1, 0, comm);
        return;
    }
    MPI_Datatype triple;
    MPI_Status statuses[2];
    MPI_Type_contiguous(3, MPI_INT, &triple);
    MPI_Type_commit(&triple);
    MPI_Probe(0, 0, comm, &statuses[0]);
    MPI_Recv(values, 3, triple, 0, 0, comm, &statuses[1]);
    for (int i = 0; i < 2; i++) {
        MPI_Get_count(&statuses[i], MPI_INT, &count);
        CHECK(count == 7);
        MPI_Get_count(&statuses[i], triple, &count);
        CHECK(count == MPI_UNDEFINED);
        MPI_Get_elements(&statuses[i], triple, &count);
        CHECK(count == 7);
    }
    MPI_Type_free(&triple);
}

/* Others pass it for a while, by blocking and nonblocking receives, and it still comes first. */
static void receive_that_stays_posted_keeps_its_place(void) {
    enum { PASSING = 200, STANDING_TAG = 9 };
    for (int words = 1; words <= 16; words *= 16)
        for (int blocking = 0; blocking < 2; blocking++) {
            int value[PASSING + 2][16] = {0}, first[16] = {0};
            MPI_Request standing = MPI_REQUEST_NULL, requests[PASSING + 1];
            if (rank == 1) MPI_Irecv(first, words, MPI_INT, MPI_ANY_SOURCE, STANDING_TAG, comm, &standing);
            MPI_Barrier(comm);
            for (int i = 0; i < PASSING + 2 - rank; i++) {
                int tag = i < PASSING ? 1 : STANDING_TAG;
                value[i][words - 1] = rank ? -1 : i;
                if (rank == 0) MPI_Send(value[i], words, MPI_INT, 1, tag, comm);
                else if (blocking) MPI_Recv(value[i], words, MPI_INT, 0, tag, comm, MPI_STATUS_IGNORE);
                else MPI_Irecv(value[i], words, MPI_INT, 0, tag, comm, &requests[i]);
            }
            if (rank == 0) continue;
            if (!blocking) MPI_Waitall(PASSING + 1, requests, MPI_STATUSES_IGNORE);
            MPI_Wait(&standing, MPI_STATUS_IGNORE);
            for (int i = 0; i <= PASSING; i++) CHECK(value[i][words - 1] == i + (i == PASSING));
            CHECK(first[words - 1] == PASSING);
        }
}

const struct test_case matching_cases[] = {
    ONCE(receive_that_stays_posted_keeps_its_place),
    SIZED(matched_probe_takes_the_message_out_of_the_queue),
    ONCE(empty_message_can_be_probed),
    ONCE(null_process_completes_at_once),
    ONCE(tags_reach_the_largest_int),
    ONCE(status_counts_items_and_elements),
    END,
};
