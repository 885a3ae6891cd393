/* The commands on queue pairs. */
#include "commands.h"

struct qp *all_qps, *qp_by_number[MAX_QPS];

/* As on hardware, a context's first four send queues get a doorbell register each, and libmlx5 takes a lock
 * to ring any later one. These are its indices for the last four of the 16 registers. */
static uint32_t choose_register(struct qp *qp) {
    static const uint32_t fast[] = {24, 25, 28, 29}, shared = 1;
    unsigned taken = 0;
    for (struct qp *other = all_qps; other; other = other->next)
        if (other->context == qp->context && other->fast_register >= 0) taken |= 1u << other->fast_register;
    unsigned first_free = __builtin_ctz(~taken);
    if (!qp->send.blocks || first_free == sizeof fast / sizeof *fast) return shared;
    qp->fast_register = first_free;
    return fast[first_free];
}

static struct qp *new_qp(struct call call, uint64_t user_handle, enum ibv_qp_type type, uint32_t qpn) {
    struct qp *qp = allocate(sizeof *qp);
    *qp = (struct qp){.next = all_qps,
                      .context = call.context,
                      .user_handle = user_handle,
                      .type = type,
                      .qpn = qpn,
                      .fast_register = -1};
    all_qps = qp;
    counts.qps++;
    if (++counts.live_qps > counts.peak_qps) counts.peak_qps = counts.live_qps;
    struct ib_uverbs_create_qp_resp *response = call.response;
    response->qp_handle = new_handle(qp);
    response->qpn = qpn;
    return qp;
}

int create_qp(struct call call) {
    /* The first numbers are special on InfiniBand. */
    enum { FIRST_QPN = 0x100 };
    const struct ib_uverbs_create_qp *request = call.request;
    const struct mlx5_ib_create_qp *mlx5 = (const void *)(request + 1);
    enum ibv_qp_type type = request->qp_type;
    if (type != IBV_QPT_RC && type != IBV_QPT_UD && type != IBV_QPT_XRC_SEND && type != IBV_QPT_XRC_RECV)
        return EOPNOTSUPP;

    uint32_t qpn = FIRST_QPN + fabric_next_number(&fabric->qp_count, MAX_QPS - FIRST_QPN, "queue pairs");
    struct qp *qp = new_qp(call, request->user_handle, type, qpn);
    if (type != IBV_QPT_XRC_RECV) {
        qp->user_index = mlx5->uidx;
        qp->doorbell = pointer(mlx5->db_addr);
        qp->scatters_to_cqe = type == IBV_QPT_RC && mlx5->flags & MLX5_QP_FLAG_SCATTER_CQE;
        qp->send_cq = object_of(request->send_cq_handle);
        qp->receive_cq = type == IBV_QPT_XRC_SEND ? NULL : object_of(request->recv_cq_handle);
        qp->srq = request->is_srq ? srq_by_number[request->srq_handle] : NULL;
        qp->receive.ring = pointer(mlx5->buf_addr);
        qp->receive.entries = mlx5->rq_wqe_count;
        qp->receive.stride = 1u << mlx5->rq_wqe_shift;
        qp->send.ring = qp->receive.ring + qp->receive.entries * qp->receive.stride;
        qp->send.blocks = mlx5->sq_wqe_count;
        qp_by_number[qpn] = qp;
    }
    fabric->qps[qpn].owner = this_process;
    fabric->qps[qpn].type = type;
    fabric->qps[qpn].references = 1;

    struct ib_uverbs_create_qp_resp *response = call.response;
    response->max_send_wr = request->max_send_wr;
    response->max_recv_wr = request->max_recv_wr;
    response->max_send_sge = request->max_send_sge;
    response->max_recv_sge = request->max_recv_sge;
    response->max_inline_data = knobs.no_inline ? 0 : request->max_inline_data;
    ((struct mlx5_ib_create_qp_resp *)(response + 1))->bfreg_index = choose_register(qp);
    say(LOG_COMMANDS, "mlx5_%u create_qp qpn=%#x type=%u send_bytes=%u inline=%u", call.context->port, qpn,
        type, qp->send.blocks * MLX5_SEND_WQE_BB, response->max_inline_data);
    return 0;
}

int open_qp(struct call call) {
    const struct ib_uverbs_open_qp *request = call.request;
    if (request->qpn >= MAX_QPS || fabric->qps[request->qpn].type != IBV_QPT_XRC_RECV) return EINVAL;
    _Atomic unsigned *references = &fabric->qps[request->qpn].references;
    unsigned seen = *references;
    do {
        if (!seen) return EINVAL;
    } while (!atomic_compare_exchange_weak(references, &seen, seen + 1));
    new_qp(call, request->user_handle, IBV_QPT_XRC_RECV, request->qpn);
    say(LOG_COMMANDS, "mlx5_%u open_qp qpn=%#x", call.context->port, request->qpn);
    return 0;
}

static void reset_qp(struct qp *qp) {
    struct shared_qp *shared = &fabric->qps[qp->qpn];
    shared->resets++;
    shared->acked = shared->failure = 0;
    qp->send.executed = qp->send.completed = qp->receive.consumed = 0;
    qp->send.wqes_executed = qp->send.wqes_completed = qp->send.written = 0;
}

int modify_qp(struct call call) {
    const struct ib_uverbs_modify_qp *request = call.request;
    struct qp *qp = object_of(request->qp_handle);
    if (request->attr_mask & IBV_QP_PKEY_INDEX) {
        if (request->pkey_index >= knobs.pkey_count) return EINVAL;
        qp->pkey_index = request->pkey_index;
    }
    if (request->attr_mask & IBV_QP_AV) {
        qp->service_level = request->dest.sl;
        qp->traffic_class = request->dest.traffic_class;
    }
    if (request->attr_mask & IBV_QP_QKEY) qp->qkey = request->qkey;
    if (request->attr_mask & IBV_QP_RNR_RETRY) qp->gives_up = knobs.strict && request->rnr_retry != 7;
    if (request->attr_mask & IBV_QP_DEST_QPN) qp->remote_qpn = request->dest_qp_num;
    if (request->attr_mask & IBV_QP_STATE) {
        if (request->qp_state == IBV_QPS_RESET) reset_qp(qp);
        if (request->qp_state == IBV_QPS_ERR) qp_enter_error(qp);
        qp->state = request->qp_state;
    }
    say(LOG_COMMANDS,
        "mlx5_%u modify_qp qpn=%#x state=%u mask=%#x pkey_index=%u sl=%u traffic_class=%u timeout=%u "
        "retries=%u rnr_timer=%u",
        call.context->port, qp->qpn, qp->state, request->attr_mask, qp->pkey_index, request->dest.sl,
        request->dest.traffic_class, request->timeout, request->retry_cnt, request->min_rnr_timer);
    return 0;
}

int query_qp(struct call call) {
    const struct qp *qp = object_of(((const struct ib_uverbs_query_qp *)call.request)->qp_handle);
    struct ib_uverbs_query_qp_resp *response = call.response;
    response->qp_state = response->cur_qp_state = qp->state;
    response->dest_qp_num = qp->remote_qpn;
    response->pkey_index = qp->pkey_index;
    response->port_num = 1;
    return 0;
}

static void free_qp(struct qp *qp) {
    struct qp **link = &all_qps;
    while (*link != qp) link = &(*link)->next;
    *link = qp->next;
    qp_by_number[qp->qpn] = NULL;
    fabric->qps[qp->qpn].references--;
    counts.live_qps--;
    free_object(qp);
}

int destroy_qp(struct call call) {
    struct qp *qp = object_of(((const struct ib_uverbs_destroy_qp *)call.request)->qp_handle);
    uint32_t unread = qp->events_raised ? channel_withdraw(&qp->context->events, qp->user_handle) : 0;
    ((struct ib_uverbs_destroy_qp_resp *)call.response)->events_reported = qp->events_raised - unread;
    say(LOG_COMMANDS, "mlx5_%u destroy_qp qpn=%#x", call.context->port, qp->qpn);
    free_qp(qp);
    return 0;
}

void free_qps_of(const struct context *context) {
    for (struct qp *qp = all_qps, *next; qp; qp = next) {
        next = qp->next;
        if (qp->context != context) continue;
        counts.abandoned_qps++;
        free_qp(qp);
    }
}
