/* fi_getinfo, and the objects' own calls. */
#include "rules.h"

#include <pthread.h>
#include <rdma/fi_atomic.h>

static int ask(const struct fi_info *wanted, const char *node) {
    struct fi_info *info = NULL;
    int result = fi_getinfo(VERSION, node, NULL, 0, wanted, &info);
    fi_freeinfo(info);
    return result;
}

#define REFUSES(field, value)                       \
    do {                                            \
        struct fi_info *wanted = fi_dupinfo(hints); \
        wanted->field = (value);                    \
        CHECK(ask(wanted, NULL) == -FI_ENODATA);    \
        fi_freeinfo(wanted);                        \
    } while (0)

static void getinfo_refuses_what_is_not_there(void) {
    create(&a);
    const struct fi_info *offer = a.info;
    OK(ask(offer, NULL));
    const uint64_t caps[] = {FI_RMA,   FI_ATOMIC,  FI_HMEM,       FI_COLLECTIVE, FI_MULTICAST,
                             FI_FENCE, FI_TRIGGER, FI_SOURCE_ERR, FI_SHARED_AV,  FI_NAMED_RX_CTX};
    for (size_t i = 0; i < LENGTH(caps); i++) REFUSES(caps, FI_MSG | caps[i]);
    REFUSES(ep_attr->type, FI_EP_MSG);
    REFUSES(ep_attr->type, FI_EP_DGRAM);
    REFUSES(ep_attr->protocol, FI_PROTO_RXM);
    REFUSES(ep_attr->mem_tag_format, ~0ull);
    REFUSES(ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT);
    REFUSES(ep_attr->rx_ctx_cnt, 2);
    REFUSES(addr_format, FI_SOCKADDR_IN);
    REFUSES(tx_attr->inject_size, offer->tx_attr->inject_size + 1);
    REFUSES(tx_attr->iov_limit, offer->tx_attr->iov_limit + 1);
    REFUSES(tx_attr->msg_order, FI_ORDER_WAW);
    REFUSES(tx_attr->op_flags, FI_COMMIT_COMPLETE);
    REFUSES(rx_attr->comp_order, FI_ORDER_STRICT);
    REFUSES(domain_attr->cq_data_size, 8);
    REFUSES(domain_attr->data_progress, FI_PROGRESS_AUTO);
    REFUSES(domain_attr->name, strdup("mlx5_0"));
    CHECK(ask(hints, "localhost") == -FI_ENODATA);
}

static void getinfo_gives_the_primary_capabilities_that_were_asked_for(void) {
    hints->caps = FI_TAGGED | FI_SEND;
    hints->mode = FI_CONTEXT;
    hints->tx_attr->op_flags = FI_COMPLETION;
    hints->domain_attr->av_type = FI_AV_MAP;
    create(&a);
    CHECK(a.info->caps == (FI_TAGGED | FI_SEND | FI_LOCAL_COMM | FI_REMOTE_COMM));
    CHECK(!a.info->next && a.info->mode == 0 && a.info->ep_attr->type == FI_EP_RDM);
    CHECK(a.info->tx_attr->op_flags == FI_COMPLETION && a.info->tx_attr->msg_order == FI_ORDER_SAS);
    CHECK(a.info->domain_attr->av_type == FI_AV_MAP && a.info->domain_attr->mr_mode == 0);
    CHECK(a.info->domain_attr->threading == FI_THREAD_DOMAIN);
    CHECK(!strcmp(a.info->fabric_attr->prov_name, "tagwire"));
    enable(&a);
    CHECK(fi_trecv(a.ep, in, 1, NULL, SELF, 0, 0, NULL) == -FI_EOPBADSTATE);
}

static void objects_are_bound_before_use_and_closed_in_order(void) {
    create(&a), create(&b);
    CHECK(fi_send(a.ep, out, 1, NULL, SELF, NULL) == -FI_EOPBADSTATE);
    CHECK(fi_enable(a.ep) == -FI_ENOAV);
    CHECK(fi_ep_bind(a.ep, &b.av->fid, 0) == -FI_EDOMAIN);
    OK(fi_ep_bind(a.ep, &a.av->fid, 0));
    OK(fi_ep_bind(a.ep, &a.cq->fid, FI_TRANSMIT));
    CHECK(fi_ep_bind(a.ep, &a.cq->fid, FI_TRANSMIT) == -FI_EINVAL);
    CHECK(fi_enable(a.ep) == -FI_ENOCQ);
    OK(fi_ep_bind(a.ep, &a.cq->fid, FI_RECV));
    OK(fi_enable(a.ep));
    struct fid *busy[] = {&a.cq->fid, &a.av->fid, &a.domain->fid, &a.fabric->fid};
    for (size_t i = 0; i < LENGTH(busy); i++) CHECK(fi_close(busy[i]) == -FI_EBUSY);
}

static void bad_calls_are_refused(void) {
    struct fid_ep *scalable;
    struct iovec pieces[1024] = {0};
    uint64_t too_high = 1ull << 63;
    open_both();
    CHECK(fi_scalable_ep(a.domain, a.info, &scalable, NULL) == -FI_ENOSYS);
    CHECK(fi_write(a.ep, out, 1, NULL, OTHER, 0, 0, NULL) == -FI_ENOSYS);
    CHECK(fi_inject_atomic(a.ep, out, 1, OTHER, 0, 0, FI_INT8, FI_SUM) == -FI_ENOSYS);
    CHECK(fi_send(a.ep, out, 1, NULL, 2, NULL) == -FI_EINVAL);
    CHECK(fi_send(a.ep, out, 1, NULL, FI_ADDR_UNSPEC, NULL) == -FI_EINVAL);
    CHECK(fi_send(a.ep, NULL, 1, NULL, OTHER, NULL) == -FI_EINVAL);
    CHECK(fi_recv(a.ep, in, SIZE_MAX, NULL, OTHER, NULL) == -FI_EMSGSIZE);
    CHECK(fi_sendv(a.ep, pieces, NULL, a.info->tx_attr->iov_limit + 1, OTHER, NULL) == -FI_EINVAL);
    CHECK(fi_inject(a.ep, out, a.info->tx_attr->inject_size + 1, OTHER) == -FI_EMSGSIZE);
    CHECK(tsend(&a, 1, too_high, NULL, 0) == -FI_EINVAL && trecv(&a, 1, too_high, NULL, 0) == -FI_EINVAL);
    CHECK(tsend(&a, 1, 0, NULL, FI_FENCE) == -FI_EBADFLAGS);
    CHECK(trecv(&a, 1, 0, NULL, FI_MULTI_RECV) == -FI_EBADFLAGS);
    CHECK(trecv(&a, 1, 0, CONTEXT(1), FI_CLAIM) == -FI_EINVAL);
    is_quiet(&a), is_quiet(&b);
}

static void addresses_are_the_lowest_free_indices(void) {
    char names[3][NAME], found[NAME];
    fi_addr_t addrs[3];
    int errors[3];
    size_t len = 1;
    open_both();
    CHECK(fi_getname(&a.ep->fid, found, &len) == -FI_ETOOSMALL && len == NAME);
    for (int i = 0; i < 3; i++) memcpy(names[i], b.name, NAME);
    names[1][20] ^= 1;
    CHECK(fi_av_insert(a.av, names, 3, addrs, FI_SYNC_ERR, errors) == 2);
    CHECK(addrs[0] == 2 && addrs[1] == FI_ADDR_NOTAVAIL && addrs[2] == 3);
    CHECK(!errors[0] && errors[1] == FI_EINVAL && !errors[2]);
    CHECK(fi_av_lookup(a.av, 3, found, &len) == 0 && !memcmp(found, b.name, NAME));

    RETRY(fi_inject(a.ep, "b", 1, 2));
    OK(fi_av_remove(a.av, addrs, 1, 0));
    CHECK(fi_inject(a.ep, "x", 1, 2) == -FI_EINVAL && fi_av_lookup(a.av, 2, found, &len) == -FI_EINVAL);
    CHECK(fi_av_insert(a.av, a.name, 1, addrs, 0, NULL) == 1 && addrs[0] == 2);
    RETRY(fi_inject(a.ep, "a", 1, 2));
    OK(fi_recv(a.ep, in, 1, NULL, SELF, NULL));
    OK(fi_recv(b.ep, in + 1, 1, NULL, OTHER, NULL));
    next(&a), next(&b);
    CHECK(!memcmp(in, "ab", 2));
}

static void each_format_fills_its_own_size(void) {
    const size_t sizes[] = {sizeof(struct fi_cq_entry), sizeof(struct fi_cq_msg_entry),
                            sizeof(struct fi_cq_data_entry), sizeof(struct fi_cq_tagged_entry)};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        uintptr_t words[16] = {0};
        size_t each = sizes[i] / sizeof *words;
        cq_attr.format = FI_CQ_FORMAT_CONTEXT + i;
        create(&a), enable(&a);
        for (int n = 1; n <= 3; n++) OK(fi_send(a.ep, out, 1, NULL, SELF, CONTEXT(n)));
        for (int turns = 0; turns < 100; turns++) turn();
        CHECK(fi_cq_read(a.cq, words, 2) == 2 && words[0] == 1 && words[each] == 2 && !words[2 * each]);
        close_side(&a);
    }
}

static void counters_count_every_operation(void) {
    struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
    struct fid_cntr *sent, *received;
    bind_flags = FI_SELECTIVE_COMPLETION;
    create(&a);
    OK(fi_cntr_open(a.domain, &attr, &sent, NULL) || fi_cntr_open(a.domain, &attr, &received, NULL));
    OK(fi_ep_bind(a.ep, &sent->fid, FI_SEND) || fi_ep_bind(a.ep, &received->fid, FI_RECV));
    enable(&a);
    OK(fi_recv(a.ep, in, LARGE, NULL, SELF, NULL) || fi_recv(a.ep, in, 0, NULL, SELF, NULL));
    OK(fi_send(a.ep, out, LARGE, NULL, SELF, NULL));
    OK(fi_cntr_wait(received, 1, -1) || fi_cntr_wait(sent, 1, -1));
    CHECK(fi_cntr_wait(received, 2, 2) == -FI_ETIMEDOUT);
    RETRY(fi_inject(a.ep, out, 1, SELF));
    CHECK(fi_cntr_wait(received, 2, -1) == -FI_EAVAIL && fi_cntr_readerr(received) == 1);
    OK(fi_cntr_set(received, 10) || fi_cntr_add(received, 5));
    CHECK(fi_close(&sent->fid) == -FI_EBUSY);
    OK(fi_close(&a.ep->fid));
    a.ep = NULL;
    CHECK(fi_cntr_read(sent) == 2 && fi_cntr_read(received) == 15);
    OK(fi_close(&sent->fid) || fi_close(&received->fid));
}

enum { THREADS = 3, EACH = 2000 };

static void *inject_numbers(void *tag) {
    for (int i = 0; i < EACH; i++) RETRY(fi_tinject(a.ep, &i, sizeof i, SELF, (uintptr_t)tag));
    return NULL;
}

static void *signal_later(void *cq) {
    usleep(5000);
    OK(fi_cq_signal(cq));
    return NULL;
}

static void blocking_reads_end_by_other_threads_calls(void) {
    struct fi_cq_tagged_entry entry;
    pthread_t threads[THREADS];
    int expected[THREADS] = {0}, number;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    cq_attr.wait_obj = FI_WAIT_UNSPEC;
    create(&a), enable(&a);
    double start = seconds();
    CHECK(fi_cq_sread(a.cq, &entry, 1, NULL, 10) == -FI_EAGAIN && seconds() - start >= 0.01);
    pthread_create(threads, NULL, signal_later, a.cq);
    CHECK(fi_cq_sread(a.cq, &entry, 1, NULL, -1) == -FI_EAGAIN);
    pthread_join(threads[0], NULL);

    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, inject_numbers, CONTEXT(i));
    for (int i = 0; i < THREADS * EACH; i++) {
        OK(fi_trecv(a.ep, &number, sizeof number, NULL, SELF, 0, ~0ull, NULL));
        CHECK(fi_cq_sread(a.cq, &entry, 1, NULL, -1) == 1 && number == expected[entry.tag]++);
    }
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

const struct test_case object_cases[] = {
    CASE(getinfo_refuses_what_is_not_there),
    CASE(getinfo_gives_the_primary_capabilities_that_were_asked_for),
    CASE(objects_are_bound_before_use_and_closed_in_order),
    CASE(bad_calls_are_refused),
    CASE(addresses_are_the_lowest_free_indices),
    CASE(each_format_fills_its_own_size),
    CASE(counters_count_every_operation),
    CASE(blocking_reads_end_by_other_threads_calls),
    {0},
};
