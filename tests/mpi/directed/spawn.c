/* Processes that join after start-up, and leave before the end. */
#include "check.h"

static void talk_and_part(MPI_Comm inter, bool is_child) {
    MPI_Comm merged;
    exchange_with_all(inter, SMALL);
    exchange_with_all(inter, LARGE);
    MPI_Intercomm_merge(inter, is_child, &merged);
    exchange_with_all(merged, 40000);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&inter);
}

void serve_parent(MPI_Comm parent) {
    exchange_with_all(MPI_COMM_WORLD, SMALL);
    talk_and_part(parent, true);
}

static void children_come_and_go_twice(void) {
    for (int children = 2; children > 0; children--) {
        MPI_Comm inter;
        MPI_Comm_spawn(program, MPI_ARGV_NULL, children, MPI_INFO_NULL, 0, comm, &inter,
                       MPI_ERRCODES_IGNORE);
        talk_and_part(inter, false);
        exchange_with_all(comm, LARGE);
    }
}

const struct test_case spawn_cases[] = {ONCE(children_come_and_go_twice), END};
