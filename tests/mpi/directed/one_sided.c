/* One-sided communication. Its pt2pt component sends everything through the messaging layer, and
 * restarts and frees requests from their completion callbacks. */
#include "check.h"

static int right(void) { return (rank + 1) % ranks; }
static int left(void) { return (rank + ranks - 1) % ranks; }

static void put_and_get_between_fences(int bytes) {
    char *exposed = blank(bytes), *fetched = blank(bytes);
    MPI_Win window;
    MPI_Win_create(exposed, bytes, 1, MPI_INFO_NULL, comm, &window);
    MPI_Win_fence(0, window);
    MPI_Put(pattern(bytes, rank), bytes, MPI_BYTE, right(), 0, bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(holds(exposed, bytes, left()));
    MPI_Get(fetched, bytes, MPI_BYTE, right(), 0, bytes, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(holds(fetched, bytes, rank));
    MPI_Win_free(&window);
}

/* The target is inside a blocking receive all the while. */
static void accumulate_under_a_lock(int bytes) {
    int count = bytes / sizeof(int), *addends = blank(bytes), *sums = blank(bytes);
    MPI_Win window;
    MPI_Win_create(sums, bytes, sizeof(int), MPI_INFO_NULL, comm, &window);
    for (int i = 0; i < count; i++) addends[i] = i;
    if (rank != 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Accumulate(addends, count, MPI_INT, 0, 0, count, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        send_pattern(SMALL, 0, 1, comm);
    }
    for (int from = 1; rank == 0 && from < ranks; from++) receive_pattern(SMALL, from, 1, comm);
    MPI_Win_free(&window);
    for (int i = 0; rank == 0 && i < count; i++) CHECK(sums[i] == i * (ranks - 1));
}

static void fetch_and_add_hands_out_each_ticket_once(void) {
    enum { TURNS = 50 };
    int *counter, one = 1, mine = 0, all, tickets = TURNS * ranks;
    MPI_Win window;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &counter, &window);
    *counter = 0;
    MPI_Barrier(comm);
    MPI_Win_lock_all(0, window);
    for (int turn = 0, ticket; turn < TURNS; turn++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        mine += ticket;
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(&mine, &all, 1, MPI_INT, MPI_SUM, comm);
    CHECK(all == tickets * (tickets - 1) / 2);
    MPI_Win_free(&window);
}

/* Its reply is a persistent send, whose status says which epoch it ends. */
static void fetch_and_add_between_fences_and_in_an_exposure(void) {
    int held = 40, one = 1, old;
    MPI_Win window;
    MPI_Group all;
    MPI_Comm_group(comm, &all);
    MPI_Win_create(&held, sizeof held, sizeof held, MPI_INFO_NULL, comm, &window);
    MPI_Win_fence(0, window);
    MPI_Fetch_and_op(&one, &old, MPI_INT, right(), 0, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(old == 40 && held == 41);
    MPI_Win_post(all, 0, window);
    MPI_Win_start(all, 0, window);
    MPI_Fetch_and_op(&one, &old, MPI_INT, right(), 0, MPI_SUM, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    CHECK(old == 41 && held == 42);
    MPI_Win_free(&window);
    MPI_Group_free(&all);
}

const struct test_case one_sided_cases[] = {
    SIZED(put_and_get_between_fences),
    SIZED(accumulate_under_a_lock),
    ONCE(fetch_and_add_hands_out_each_ticket_once),
    ONCE(fetch_and_add_between_fences_and_in_an_exposure),
    END,
};
