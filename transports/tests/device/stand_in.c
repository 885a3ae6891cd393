/* A stand-in for libibverbs, built against the real headers, for what Soft-RoCE lacks: XRC,
 * InfiniBand addresses, several ports and rare events. It moves no data. It aborts on a call that
 * the kernel or a driver would refuse, and writes what it is passed to a log for the test to read.
 *
 * ib0 has XRC, an active port 1 and a port 2 without a subnet manager. eth0 has a full GID table,
 * and the unextended context of an old driver. efa0 answers as the kernel's efa driver does. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#undef NDEBUG
#include <assert.h>
#undef ibv_query_port

static char text[1 << 16];
static size_t used;
#define LOG(...) (used += snprintf(text + used, sizeof text - used, __VA_ARGS__), assert(used < sizeof text))

static struct ibv_device devices[] = {{.name = "ib0"}, {.name = "eth0"}, {.name = "efa0"}};
static uint16_t pkeys[4] = {0xffff};
static int live, unacknowledged, fork_status = IBV_FORK_UNNEEDED, fork_error;
static struct ibv_async_event pending[8];
static int pending_count;
static struct ibv_qp *last_qp;
static struct ibv_cq *last_cq;
static struct ibv_srq *last_srq;

/* What becomes of a size that is advertised, but over the driver's real limit. */
static enum { GRANTS_ALL, GRANTS_LESS, REFUSES, IS_FULL } policy;
enum { MOST_DEPTH = 24, MOST_SGES = 1, MOST_INLINE = 40 };

struct pair { struct ibv_qp qp; uint32_t max_inline; int is_opened; };
#define PAIR(qp) ((struct pair *)(qp))

/* Every object counts those made from it, and must outlive them. */
struct header { long users; void *parents[5]; };
#define HEADER(object) ((struct header *)(object) - 1)
#define MAKE(type, ...) make(sizeof(type), (void *[5]){__VA_ARGS__})
#define OUTER(c) ((struct verbs_context *)((char *)(c) - offsetof(struct verbs_context, context)))

static void *make(size_t size, void *parents[5]) {
    struct header *header = calloc(1, sizeof *header + size);
    for (int i = 0; i < 5; i++)
        if ((header->parents[i] = parents[i])) HEADER(parents[i])->users++;
    live++;
    return header + 1;
}

static int destroy(void *object) {
    struct header *header = HEADER(object);
    assert(header->users == 0 && unacknowledged == 0);
    for (int i = 0; i < 5; i++)
        if (header->parents[i]) HEADER(header->parents[i])->users--;
    live--;
    free(header);
    return 0;
}

static void *refuse(int error) { errno = error; return NULL; }
static int is_ib(struct ibv_context *context) { return context->device == devices; }
static int is_efa(struct ibv_context *context) { return context->device == devices + 2; }

/* Leaves in `size` what is granted. False if the call is to be refused. */
static int grant(uint32_t *size, uint32_t most) {
    errno = policy == IS_FULL ? ENOMEM : EINVAL;
    if (policy == GRANTS_LESS && *size > most) *size = most;
    return policy == GRANTS_ALL || (policy != IS_FULL && *size <= most);
}

static int grant_srq(struct ibv_srq_attr *size) {
    return grant(&size->max_wr, MOST_DEPTH) && grant(&size->max_sge, MOST_SGES);
}

const char *stand_in_take_log(void) { text[used] = 0; used = 0; return text; }
int stand_in_live(void) { return live; }
void stand_in_set_policy(int chosen) { policy = chosen; }
void stand_in_set_pkeys(const uint16_t *table) { memcpy(pkeys, table, sizeof pkeys); }
void stand_in_old_kernel(int error) { fork_status = IBV_FORK_DISABLED; fork_error = error; }

void stand_in_raise_events(void) {
    struct ibv_async_event events[] = { /* taken from the last */
        {.event_type = IBV_EVENT_DEVICE_FATAL},
        {.event_type = IBV_EVENT_SRQ_ERR, .element.srq = last_srq},
        {.event_type = IBV_EVENT_CQ_ERR, .element.cq = last_cq},
        {.event_type = IBV_EVENT_QP_ACCESS_ERR, .element.qp = last_qp},
        {.event_type = IBV_EVENT_COMM_EST, .element.qp = last_qp},
        {.event_type = IBV_EVENT_PORT_ERR, .element.port_num = 2},
    };
    memcpy(pending, events, sizeof events);
    pending_count = sizeof events / sizeof *events;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    assert(fcntl(context->async_fd, F_GETFL) & O_NONBLOCK);
    if (!pending_count) { errno = EAGAIN; return -1; }
    *event = pending[--pending_count];
    unacknowledged++;
    return 0;
}

void ibv_ack_async_event(struct ibv_async_event *event) { (void)event; unacknowledged--; }
enum ibv_fork_status ibv_is_fork_initialized(void) { return fork_status; }
int ibv_fork_init(void) { LOG("fork_init\n"); return fork_error; }

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr) {
    struct stat file;
    assert(attr->comp_mask == (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS));
    assert(attr->oflags == O_CREAT && fstat(attr->fd, &file) == 0);
    LOG("xrcd inode=%lu links=%lu\n", (unsigned long)file.st_ino, (unsigned long)file.st_nlink);
    return MAKE(struct ibv_xrcd, OUTER(context));
}

static int close_xrcd(struct ibv_xrcd *xrcd) { return destroy(xrcd); }

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr) {
    assert(attr->comp_mask == (IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                               IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ));
    assert(attr->srq_type == IBV_SRQT_XRC && attr->pd->context == context && attr->xrcd && attr->cq);
    if (!grant_srq(&attr->attr)) return NULL;
    LOG("xrc_srq depth=%u sges=%u\n", attr->attr.max_wr, attr->attr.max_sge);
    last_srq = MAKE(struct ibv_srq, attr->pd, attr->xrcd, attr->cq);
    last_srq->srq_context = attr->srq_context;
    return last_srq;
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number) {
    assert(srq == last_srq);
    *number = 77;
    return 0;
}

static struct ibv_qp *start_qp(struct ibv_qp *qp, enum ibv_qp_type type, uint32_t number) {
    qp->qp_type = type;
    qp->qp_num = number;
    return last_qp = qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr) {
    assert(is_ib(context) && attr->qp_type == IBV_QPT_XRC_RECV);
    assert(attr->comp_mask == IBV_QP_INIT_ATTR_XRCD && attr->xrcd);
    return start_qp(MAKE(struct pair, attr->xrcd), IBV_QPT_XRC_RECV, 500);
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr) {
    assert(attr->comp_mask == (IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE));
    assert(is_ib(context) && attr->qp_type == IBV_QPT_XRC_RECV && attr->xrcd);
    if (attr->qp_num != 500) return refuse(EINVAL);
    struct pair *pair = MAKE(struct pair, attr->xrcd);
    pair->is_opened = 1;
    return start_qp(&pair->qp, IBV_QPT_XRC_RECV, 500);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr) {
    assert(attr->send_cq && !attr->sq_sig_all && attr->qp_type != IBV_QPT_XRC_RECV);
    if (attr->qp_type == IBV_QPT_XRC_SEND) assert(!attr->srq && !attr->cap.max_recv_wr);
    else assert(attr->recv_cq);
    if (is_efa(pd->context) && attr->qp_type != IBV_QPT_UD) return refuse(EOPNOTSUPP);
    if (is_efa(pd->context) && attr->cap.max_inline_data > 32) return refuse(EINVAL);
    if (attr->cap.max_inline_data > (attr->qp_type == IBV_QPT_UD ? 188 : 220)) return refuse(EINVAL);
    struct ibv_qp_cap *cap = &attr->cap;
    if (!grant(&cap->max_send_wr, MOST_DEPTH) || !grant(&cap->max_recv_wr, MOST_DEPTH) ||
        !grant(&cap->max_send_sge, MOST_SGES) || !grant(&cap->max_recv_sge, MOST_SGES) ||
        !grant(&cap->max_inline_data, attr->qp_type == IBV_QPT_UD ? 0 : MOST_INLINE))
        return NULL;
    if (policy == GRANTS_ALL) cap->max_inline_data += 4;
    struct ibv_qp *qp = MAKE(struct pair, pd, attr->send_cq, attr->recv_cq, attr->srq);
    qp->srq = attr->srq;
    PAIR(qp)->max_inline = cap->max_inline_data;
    return start_qp(qp, attr->qp_type, 400);
}

static void log_path(struct ibv_ah_attr *path) {
    char gid[INET6_ADDRSTRLEN];
    LOG(" port=%u lid=%u", path->port_num, path->dlid);
    if (path->sl) LOG(" sl=%u", path->sl);
    if (!path->is_global) return;
    if (path->grh.traffic_class) LOG(" class=%u", path->grh.traffic_class);
    assert(path->grh.hop_limit > 1);
    LOG(" gid=%s from=%u", inet_ntop(AF_INET6, &path->grh.dgid, gid, sizeof gid), path->grh.sgid_index);
}

/* What the kernel requires for each step, besides IBV_QP_STATE. */
static int required(enum ibv_qp_type type, enum ibv_qp_state state) {
    int ud = type == IBV_QPT_UD;
    switch (state) {
    case IBV_QPS_INIT:
        return IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
    case IBV_QPS_RTR:
        if (ud) return 0;
        return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               (type == IBV_QPT_XRC_SEND ? 0 : IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    case IBV_QPS_RTS:
        if (ud) return IBV_QP_SQ_PSN;
        return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT |
               (type == IBV_QPT_XRC_RECV ? 0 : IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    default:
        return 0;
    }
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask) {
    static const char *names[] = {"reset", "init", "rtr", "rts", "sqd", "sqe", "error"};
    enum ibv_qp_state to = attr->qp_state;
    assert(to == IBV_QPS_RESET || to == IBV_QPS_ERR || to == qp->state + 1);
    assert(mask == (IBV_QP_STATE | required(qp->qp_type, to)));
    qp->state = to;
    LOG("%s", names[to]);
    if (mask & IBV_QP_ACCESS_FLAGS) LOG(" port=%u access=%u", attr->port_num, attr->qp_access_flags);
    if (mask & IBV_QP_PKEY_INDEX && attr->pkey_index) LOG(" pkey_index=%u", attr->pkey_index);
    if (mask & IBV_QP_AV) {
        log_path(&attr->ah_attr);
        LOG(" mtu=%u qp=%u psn=%u", 128 << attr->path_mtu, attr->dest_qp_num, attr->rq_psn);
    }
    if (mask & IBV_QP_MIN_RNR_TIMER) LOG(" reads=%u rnr_timer=%u", attr->max_dest_rd_atomic, attr->min_rnr_timer);
    if (mask & IBV_QP_TIMEOUT) LOG(" psn=%u timeout=%u", attr->sq_psn, attr->timeout);
    if (mask & IBV_QP_RETRY_CNT) LOG(" reads=%u retries=%u/%u", attr->max_rd_atomic, attr->retry_cnt, attr->rnr_retry);
    LOG("\n");
    return 0;
}

/* A request with the id 666 finds the queue full. */
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    assert(qp->state == IBV_QPS_RTS && qp->qp_type == IBV_QPT_XRC_SEND);
    LOG("doorbell\n");
    for (; wr; wr = wr->next) {
        if (wr->wr_id == 666) { *bad = wr; return ENOMEM; }
        uint32_t length = 0;
        for (int i = 0; i < wr->num_sge; i++) length += wr->sg_list[i].length;
        /* hfi1 and qib would take it, and read the buffer later. */
        assert(!(wr->send_flags & IBV_SEND_INLINE) || length <= PAIR(qp)->max_inline);
        LOG("%lu srq=%u", (unsigned long)wr->wr_id, wr->qp_type.xrc.remote_srqn);
        if (wr->opcode == IBV_WR_SEND_WITH_IMM) LOG(" immediate=%u", ntohl(wr->imm_data));
        else if (wr->opcode != IBV_WR_SEND)
            LOG(" %s=%lu/%u", wr->opcode == IBV_WR_RDMA_READ ? "read" : wr->opcode == IBV_WR_RDMA_WRITE ? "write" : "?",
                (unsigned long)wr->wr.rdma.remote_addr, wr->wr.rdma.rkey);
        for (int i = 0; i < wr->num_sge; i++) LOG(" [%u/%u]", wr->sg_list[i].length, wr->sg_list[i].lkey);
        LOG("%s%s\n", wr->send_flags & IBV_SEND_SIGNALED ? " signalled" : "", wr->send_flags & IBV_SEND_INLINE ? " inline" : "");
    }
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    (void)qp, (void)wr, (void)bad;
    abort();
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    assert(srq == last_srq && bad);
    for (; wr; wr = wr->next) LOG("recv %lu [%u]\n", (unsigned long)wr->wr_id, wr->sg_list->length);
    return 0;
}

/* Gives two datagrams from LID 9, the second with a routing header, and then every failure. */
static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *wc) {
    enum ibv_wc_status statuses[] = {
        IBV_WC_SUCCESS, IBV_WC_SUCCESS, IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_QP_OP_ERR, IBV_WC_LOC_PROT_ERR,
        IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_OP_ERR,
        IBV_WC_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR, IBV_WC_GENERAL_ERR};
    int count = sizeof statuses / sizeof *statuses;
    assert(cq == last_cq && room >= count);
    for (int i = 0; i < count; i++)
        wc[i] = (struct ibv_wc){.status = statuses[i], .opcode = IBV_WC_RECV, .slid = 9, .wc_flags = i ? IBV_WC_GRH : 0};
    return count;
}

/* An armed queue gets its notice at once. */
static int req_notify_cq(struct ibv_cq *cq, int solicited_only) {
    assert(cq == last_cq && !solicited_only && !unacknowledged);
    LOG("notify\n");
    return eventfd_write(cq->channel->fd, 1);
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, size_t size) {
    assert(size >= offsetof(struct ibv_port_attr, port_cap_flags2));
    attr->state = port == 1 ? IBV_PORT_ACTIVE : IBV_PORT_INIT;
    attr->active_mtu = IBV_MTU_2048;
    attr->gid_tbl_len = is_efa(context) ? 1 : 8;
    attr->pkey_tbl_len = 4;
    attr->max_msg_sz = 1 << 30;
    attr->lid = 5;
    attr->active_width = 2;  /* 4 lanes */
    attr->active_speed = 64; /* of 50 Gb/s */
    attr->link_layer = is_ib(context) ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
    if (is_efa(context)) attr->link_layer = IBV_LINK_LAYER_UNSPECIFIED;
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey) {
    assert(context && port && index < 4);
    *pkey = htobe16(pkeys[index]);
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr) {
    assert(!is_ib(context));
    return query_port(context, port, (struct ibv_port_attr *)attr, sizeof(struct ibv_port_attr));
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t size) {
    /* Even entries are RoCE v1, and odd ones v2. */
    static const char *table[] = {"fe80::1", "fe80::1", NULL, "::ffff:169.254.0.1", "::ffff:192.0.2.7",
                                  "2001:db8::7", NULL, "::ffff:192.0.2.7"};
    assert(port && index < 8 && !flags && size >= offsetof(struct ibv_gid_entry, ndev_ifindex));
    if (!table[index] || (is_ib(context) && index)) return ENODATA;
    inet_pton(AF_INET6, table[index], &entry->gid);
    entry->gid_type = is_ib(context) || is_efa(context) ? IBV_GID_TYPE_IB : index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    *attr = (struct ibv_device_attr){
        .max_qp = 1000, .max_qp_wr = 2000, .max_srq_wr = 3000, .max_cqe = 4000, .max_sge = 30,
        .max_sge_rd = 20, .max_srq_sge = 10, .max_srq = 1, .max_qp_rd_atom = 16, .max_qp_init_rd_atom = 128,
        .device_cap_flags = is_ib(context) ? IBV_DEVICE_XRC : 0, .phys_port_cnt = is_ib(context) ? 2 : 1};
    if (is_efa(context)) attr->vendor_id = 0x1d0f, attr->max_srq = attr->max_srq_wr = 0;
    return 0;
}

struct ibv_device **ibv_get_device_list(int *count) {
    struct ibv_device **list = MAKE(struct ibv_device *[4], NULL);
    for (*count = 0; *count < DEVICE_COUNT; ++*count) list[*count] = &devices[*count];
    return list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct verbs_context *outer = MAKE(struct verbs_context, NULL);
    *outer = (struct verbs_context){
        .sz = sizeof *outer, .query_port = query_port, .open_xrcd = open_xrcd, .close_xrcd = close_xrcd,
        .create_srq_ex = create_srq_ex, .get_srq_num = get_srq_num, .create_qp_ex = create_qp_ex, .open_qp = open_qp,
        .context = {.device = device, .cmd_fd = -1, .async_fd = open("/dev/null", O_RDONLY | O_CLOEXEC),
                    .abi_compat = device == devices ? __VERBS_ABI_IS_EXTENDED : NULL,
                    .ops = {.post_send = post_send, .post_recv = post_recv, .post_srq_recv = post_srq_recv, .poll_cq = poll_cq,
                            .req_notify_cq = req_notify_cq}}};
    if (device != devices) outer->query_port = (void *)abort;
    return &outer->context;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct ibv_pd *pd = MAKE(struct ibv_pd, OUTER(context));
    pd->context = context;
    return pd;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access) {
    assert(addr && iova == (uintptr_t)addr && access & IBV_ACCESS_RELAXED_ORDERING);
    LOG("mr %zu%s%s%s\n", length, access & IBV_ACCESS_LOCAL_WRITE ? " local-write" : "",
        access & IBV_ACCESS_REMOTE_WRITE ? " remote-write" : "", access & IBV_ACCESS_REMOTE_READ ? " remote-read" : "");
    struct ibv_mr *mr = MAKE(struct ibv_mr, pd);
    mr->lkey = 11;
    mr->rkey = 12;
    return mr;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user,
                             struct ibv_comp_channel *channel, int vector) {
    assert(depth > 0 && channel && !vector);
    uint32_t entries = depth;
    if (!grant(&entries, MOST_DEPTH)) return NULL;
    last_cq = MAKE(struct ibv_cq, OUTER(context), channel);
    last_cq->cqe = entries;
    last_cq->cq_context = user;
    last_cq->channel = channel;
    return last_cq;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct ibv_comp_channel *channel = MAKE(struct ibv_comp_channel, OUTER(context));
    channel->fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE);
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    close(channel->fd);
    return destroy(channel);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user) {
    eventfd_t one;
    assert(fcntl(channel->fd, F_GETFL) & O_NONBLOCK);
    if (eventfd_read(channel->fd, &one)) return -1;
    *cq = last_cq;
    *user = last_cq->cq_context;
    unacknowledged++;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {
    assert(cq == last_cq);
    LOG("ack %u\n", count);
    unacknowledged -= count;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr) {
    if (!grant_srq(&attr->attr)) return NULL;
    last_srq = MAKE(struct ibv_srq, pd);
    last_srq->srq_context = attr->srq_context;
    return last_srq;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr) {
    LOG("ah");
    log_path(attr);
    LOG("\n");
    return MAKE(struct ibv_ah, pd);
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp) { (void)qp; abort(); }
const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
void ibv_free_device_list(struct ibv_device **list) { destroy(list); }
int ibv_close_device(struct ibv_context *context) { close(context->async_fd); return destroy(OUTER(context)); }
int ibv_dealloc_pd(struct ibv_pd *pd) { return destroy(pd); }
int ibv_dereg_mr(struct ibv_mr *mr) { return destroy(mr); }
int ibv_destroy_cq(struct ibv_cq *cq) { return destroy(cq); }
int ibv_destroy_srq(struct ibv_srq *srq) { return destroy(srq); }
int ibv_destroy_ah(struct ibv_ah *ah) { return destroy(ah); }

int ibv_destroy_qp(struct ibv_qp *qp) {
    assert(!PAIR(qp)->is_opened); /* libmlx5 crashes on such a handle */
    return destroy(qp);
}
