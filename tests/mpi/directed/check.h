/* What the directed tests share. A case runs on every rank of a job, and aborts it on failure. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

#if OMPI_MAJOR_VERSION >= 5
#define OPEN_MPI_5 true
#else
#define OPEN_MPI_5 false
#endif

/* LARGE is past every eager limit. */
enum { SMALL = 24, LARGE = (1 << 20) + 3 };

struct test_case {
    const char *name;
    void (*once)(void);
    void (*sized)(int bytes); /* Run for several sizes, from SMALL to LARGE. */
};

#define ONCE(function) {#function, function, NULL}
#define SIZED(function) {#function, NULL, function}
#define END {NULL, NULL, NULL}

extern const struct test_case request_cases[], mode_cases[], matching_cases[], error_cases[],
    datatype_cases[], flow_cases[], communicator_cases[], one_sided_cases[], spawn_cases[],
    thread_cases[], waiting_cases[], leftover_cases[], status_cases[], ending_cases[], fatal_cases[],
    other_work_cases[], memory_cases[], partitioned_cases[], session_cases[], tolerance_cases[], device_cases[];

/* A fresh duplicate of MPI_COMM_WORLD, which the case must leave with no message pending. */
extern MPI_Comm comm;
extern int rank, ranks;
extern const char *program;

/* For the few checks that ob1 itself fails. Each use says how. */
bool on_ob1(void);
/* Whether the layer that has the messages is among `names`: tagwire, ob1 or cm in Open MPI, or else
 * mpich or intel, which are the same over tagwire's provider as over their own transports. */
bool on_layer(const char *names);

_Noreturn void fail(const char *file, int line, const char *condition);

/* Zeroed memory that lasts until the case ends. For the main thread only, as is `pattern`. */
void *blank(size_t bytes);
bool is_blank(const void *memory, size_t bytes);

/* A pattern has no zero byte, and depends on the position and the seed. */
void *pattern(size_t bytes, int seed);
void fill(void *memory, size_t bytes, int seed);
bool holds(const void *memory, size_t bytes, int seed);

/* A message of `bytes` bytes whose pattern is seeded by its tag; the receiver checks it. */
void send_pattern(int bytes, int to, int tag, MPI_Comm on);
void receive_pattern(int bytes, int from, int tag, MPI_Comm on);

/* Every rank of `on` sends a message to every peer, and checks the ones it gets. */
void exchange_with_all(MPI_Comm on, int bytes);

bool status_is(const MPI_Status *status, int source, int tag, int bytes);
bool was_cancelled(const MPI_Status *status);
int class_of(int error);

/* Copies the first `len` bytes of `count` items to or from their packed form. */
void copy_by_type_map(char *origin, int count, MPI_Datatype type, char *packed, size_t len, bool packing);

/* Gives another rank time to get ahead. It makes a fault likelier to show; no check needs it. */
void dawdle(void);

/* The whole life of a process that spawn.c started, or endings.c. */
void serve_parent(MPI_Comm parent);
void serve_and_finalize(MPI_Comm parent);
/* And of one that never calls MPI_Init. */
void run_sessions_alone(void);

#endif
