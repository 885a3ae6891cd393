/* Usage: directed NAME...
 *
 * Runs the named groups or cases, but for any case that is named as -CASE. Rank 0 prints
 * "passed NAME" for each, on standard error.
 * Naming the group `threads` first asks for MPI_THREAD_MULTIPLE, and `sessions-alone` stands alone. */
#include "check.h"

#include <stdio.h>

static const struct {
    const char *name;
    const struct test_case *cases;
} groups[] = {
    /* For exactly two ranks. */
    {"requests", request_cases},
    {"modes", mode_cases},
    {"matching", matching_cases},
    {"errors", error_cases},
    {"datatypes", datatype_cases},
    {"flow", flow_cases},
    {"memory", memory_cases},
    {"statuses", status_cases},
    {"other-work", other_work_cases},
    {"partitioned", partitioned_cases},
    {"devices", device_cases},
    /* For two or more. */
    {"sessions", session_cases},
    {"leftovers", leftover_cases},
    {"endings", ending_cases},
    {"communicators", communicator_cases},
    {"one-sided", one_sided_cases},
    {"spawn", spawn_cases},
    {"threads", thread_cases},
    {"waiting", waiting_cases},
    /* Each may end the job. */
    {"tolerance", tolerance_cases},
    {"fatal", fatal_cases},
};

static const int sizes[] = {SMALL, 3000, 40000, LARGE};

MPI_Comm comm;
int rank, ranks;
const char *program;

static const char *current_case = "start-up";
static int current_size;
static void **allocations;
static size_t allocated;

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: rank %d, %s(%d): false: %s\n", file, line, rank, current_case,
            current_size, condition);
    _Exit(1);
}

void *blank(size_t bytes) {
    allocations = realloc(allocations, (allocated + 1) * sizeof *allocations);
    void *memory = calloc(bytes + 1, 1);
    CHECK(allocations && memory);
    return allocations[allocated++] = memory;
}

static void run(const struct test_case *test, int bytes) {
    current_case = test->name;
    current_size = bytes;
    /* After a hang, the last of these lines names the case. */
    if (rank == 0) fprintf(stderr, "running %s(%d)\n", test->name, bytes);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
    if (test->once)
        test->once();
    else
        test->sized(bytes);
    MPI_Barrier(MPI_COMM_WORLD);
    int stray;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &stray, MPI_STATUS_IGNORE);
    CHECK(!stray);
    MPI_Comm_free(&comm);
    while (allocated) free(allocations[--allocated]);
}

static bool is_left_out(const char *name, char **words) {
    for (; *words; words++)
        if (**words == '-' && !strcmp(*words + 1, name)) return true;
    return false;
}

static void run_named(const char *name, char **words) {
    bool found = false;
    for (int group = 0; group < LENGTH(groups); group++) {
        for (const struct test_case *test = groups[group].cases; test->name; test++) {
            if (strcmp(name, groups[group].name) && strcmp(name, test->name)) continue;
            found = true;
            if (is_left_out(test->name, words)) continue;
            if (test->once) run(test, 0);
            for (int i = 0; test->sized && i < LENGTH(sizes); i++) run(test, sizes[i]);
        }
    }
    CHECK(found);
    if (rank == 0) fprintf(stderr, "passed %s\n", name);
}

int main(int argc, char **argv) {
    program = argv[0];
    if (argc == 2 && !strcmp(argv[1], "sessions-alone")) return run_sessions_alone(), 0;
    bool threads = argc > 1 && !strcmp(argv[1], "threads");
    int wanted = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    CHECK(provided >= wanted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        current_case = "serve_parent";
        (argc > 1 ? serve_and_finalize : serve_parent)(parent);
        return MPI_Finalize();
    }
    /* These give a request's error to the handler of a predefined communicator. */
    if (on_layer("mpich intel")) {
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    }
    for (int i = 1; i < argc; i++)
        if (*argv[i] != '-') run_named(argv[i], argv);
    return MPI_Finalize();
}
