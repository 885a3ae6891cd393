/* Direct tests of libfabric's rules, against its own headers and library. */
#ifndef RULES_H
#define RULES_H

#define _GNU_SOURCE
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VERSION FI_VERSION(1, 9)
#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define OK(call) CHECK((call) == 0)
#define RETRY(call)                                     \
    do {                                                \
        ssize_t result;                                 \
        while ((result = (call)) == -FI_EAGAIN) turn(); \
        OK(result);                                     \
    } while (0)
#define CASE(function) {#function, function}
#define CONTEXT(number) ((void *)(uintptr_t)(number))

enum { NAME = 64, LARGE = (1 << 20) + 3 };
/* In each side's address vector. */
enum { SELF, OTHER };

struct test_case {
    const char *name;
    void (*run)(void);
};

/* An endpoint with a domain of its own, and one queue for both directions. */
struct side {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fid_ep *ep;
    char name[NAME];
};

extern const struct test_case object_cases[], message_cases[], multi_cases[], process_cases[];
extern struct side a, b;
/* What the next sides ask for, and how their queue is made and bound. Each case starts afresh. */
extern struct fi_info *hints;
extern struct fi_cq_attr cq_attr;
extern uint64_t bind_flags;
/* LARGE bytes of a pattern, and as many zeros. */
extern unsigned char *out, *in;

_Noreturn void fail(const char *file, int line, const char *condition);
double seconds(void);
/* Makes a side's objects, and binds none. */
void create(struct side *side);
void enable(struct side *side);
void meet(struct side *side, const char *name);
void open_both(void);
void close_side(struct side *side);
/* Makes progress on the sides that are open. */
void turn(void);
struct fi_cq_tagged_entry next(struct side *side);
struct fi_cq_err_entry next_failure(struct side *side);
/* Checks that a side has no entry, even after some turns. */
void is_quiet(struct side *side);
/* Calls of fi_trecvmsg and fi_tsendmsg with one buffer. */
ssize_t trecv(struct side *side, size_t len, uint64_t tag, void *context, uint64_t flags);
ssize_t tsend(struct side *side, size_t len, uint64_t tag, void *context, uint64_t flags);

#endif
