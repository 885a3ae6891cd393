/* The file that joins the processes. It has no lock, which a killed process could leave taken. */
#include "mock.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

struct fabric *fabric;
unsigned this_process;

/* Numbers start at 1, so that 0 can mean none. */
unsigned fabric_next_number(_Atomic unsigned *count, unsigned limit, const char *what) {
    unsigned number = ++*count;
    if (number >= limit) die("this fabric has used up its %u %s", limit - 1, what);
    return number;
}

void fabric_join(void) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/fabric", knobs.root);
    /* The file is sparse, and all zeros is an empty fabric, so nobody has to be first. */
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || ftruncate(fd, sizeof *fabric) != 0) die("cannot make %s: %m", path);
    fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fabric == MAP_FAILED) die("cannot map %s: %m", path);
    /* Reading ahead would fill memory with the holes' zeros, and so would a core dump the disk. */
    madvise(fabric, sizeof *fabric, MADV_RANDOM);
    madvise(fabric, sizeof *fabric, MADV_DONTDUMP);
    close(fd);
    this_process = fabric_next_number(&fabric->process_count, MAX_PROCESSES, "processes");
    fabric->processes[this_process].pid = getpid();
}

/* Gives back the mailbox's memory, so that many jobs in a row fit a small /dev/shm. */
void fabric_leave(void) {
    struct process *self = &fabric->processes[this_process];
    self->pid = 0;
    uintptr_t page = sysconf(_SC_PAGESIZE), start = roundup((uintptr_t)self->mailbox, page);
    madvise(pointer(start), ((uintptr_t)(self + 1) - start) / page * page, MADV_REMOVE);
}

bool process_is_alive(unsigned process) {
    pid_t pid = fabric->processes[process].pid;
    return pid && kill(pid, 0) == 0;
}

/* The next place in a mailbox, or NULL if that is full. The caller fills it and marks it ready. */
struct packet *mailbox_reserve(unsigned process) {
    struct process *target = &fabric->processes[process];
    uint32_t tail = target->tail;
    do {
        if ((int32_t)(tail - target->head) >= MAILBOX_PACKETS) return NULL;
    } while (!atomic_compare_exchange_weak(&target->tail, &tail, tail + 1));
    return &target->mailbox[tail % MAILBOX_PACKETS];
}
