/* The commands on completion queues and shared receive queues. */
#include "commands.h"

struct cq *all_cqs;
struct srq *srq_by_number[MAX_SRQS];

/* Completion queues */

/* libibverbs closes a channel without a command, so its writing end stays until the number comes again. */
static struct known_channel {
    struct known_channel *next;
    struct channel channel;
} *known_channels;

static struct channel *channel_of(int reader) {
    for (struct known_channel *known = known_channels; known; known = known->next)
        if (known->channel.reader == reader) return &known->channel;
    return NULL;
}

int create_channel(struct call call) {
    struct channel channel = channel_open(sizeof(struct ib_uverbs_comp_event_desc));
    struct channel *stale = channel_of(channel.reader);
    if (stale) {
        close(stale->writer);
        *stale = channel;
    } else {
        struct known_channel *known = allocate(sizeof *known);
        *known = (struct known_channel){known_channels, channel};
        known_channels = known;
    }
    ((struct ib_uverbs_create_comp_channel_resp *)call.response)->fd = channel.reader;
    return 0;
}

static int new_cq(struct call call, const struct ib_uverbs_ex_create_cq *request,
                  const struct mlx5_ib_create_cq *mlx5, struct mlx5_ib_create_cq_resp *mlx5_response) {
    if (knobs.small_queues && request->cqe >= 256) return EINVAL;
    struct channel *channel = channel_of(request->comp_channel);
    struct cq *cq = allocate(sizeof *cq);
    *cq = (struct cq){.next = all_cqs,
                      .context = call.context,
                      .user_handle = request->user_handle,
                      .ring = pointer(mlx5->buf_addr),
                      .doorbell = pointer(mlx5->db_addr),
                      .entries = request->cqe + 1,
                      .entry_size = mlx5->cqe_size,
                      .may_overrun = request->flags & IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN,
                      .channel = channel ? *channel : (struct channel){0}};
    all_cqs = cq;
    cq_disarm(cq);
    struct ib_uverbs_create_cq_resp *response = call.response;
    response->cq_handle = mlx5_response->cqn = cq->number = new_handle(cq);
    response->cqe = request->cqe;
    say(LOG_COMMANDS, "mlx5_%u create_cq entries=%u entry_size=%u vector=%u", call.context->port,
        cq->entries, cq->entry_size, request->comp_vector);
    return 0;
}

int create_cq(struct call call) {
    const struct ib_uverbs_create_cq *request = call.request;
    struct ib_uverbs_create_cq_resp *response = call.response;
    struct ib_uverbs_ex_create_cq extended = {.user_handle = request->user_handle,
                                              .cqe = request->cqe,
                                              .comp_vector = request->comp_vector,
                                              .comp_channel = request->comp_channel};
    return new_cq(call, &extended, (const void *)(request + 1), (void *)(response + 1));
}

int create_extended_cq(struct call call) {
    const struct ib_uverbs_ex_create_cq *request = call.request;
    struct ib_uverbs_ex_create_cq_resp *response = call.response;
    response->response_length = sizeof *response;
    return new_cq(call, request, (const void *)(request + 1), (void *)(response + 1));
}

static void free_cq(struct cq *cq) {
    struct cq **link = &all_cqs;
    while (*link != cq) link = &(*link)->next;
    *link = cq->next;
    free_object(cq);
}

int destroy_cq(struct call call) {
    struct cq *cq = object_of(((const struct ib_uverbs_destroy_cq *)call.request)->cq_handle);
    for (struct qp *qp = all_qps; qp; qp = qp->next)
        if (qp->send_cq == cq || qp->receive_cq == cq) return EBUSY;
    ((struct ib_uverbs_destroy_cq_resp *)call.response)->comp_events_reported =
        cq->events_raised - channel_withdraw(&cq->channel, cq->user_handle);
    free_cq(cq);
    return 0;
}

/* Shared receive queues */

static int new_srq(struct call call, uint32_t entries, uint32_t segments,
                   const struct mlx5_ib_create_srq *mlx5, struct cq *xrc_cq) {
    if (knobs.no_srq) return EOPNOTSUPP;
    struct srq *srq = allocate(sizeof *srq);
    *srq = (struct srq){.context = call.context,
                        .ring = pointer(mlx5->buf_addr),
                        .doorbell = pointer(mlx5->db_addr),
                        .entries = entries + 1,
                        .stride = 32,
                        .user_index = mlx5->uidx,
                        .xrc_cq = xrc_cq};
    /* The command leaves out the size of a WQE: the library and the kernel each work it out. */
    while (srq->stride < sizeof(struct mlx5_wqe_srq_next_seg) + segments * sizeof(struct mlx5_wqe_data_seg))
        srq->stride *= 2;
    unsigned number = fabric_next_number(&fabric->srq_count, MAX_SRQS, "shared receive queues");
    fabric->srq_owners[number] = this_process;
    srq_by_number[number] = srq;
    struct ib_uverbs_create_srq_resp *response = call.response;
    response->srq_handle = response->srqn = ((struct mlx5_ib_create_srq_resp *)(response + 1))->srqn = number;
    response->max_wr = entries;
    response->max_sge = segments;
    say(LOG_COMMANDS, "mlx5_%u create_srq number=%u entries=%u", call.context->port, number, entries);
    return 0;
}

int create_srq(struct call call) {
    const struct ib_uverbs_create_srq *request = call.request;
    return new_srq(call, request->max_wr, request->max_sge, (const void *)(request + 1), NULL);
}

int create_xrc_srq(struct call call) {
    const struct ib_uverbs_create_xsrq *request = call.request;
    struct cq *cq = object_of(request->cq_handle);
    return new_srq(call, request->max_wr, request->max_sge, (const void *)(request + 1), cq);
}

int destroy_srq(struct call call) {
    uint32_t number = ((const struct ib_uverbs_destroy_srq *)call.request)->srq_handle;
    for (struct qp *qp = all_qps; qp; qp = qp->next)
        if (qp->srq == srq_by_number[number]) return EBUSY;
    free(srq_by_number[number]);
    srq_by_number[number] = NULL;
    return 0;
}

void free_queues_of(const struct context *context) {
    for (unsigned number = 0; number < MAX_SRQS; number++) {
        struct srq *srq = srq_by_number[number];
        if (!srq || srq->context != context) continue;
        srq_by_number[number] = NULL;
        free(srq);
    }
    for (struct cq *cq = all_cqs, *next; cq; cq = next) {
        next = cq->next;
        if (cq->context == context) free_cq(cq);
    }
}
