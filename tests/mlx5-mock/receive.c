/* The receiving half of the adapter: it takes packets from this process's mailbox. */
#include "mock.h"

#include <string.h>
#include <sys/param.h>

enum outcome { TAKEN, NOT_READY, LOST, NO_BUFFER, TOO_LONG };

/* A receive WQE that has been taken from its queue. */
struct buffer {
    const struct mlx5_wqe_data_seg *segments, *end;
    uint16_t counter;
};

static bool take_shared(struct srq *srq, struct buffer *buffer) {
    if ((uint16_t)be32toh(*srq->doorbell) == srq->consumed) return false;
    const char *wqe = srq->ring + (size_t)srq->head * srq->stride;
    const struct mlx5_wqe_srq_next_seg *link = (const void *)wqe;
    *buffer = (struct buffer){(const void *)(link + 1), (const void *)(wqe + srq->stride), srq->head};
    srq->head = be16toh(link->next_wqe_index);
    srq->consumed++;
    return true;
}

static bool take_own(struct qp *qp, struct buffer *buffer) {
    if (!qp->receive.entries || (uint16_t)be32toh(qp->doorbell[MLX5_RCV_DBR]) == qp->receive.consumed)
        return false;
    uint16_t counter = qp->receive.consumed++;
    const char *wqe = qp->receive.ring + (size_t)(counter % qp->receive.entries) * qp->receive.stride;
    *buffer = (struct buffer){(const void *)wqe, (const void *)(wqe + qp->receive.stride), counter};
    return true;
}

static size_t room_of(struct buffer buffer) {
    size_t room = 0;
    const struct mlx5_wqe_data_seg *segment = buffer.segments;
    for (; segment != buffer.end && be32toh(segment->lkey) != MLX5_INVALID_LKEY; segment++)
        room += be32toh(segment->byte_count);
    return room;
}

static void scatter(struct buffer buffer, size_t skip, const char *from, size_t length) {
    for (const struct mlx5_wqe_data_seg *segment = buffer.segments; length; segment++) {
        if (segment == buffer.end || be32toh(segment->lkey) == MLX5_INVALID_LKEY)
            die("a receive buffer is %zu bytes too short", skip + length);
        size_t room = be32toh(segment->byte_count), skipped = MIN(skip, room);
        size_t taken = MIN(length, room - skipped);
        memcpy((char *)pointer(be64toh(segment->addr)) + skipped, from, taken);
        skip -= skipped;
        from += taken;
        length -= taken;
    }
}

/* A program may poll the last byte of a write, which adapters in practice place last. */
static void place_write(const struct packet *packet) {
    if (!packet->length) return;
    char *last = mempcpy(pointer(packet->address), packet->payload, packet->length - 1);
    __atomic_store_n(last, packet->payload[packet->length - 1], __ATOMIC_RELEASE);
}

/* Of the header, only the destination is filled in. An IPv4 header also ends with that. */
static void place_datagram(const struct packet *packet, struct buffer buffer, struct mlx5_cqe64 *cqe) {
    enum { GRH_PRESENT = 1 << 28, ROCE_V2_IPV4 = 0xa << 24 };
    if (packet->has_grh) {
        bool is_ipv4 = packet->gid[10] == 0xff && packet->gid[11] == 0xff;
        struct ibv_grh header = {0};
        memcpy(header.dgid.raw, packet->gid, sizeof packet->gid);
        scatter(buffer, 0, (const char *)&header, GRH_BYTES);
        cqe->flags_rqpn |= htobe32(GRH_PRESENT | (is_ipv4 ? ROCE_V2_IPV4 : 0));
    }
    scatter(buffer, GRH_BYTES, packet->payload, packet->length);
    cqe->byte_cnt = htobe32(GRH_BYTES + packet->length);
}

/* Fills a buffer and completes it. `qp` is NULL on XRC, where the shared queue stands for it. */
static void receive(const struct packet *packet, struct qp *qp, struct srq *srq, struct buffer buffer) {
    struct cq *cq = qp ? qp->receive_cq : srq->xrc_cq;
    uint8_t opcode = packet->opcode == MLX5_OPCODE_SEND       ? MLX5_CQE_RESP_SEND
                     : packet->opcode == MLX5_OPCODE_SEND_IMM ? MLX5_CQE_RESP_SEND_IMM
                                                              : MLX5_CQE_RESP_WR_IMM;
    struct mlx5_cqe64 cqe = {.slid = htobe16(packet->source_lid),
                             .flags_rqpn = htobe32(packet->source_qpn),
                             .srqn_uidx = htobe32(qp ? qp->user_index : srq->user_index),
                             .imm_inval_pkey = opcode == MLX5_CQE_RESP_SEND ? 0 : packet->immediate,
                             .byte_cnt = htobe32(packet->message_length),
                             .sop_drop_qpn = htobe32(packet->qpn),
                             .wqe_counter = htobe16(buffer.counter),
                             .op_own = opcode << 4};
    /* A message of up to half an entry comes inside it, which changes what the receiver has to do. */
    bool in_cqe = opcode != MLX5_CQE_RESP_WR_IMM && qp && qp->scatters_to_cqe && packet->length &&
                  packet->length <= cq->entry_size / 2;
    if (opcode == MLX5_CQE_RESP_WR_IMM) place_write(packet);
    else if (packet->datagram) place_datagram(packet, buffer, &cqe);
    else if (!in_cqe) scatter(buffer, 0, packet->payload, packet->length);
    say(LOG_TRAFFIC, "cqe qpn=%#x received length=%u%s", packet->qpn, packet->message_length,
        in_cqe ? " in_cqe" : "");
    cq_push(cq, &cqe, in_cqe ? packet->payload : NULL, packet->length);
    if (packet->solicited) cq->solicited_end = cq->produced;
}

static enum outcome deliver(const struct packet *packet) {
    struct qp *qp = NULL;
    struct srq *srq;
    if (packet->xrc_srqn) {
        if (!fabric->qps[packet->qpn].references || !(srq = srq_by_number[packet->xrc_srqn])) return LOST;
    } else {
        qp = qp_by_number[packet->qpn];
        if (!qp || qp->state == IBV_QPS_ERR || packet->datagram != (qp->type == IBV_QPT_UD)) return LOST;
        if (knobs.strict && packet->datagram && packet->qkey != qp->qkey) return LOST;
        if (qp->state != IBV_QPS_RTR && qp->state != IBV_QPS_RTS) return NOT_READY;
        srq = qp->srq;
    }
    if (packet->opcode == MLX5_OPCODE_RDMA_WRITE || !packet->ends_wqe) {
        place_write(packet);
        return TAKEN;
    }
    struct buffer buffer;
    if (!(srq ? take_shared(srq, &buffer) : take_own(qp, &buffer)))
        return packet->gives_up ? NO_BUFFER : NOT_READY;
    if (knobs.strict && qp && packet->length > room_of(buffer)) {
        cq_push_error(qp->receive_cq, qp, MLX5_CQE_RESP_ERR, buffer.counter,
                      MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
        qp_enter_error(qp);
        return TOO_LONG;
    }
    receive(packet, qp, srq, buffer);
    return TAKEN;
}

/* False if the packet stays. A reliable one waits for a buffer, and its queue pair's later ones with it. */
static bool handle(const struct packet *packet, uint64_t pass) {
    static uint64_t stalled_in_pass[MAX_QPS];
    if (packet->datagram) {
        counts.dropped += deliver(packet) != TAKEN;
        return true;
    }
    struct shared_qp *source = &fabric->qps[packet->source_qpn];
    if (source->failure || source->resets != packet->source_resets) return true;
    if (stalled_in_pass[packet->source_qpn] == pass) return false;
    switch (deliver(packet)) {
    case TAKEN:
        source->acked += packet->ends_wqe;
        return true;
    case LOST:
        counts.dropped++;
        source->failure = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
        return true;
    case NO_BUFFER:
        source->failure = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
        return true;
    case TOO_LONG:
        source->failure = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
        return true;
    default:
        stalled_in_pass[packet->source_qpn] = pass;
        return false;
    }
}

bool mailbox_run(void) {
    static uint64_t pass;
    pass++;
    struct process *self = &fabric->processes[this_process];
    bool busy = false;
    for (uint32_t at = self->head, tail = self->tail; at != tail; at++) {
        struct packet *packet = &self->mailbox[at % MAILBOX_PACKETS];
        if (packet->state == PACKET_EMPTY) break; /* reserved, and still being filled */
        if (packet->state == PACKET_READY && handle(packet, pass)) {
            packet->state = PACKET_DONE;
            busy = true;
        }
        if (packet->state == PACKET_DONE && at == self->head) {
            packet->state = PACKET_EMPTY;
            self->head++;
        }
    }
    return busy;
}

bool receive_queue_flush(struct qp *qp) {
    bool busy = false;
    for (struct buffer buffer; qp->state == IBV_QPS_ERR && take_own(qp, &buffer); busy = true)
        cq_push_error(qp->receive_cq, qp, MLX5_CQE_RESP_ERR, buffer.counter, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    return busy;
}
