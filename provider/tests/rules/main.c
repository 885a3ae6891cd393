/* Usage: rules NAME...
 *
 * Runs the named groups or cases, and prints "passed CASE" for each case. */
#include "rules.h"

#include <time.h>

struct side a, b;
struct fi_info *hints;
struct fi_cq_attr cq_attr;
uint64_t bind_flags;
unsigned char *out, *in;

static const char *current;

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: %s: false: %s\n", file, line, current, condition);
    _Exit(1);
}

double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

void create(struct side *side) {
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
    size_t len = NAME;
    OK(fi_getinfo(VERSION, NULL, NULL, 0, hints, &side->info));
    OK(fi_fabric(side->info->fabric_attr, &side->fabric, NULL));
    OK(fi_domain(side->fabric, side->info, &side->domain, NULL));
    OK(fi_av_open(side->domain, &av_attr, &side->av, NULL));
    OK(fi_cq_open(side->domain, &cq_attr, &side->cq, NULL));
    OK(fi_endpoint(side->domain, side->info, &side->ep, NULL));
    OK(fi_getname(&side->ep->fid, side->name, &len));
    CHECK(len == NAME);
}

void enable(struct side *side) {
    OK(fi_ep_bind(side->ep, &side->av->fid, 0));
    OK(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV | bind_flags));
    OK(fi_enable(side->ep));
    meet(side, side->name);
}

void meet(struct side *side, const char *name) {
    CHECK(fi_av_insert(side->av, name, 1, NULL, 0, NULL) == 1);
}

void open_both(void) {
    create(&a), create(&b);
    enable(&a), enable(&b);
    meet(&a, b.name), meet(&b, a.name);
}

void close_side(struct side *side) {
    if (!side->info) return;
    if (side->ep) OK(fi_close(&side->ep->fid));
    OK(fi_close(&side->cq->fid));
    OK(fi_close(&side->av->fid));
    OK(fi_close(&side->domain->fid));
    OK(fi_close(&side->fabric->fid));
    fi_freeinfo(side->info);
    *side = (struct side){0};
}

void turn(void) {
    if (a.info) fi_cq_read(a.cq, NULL, 0);
    if (b.info) fi_cq_read(b.cq, NULL, 0);
}

static ssize_t await_entry(struct side *side, struct fi_cq_tagged_entry *entry) {
    ssize_t count;
    while ((count = fi_cq_read(side->cq, entry, 1)) == -FI_EAGAIN) turn();
    return count;
}

struct fi_cq_tagged_entry next(struct side *side) {
    struct fi_cq_tagged_entry entry;
    CHECK(await_entry(side, &entry) == 1);
    return entry;
}

struct fi_cq_err_entry next_failure(struct side *side) {
    struct fi_cq_tagged_entry entry;
    struct fi_cq_err_entry failure = {0};
    CHECK(await_entry(side, &entry) == -FI_EAVAIL);
    CHECK(fi_cq_readerr(side->cq, &failure, 0) == 1);
    return failure;
}

void is_quiet(struct side *side) {
    struct fi_cq_tagged_entry entry;
    for (double end = seconds() + 0.005; seconds() < end;) turn();
    CHECK(fi_cq_read(side->cq, &entry, 1) == -FI_EAGAIN);
}

ssize_t trecv(struct side *side, size_t len, uint64_t tag, void *context, uint64_t flags) {
    struct iovec piece = {in, len};
    struct fi_msg_tagged msg = {&piece, NULL, 1, OTHER, tag, 0, context, 0};
    return fi_trecvmsg(side->ep, &msg, flags);
}

ssize_t tsend(struct side *side, size_t len, uint64_t tag, void *context, uint64_t flags) {
    struct iovec piece = {out, len};
    struct fi_msg_tagged msg = {&piece, NULL, 1, OTHER, tag, 0, context, 77};
    return fi_tsendmsg(side->ep, &msg, flags);
}

static void run(const struct test_case *test) {
    current = test->name;
    hints = fi_allocinfo();
    hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup("tagwire");
    cq_attr = (struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED};
    bind_flags = 0;
    for (size_t i = 0; i < LARGE; i++) out[i] = (unsigned char)(i % 251 + 1), in[i] = 0;
    test->run();
    close_side(&a), close_side(&b);
    fi_freeinfo(hints);
    fprintf(stderr, "passed %s\n", current);
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        const struct test_case *cases;
    } groups[] = {{"objects", object_cases}, {"messages", message_cases},
                  {"multi", multi_cases}, {"processes", process_cases}};
    out = malloc(LARGE), in = malloc(LARGE);
    for (int i = 1; i < argc; i++) {
        current = NULL;
        for (size_t group = 0; group < LENGTH(groups); group++)
            for (const struct test_case *test = groups[group].cases; test->name; test++)
                if (!strcmp(argv[i], groups[group].name) || !strcmp(argv[i], test->name)) run(test);
        if (!current) return fprintf(stderr, "rules: there is no case %s\n", argv[i]), 2;
    }
    return 0;
}
