/* Memory from MPI_Alloc_mem is like any other. */
#include "check.h"

#include <stdint.h>
#include <sys/wait.h>
#include <unistd.h>

static char *allocated(size_t bytes) {
    char *memory;
    CHECK(MPI_Alloc_mem(bytes, MPI_INFO_NULL, &memory) == MPI_SUCCESS && (uintptr_t)memory % 16 == 0);
    return memory;
}

static void allocated_buffers_carry_messages_to_and_from_any_other(int bytes) {
    char *shared = allocated(2 * bytes + 3), *plain = blank(2 * bytes + 3);
    for (int kinds = 0; kinds < 4; kinds++) {
        char *out = (kinds >> rank & 1 ? shared : plain) + 1, *in = (kinds & 1 ? shared : plain) + bytes + 2;
        fill(out, bytes, rank + kinds);
        MPI_Sendrecv(out, bytes, MPI_BYTE, !rank, 0, in, bytes, MPI_BYTE, !rank, 0, comm, MPI_STATUS_IGNORE);
        CHECK(holds(in, bytes, !rank + kinds) && holds(out, bytes, rank + kinds));
    }
    MPI_Free_mem(shared);
}

/* More than a process may have mappings. */
static void there_may_be_any_number_of_buffers(void) {
    enum { COUNT = 70000, BYTES = 33000, USED_EVERY = 100 };
    char **buffers = blank(COUNT * sizeof *buffers);
    for (int i = 0; i < COUNT; i++) buffers[i] = allocated(BYTES);
    for (int i = 0; i < COUNT; i += USED_EVERY) {
        fill(buffers[i], BYTES, i + rank);
        MPI_Sendrecv(buffers[i], BYTES, MPI_BYTE, !rank, 0, buffers[i + 1], BYTES, MPI_BYTE, !rank, 0, comm,
                     MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < COUNT; i++) {
        if (i % USED_EVERY == 1) CHECK(holds(buffers[i], BYTES, i - 1 + !rank));
        MPI_Free_mem(buffers[i]);
    }
}

static bool ended_well(pid_t child) {
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static void forked_child_has_its_own_copy(int bytes) {
    char *changed = allocated(bytes), *freed = allocated(bytes), *untouched = allocated(100 << 20), signal;
    fill(changed, bytes, 1);
    fill(freed, bytes, 2);
    fill(untouched + (50 << 20), bytes, 3);
    int go[2];
    CHECK(!pipe(go));
    pid_t child = fork();
    if (child == 0) {
        close(go[1]);
        CHECK(read(go[0], &signal, 1) == 0);
        CHECK(holds(changed, bytes, 1) && holds(freed, bytes, 2) && holds(untouched + (50 << 20), bytes, 3));
        fill(changed, bytes, 4);
        pid_t grandchild = fork();
        if (grandchild == 0) _exit(!holds(changed, bytes, 4));
        _exit(!ended_well(grandchild));
    }
    fill(changed, bytes, 5 + rank);
    MPI_Free_mem(freed);
    MPI_Free_mem(untouched);
    close(go[0]);
    close(go[1]);
    CHECK(ended_well(child) && holds(changed, bytes, 5 + rank));
    char *in = allocated(bytes);
    MPI_Sendrecv(changed, bytes, MPI_BYTE, !rank, 0, in, bytes, MPI_BYTE, !rank, 0, comm, MPI_STATUS_IGNORE);
    CHECK(holds(in, bytes, 5 + !rank));
    MPI_Free_mem(in);
    MPI_Free_mem(changed);
}

const struct test_case memory_cases[] = {
    SIZED(allocated_buffers_carry_messages_to_and_from_any_other),
    ONCE(there_may_be_any_number_of_buffers),
    SIZED(forked_child_has_its_own_copy),
    END,
};
