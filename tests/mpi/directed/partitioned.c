/* MPI 4's partitioned calls, which Open MPI builds on persistent requests. */
#include "check.h"

#if MPI_VERSION >= 4 || OPEN_MPI_5

enum { PARTS = 6, ROUNDS = 3, DONE = 9 };

static MPI_Request make_request(char *data, int bytes) {
    MPI_Request request;
    if (rank == 0) MPI_Psend_init(data, PARTS, bytes, MPI_BYTE, 1, 0, comm, MPI_INFO_NULL, &request);
    else MPI_Precv_init(data, PARTS, bytes, MPI_BYTE, 0, 0, comm, MPI_INFO_NULL, &request);
    return request;
}

/* The sender is in a blocking receive while each part has yet to leave. */
static void parts_arrive_one_by_one_in_any_order(int bytes) {
    char *data = blank((size_t)PARTS * bytes);
    MPI_Request request = make_request(data, bytes);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Start(&request);
        for (int part = PARTS - 1; part >= 0; part--) {
            char *start = data + (size_t)part * bytes;
            if (rank == 0) {
                fill(start, bytes, round * PARTS + part);
                MPI_Pready(part, request);
                receive_pattern(SMALL, 1, DONE, comm);
                continue;
            }
            for (int arrived = false; !arrived;) MPI_Parrived(request, part, &arrived);
            CHECK(holds(start, bytes, round * PARTS + part));
            send_pattern(SMALL, 0, DONE, comm);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Request_free(&request);
}

static void partitioned_and_plain_requests_end_together(int bytes) {
    char *data = blank((size_t)PARTS * bytes), *plain = rank == 0 ? blank(bytes) : pattern(bytes, 1);
    MPI_Request requests[2] = {MPI_REQUEST_NULL, make_request(data, bytes)};
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == 0) MPI_Irecv(plain, bytes, MPI_BYTE, 1, 1, comm, &requests[0]);
        else MPI_Isend(plain, bytes, MPI_BYTE, 0, 1, comm, &requests[0]);
        if (rank == 0) fill(data, (size_t)PARTS * bytes, round);
        MPI_Start(&requests[1]);
        if (rank == 0) MPI_Pready_range(0, PARTS - 1, requests[1]);
        if (round % 2) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int ended = round % 2; !ended;) MPI_Testall(2, requests, &ended, MPI_STATUSES_IGNORE);
        CHECK(holds(data, (size_t)PARTS * bytes, round) && holds(plain, bytes, 1));
    }
    MPI_Request_free(&requests[1]);
}

const struct test_case partitioned_cases[] = {
    SIZED(parts_arrive_one_by_one_in_any_order),
    SIZED(partitioned_and_plain_requests_end_together),
    END,
};

#else

const struct test_case partitioned_cases[] = {END};

#endif
