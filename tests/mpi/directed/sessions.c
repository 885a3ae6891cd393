/* MPI 4's sessions, beside MPI_Init or with none. */
#include "check.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#if MPI_VERSION >= 4 || OPEN_MPI_5

enum { THREADS = 3, TRIPS = 2000 };

static MPI_Session begin(const char *thread_level, MPI_Group *world) {
    MPI_Session session;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", thread_level);
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Info_free(&info);
    MPI_Group_from_session_pset(session, "mpi://WORLD", world);
    MPI_Group_rank(*world, &rank);
    MPI_Group_size(*world, &ranks);
    return session;
}

static MPI_Comm from_group(MPI_Group group, const char *name) {
    MPI_Comm made;
    MPI_Comm_create_from_group(group, name, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made);
    return made;
}

static MPI_Group every_other(MPI_Group world, int first) {
    MPI_Group half;
    MPI_Group_range_incl(world, 1, (int[][3]){{first, ranks - 1, 2}}, &half);
    return half;
}

/* Rank 0 has more communicators than the others, so their own numbers for each differ. */
static void groups_make_communicators_that_stay_apart(void) {
    MPI_Group world, self;
    MPI_Session session = begin("MPI_THREAD_SINGLE", &world);
    MPI_Group_from_session_pset(session, "mpi://SELF", &self);
    MPI_Comm alone = rank == 0 ? from_group(self, "alone") : MPI_COMM_NULL;
    MPI_Comm all[4] = {from_group(world, "first"), from_group(world, "second")};
    MPI_Comm_dup(all[0], &all[2]);
    MPI_Comm_split(all[1], 0, rank, &all[3]);
    for (int i = 0; i < LENGTH(all); i++) MPI_Send(&i, 1, MPI_INT, (rank + 1) % ranks, 0, all[i]);
    for (int i = LENGTH(all) - 1, got; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, all[i], MPI_STATUS_IGNORE);
        CHECK(got == i);
        MPI_Barrier(all[i]);
        exchange_with_all(all[i], LARGE);
        MPI_Comm_free(&all[i]);
    }
    if (rank == 0) MPI_Comm_free(&alone);

    MPI_Group mine = every_other(world, rank % 2), theirs = every_other(world, !(rank % 2));
    MPI_Comm inter;
    MPI_Intercomm_create_from_groups(mine, 0, theirs, 0, "halves", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &inter);
    exchange_with_all(inter, 40000);
    MPI_Comm_free(&inter);
    MPI_Group groups[] = {mine, theirs, self, world};
    for (int i = 0; i < LENGTH(groups); i++) MPI_Group_free(&groups[i]);
    MPI_Session_finalize(&session);
}

static void *pass_round(void *on) {
    for (int trip = 0, got; trip < TRIPS; trip++) {
        MPI_Sendrecv(&trip, 1, MPI_INT, (rank + 1) % ranks, 0, &got, 1, MPI_INT, (rank + ranks - 1) % ranks, 0,
                     *(MPI_Comm *)on, MPI_STATUS_IGNORE);
        CHECK(got == trip);
    }
    return NULL;
}

/* ob1 has started its transports for one thread by then. */
static void later_session_asks_for_threads(void) {
    if (on_ob1()) return;
    MPI_Group world;
    MPI_Session session = begin("MPI_THREAD_MULTIPLE", &world);
    MPI_Comm own[THREADS] = {from_group(world, "threads")};
    pthread_t threads[THREADS];
    for (int i = 1; i < THREADS; i++) MPI_Comm_dup(own[0], &own[i]);
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, pass_round, &own[i]));
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_join(threads[i], NULL));
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&own[i]);
    MPI_Group_free(&world);
    MPI_Session_finalize(&session);
}

static void use_window_and_nonblocking_collective(MPI_Comm on) {
    int cell = -1;
    MPI_Win window;
    MPI_Request request;
    MPI_Win_create(&cell, sizeof cell, sizeof cell, MPI_INFO_NULL, on, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % ranks, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    MPI_Win_free(&window);
    CHECK(cell == (rank + ranks - 1) % ranks);
    MPI_Ibarrier(on, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* MPI ends altogether between the rounds. */
static void give_up(int number) {
    static const char line[] = "stuck in MPI_Session_init\n";
    _exit(write(STDERR_FILENO, line, sizeof line - 1) ? number : 1);
}

/* PMIx is kept open between the sessions, as another library may keep it, with their old addresses. */
void run_sessions_alone(void) {
    void *program = dlopen(NULL, RTLD_NOW);
    int (*hold)(void *, void *, size_t) = dlsym(program, "PMIx_Init");
    int (*let_go)(void *, size_t) = dlsym(program, "PMIx_Finalize");
    for (int round = 0; round < 3; round++) {
        MPI_Group world;
        signal(SIGALRM, give_up);
        alarm(15);
        MPI_Session session = begin("MPI_THREAD_SINGLE", &world);
        alarm(0);
        if (round == 0) CHECK(hold && let_go && hold(NULL, NULL, 0) == 0);
        MPI_Comm all = from_group(world, "outer");
        exchange_with_all(all, SMALL);
        use_window_and_nonblocking_collective(all);
        if (round == 1) groups_make_communicators_that_stay_apart();
        if (round == 2) later_session_asks_for_threads();
        MPI_Comm_free(&all);
        MPI_Group_free(&world);
        MPI_Session_finalize(&session);
    }
    let_go(NULL, 0);
    if (rank == 0) fprintf(stderr, "passed sessions-alone\n");
}

const struct test_case session_cases[] = {
    ONCE(groups_make_communicators_that_stay_apart),
    ONCE(later_session_asks_for_threads),
    END,
};

#else

void run_sessions_alone(void) { CHECK(!"this MPI has sessions"); }
const struct test_case session_cases[] = {END};

#endif
