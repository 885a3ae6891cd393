/* The sending half of the adapter: it executes WQEs, and completes each when its target has taken it. */
#include "mock.h"

#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

enum {
    SEGMENT = 16,
    MAX_SEGMENTS = 64,
    SEGMENTS_PER_BLOCK = MLX5_SEND_WQE_BB / SEGMENT,
    INLINE_LENGTH_MASK = 0x3ff,
};

/* A send WQE, copied out because it may wrap round the ring's end, and taken apart. */
struct wqe {
    _Alignas(MLX5_SEND_WQE_BB) char bytes[MAX_SEGMENTS * SEGMENT];
    const struct mlx5_wqe_ctrl_seg *control;
    uint8_t opcode, service_level, traffic_class;
    uint32_t qpn, xrc_srqn, qkey, rkey, length;
    const uint8_t *gid; /* NULL without a global route header */
    uint64_t remote_address;
    struct iovec pieces[MAX_SEGMENTS];
    unsigned piece_count;
    bool is_inline, has_bad_key;
};

static struct mlx5_wqe_ctrl_seg *block_at(const struct qp *qp, uint16_t index) {
    return (struct mlx5_wqe_ctrl_seg *)(qp->send.ring + (index % qp->send.blocks) * MLX5_SEND_WQE_BB);
}

static uint8_t opcode_of(const struct mlx5_wqe_ctrl_seg *wqe) { return be32toh(wqe->opmod_idx_opcode); }

static unsigned segments_of(const struct mlx5_wqe_ctrl_seg *wqe) {
    return be32toh(wqe->qpn_ds) % MAX_SEGMENTS;
}

static unsigned blocks_of(const struct mlx5_wqe_ctrl_seg *wqe) {
    return howmany(segments_of(wqe), SEGMENTS_PER_BLOCK);
}

static bool is_send(uint8_t opcode) { return opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_SEND_IMM; }

static bool is_write(uint8_t opcode) {
    return opcode == MLX5_OPCODE_RDMA_WRITE || opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
}

/* Reads the segments that say where a WQE goes, and returns their end. */
static char *parse_target(const struct qp *qp, struct wqe *wqe, char *at) {
    wqe->qpn = qp->remote_qpn;
    wqe->service_level = qp->service_level;
    wqe->traffic_class = qp->traffic_class;
    if (qp->type == IBV_QPT_UD) {
        const struct mlx5_wqe_av *vector = (void *)at;
        /* libmlx5 always writes the long form. UCX leaves out the global part where it needs none. */
        bool is_long = be32toh(vector->dqp_dct) & MLX5_EXTENDED_UD_AV;
        bool is_ethernet = knobs.ports[qp->context->port].ethernet;
        bool is_global = is_ethernet || be32toh(vector->grh_gid_fl) >> 30;
        wqe->qpn = be32toh(vector->dqp_dct) & QPN_MASK;
        wqe->qkey = be32toh(vector->key.qkey.qkey);
        wqe->gid = is_long && is_global ? vector->rgid : NULL;
        wqe->service_level = (vector->stat_rate_sl & 0xf) >> is_ethernet;
        wqe->traffic_class = wqe->gid ? vector->tclass : 0;
        at += is_long ? sizeof *vector : SEGMENT;
    } else if (qp->type == IBV_QPT_XRC_SEND) {
        wqe->xrc_srqn = be32toh(*(__be32 *)at);
        at += SEGMENT;
    }
    if (is_write(wqe->opcode) || wqe->opcode == MLX5_OPCODE_RDMA_READ) {
        wqe->remote_address = be64toh(((struct mlx5_wqe_raddr_seg *)at)->raddr);
        wqe->rkey = be32toh(((struct mlx5_wqe_raddr_seg *)at)->rkey);
        at += SEGMENT;
    }
    return at;
}

static void parse(const struct qp *qp, uint16_t index, struct wqe *wqe) {
    *wqe = (struct wqe){.control = block_at(qp, index)};
    if ((uint16_t)(be32toh(wqe->control->opmod_idx_opcode) >> 8) != index ||
        be32toh(wqe->control->qpn_ds) >> 8 != qp->qpn)
        die("the WQE at %u of queue pair %#x has another's index or number", index, qp->qpn);
    wqe->opcode = opcode_of(wqe->control);
    if (!is_send(wqe->opcode) && !is_write(wqe->opcode) && wqe->opcode != MLX5_OPCODE_RDMA_READ &&
        wqe->opcode != MLX5_OPCODE_NOP)
        die("the WQE opcode %#x is not modelled", wqe->opcode);
    for (unsigned i = 0; i < blocks_of(wqe->control); i++)
        memcpy(wqe->bytes + i * MLX5_SEND_WQE_BB, block_at(qp, index + i), MLX5_SEND_WQE_BB);

    char *end = wqe->bytes + segments_of(wqe->control) * SEGMENT;
    for (char *at = parse_target(qp, wqe, wqe->bytes + SEGMENT); at < end;) {
        const struct mlx5_wqe_data_seg *segment = (void *)at;
        uint32_t count = be32toh(segment->byte_count);
        struct iovec *piece = &wqe->pieces[wqe->piece_count++];
        if (count & MLX5_INLINE_SEG) {
            *piece = (struct iovec){at + sizeof count, count & INLINE_LENGTH_MASK};
            at += roundup(sizeof count + piece->iov_len, SEGMENT);
            wqe->is_inline = true;
        } else {
            *piece = (struct iovec){pointer(be64toh(segment->addr)), count};
            uint32_t access = wqe->opcode == MLX5_OPCODE_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
            wqe->has_bad_key |= !region_allows(be32toh(segment->lkey), be64toh(segment->addr), count, access);
            at += SEGMENT;
        }
        wqe->length += piece->iov_len;
    }
    if (is_send(wqe->opcode) && wqe->length > MAX_PAYLOAD)
        die("a send of %u bytes is over the mock's limit of %d", wqe->length, MAX_PAYLOAD);
}

static void gather(const struct wqe *wqe, size_t skip, char *to, size_t length) {
    for (const struct iovec *piece = wqe->pieces; length; piece++) {
        size_t skipped = MIN(skip, piece->iov_len), taken = MIN(length, piece->iov_len - skipped);
        to = mempcpy(to, (char *)piece->iov_base + skipped, taken);
        skip -= skipped;
        length -= taken;
    }
}

/* Puts a send or a write in its target's mailbox. False if the rest must wait for room. */
static bool transmit(struct qp *qp, const struct wqe *wqe) {
    do {
        struct packet *packet = mailbox_reserve(qp->send.target);
        if (!packet) return false;
        packet->opcode = wqe->opcode;
        packet->datagram = qp->type == IBV_QPT_UD;
        packet->source_lid = knobs.ports[qp->context->port].lid;
        packet->source_qpn = qp->qpn;
        packet->source_resets = fabric->qps[qp->qpn].resets;
        packet->qpn = wqe->qpn;
        packet->xrc_srqn = wqe->xrc_srqn;
        packet->qkey = wqe->qkey;
        packet->gives_up = qp->gives_up;
        packet->immediate = wqe->control->imm;
        packet->solicited = wqe->control->fm_ce_se & MLX5_WQE_CTRL_SOLICITED;
        packet->has_grh = wqe->gid;
        if (wqe->gid) memcpy(packet->gid, wqe->gid, sizeof packet->gid);
        packet->address = wqe->remote_address + qp->send.written;
        packet->message_length = wqe->length;
        packet->length = MIN(wqe->length - qp->send.written, MAX_PAYLOAD);
        gather(wqe, qp->send.written, packet->payload, packet->length);
        if (knobs.spoil_first == SPOIL_BYTES && !qp->context->has_sent) packet->payload[0]++;
        qp->send.written += packet->length;
        packet->ends_wqe = qp->send.written == wqe->length;
        packet->state = PACKET_READY;
    } while (qp->send.written < wqe->length);
    qp->send.written = 0;
    return true;
}

static bool read_remote(const struct qp *qp, const struct wqe *wqe) {
    struct iovec remote = {pointer(wqe->remote_address), wqe->length};
    pid_t pid = fabric->processes[qp->send.target].pid;
    return process_vm_readv(pid, wqe->pieces, wqe->piece_count, &remote, 1, 0) == (ssize_t)wqe->length;
}

/* The process that a WQE's packets reach, or 0 if the fabric drops them. */
static unsigned route(const struct qp *qp, const struct wqe *wqe) {
    /* Two limited members of a partition cannot talk, and every port has the same table. */
    enum { FULL_MEMBER = 0x8000 };
    if (!(knobs.pkeys[qp->pkey_index] & FULL_MEMBER)) return 0;
    if (knobs.spoil_first == SPOIL_BY_LOSS && !qp->context->has_sent) return 0;
    if (wqe->qpn >= MAX_QPS || wqe->xrc_srqn >= MAX_SRQS || !fabric->qps[wqe->qpn].references) return 0;
    unsigned owner = wqe->xrc_srqn ? fabric->srq_owners[wqe->xrc_srqn] : fabric->qps[wqe->qpn].owner;
    return process_is_alive(owner) ? owner : 0;
}

static void count(const struct qp *qp, const struct wqe *wqe, bool dropped) {
    bool is_read = wqe->opcode == MLX5_OPCODE_RDMA_READ;
    counts.rc += qp->type == IBV_QPT_RC;
    counts.xrc += qp->type == IBV_QPT_XRC_SEND;
    counts.ud += qp->type == IBV_QPT_UD;
    counts.sends += is_send(wqe->opcode);
    counts.writes += is_write(wqe->opcode);
    counts.reads += is_read;
    counts.inlined += wqe->is_inline;
    counts.dropped += dropped;
    say(LOG_TRAFFIC, "wqe mlx5_%u qpn=%#x pkey=%#x sl=%u traffic_class=%u %s %s length=%u wqe_bytes=%u%s%s%s",
        qp->context->port, qp->qpn, knobs.pkeys[qp->pkey_index], wqe->service_level, wqe->traffic_class,
        qp->type == IBV_QPT_UD ? "ud" : qp->type == IBV_QPT_RC ? "rc" : "xrc",
        is_send(wqe->opcode) ? "send" : is_write(wqe->opcode) ? "write" : is_read ? "read" : "nop",
        wqe->length, segments_of(wqe->control) * SEGMENT, wqe->is_inline ? " inline" : "",
        wqe->control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE ? " signalled" : "", dropped ? " dropped" : "");
}

/* The syndrome of a WQE whose keys do not allow it, or 0. */
static uint8_t check_keys(const struct wqe *wqe) {
    if (wqe->has_bad_key) return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    uint32_t access = is_write(wqe->opcode) ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ;
    if (is_send(wqe->opcode) || region_allows(wqe->rkey, wqe->remote_address, wqe->length, access)) return 0;
    return MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
}

/* Executes the next WQE. False if it must wait. */
static bool execute(struct qp *qp) {
    struct shared_qp *shared = &fabric->qps[qp->qpn];
    struct wqe wqe;
    parse(qp, qp->send.executed, &wqe);
    uint8_t syndrome = check_keys(&wqe);
    bool is_nop = wqe.opcode == MLX5_OPCODE_NOP;
    unsigned target = is_nop ? this_process : route(qp, &wqe);
    bool travels = target && !syndrome && (is_send(wqe.opcode) || is_write(wqe.opcode));
    /* WQEs take effect in order. One that ends here waits for those in a mailbox, and on XRC so does one
     * for another mailbox. */
    bool is_next = shared->acked == qp->send.wqes_executed;
    if (!is_next && (!travels || target != qp->send.target)) return false;

    qp->send.target = target;
    if (travels && !transmit(qp, &wqe)) return false;
    qp->context->has_sent = true;
    if (syndrome) shared->failure = syndrome;
    else if (qp->type == IBV_QPT_UD || is_nop) shared->acked++;
    else if (!target) shared->failure = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    else if (!travels && read_remote(qp, &wqe)) shared->acked++;
    else if (!travels) shared->failure = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;

    count(qp, &wqe, !target);
    qp->send.executed += blocks_of(wqe.control);
    qp->send.wqes_executed++;
    return true;
}

/* Takes a short read's bytes back out of its pieces, to go inside its CQE, and counts them. */
static uint32_t take_answer(const struct qp *qp, uint16_t index, char answer[32]) {
    struct wqe wqe;
    parse(qp, index, &wqe);
    if (wqe.opcode != MLX5_OPCODE_RDMA_READ || wqe.length > 32) return 0;
    gather(&wqe, 0, answer, wqe.length);
    for (unsigned i = 0; i < wqe.piece_count; i++) memset(wqe.pieces[i].iov_base, 0, wqe.pieces[i].iov_len);
    return wqe.length;
}

static void complete(struct qp *qp, uint8_t syndrome) {
    const struct mlx5_wqe_ctrl_seg *control = block_at(qp, qp->send.completed);
    uint16_t counter = qp->send.completed;
    /* Once its entry is out, the program may write over the WQE. */
    qp->send.completed += blocks_of(control);
    qp->send.wqes_completed++;
    if (syndrome) {
        cq_push_error(qp->send_cq, qp, MLX5_CQE_REQ_ERR, counter, syndrome);
    } else if (control->fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) {
        struct mlx5_cqe64 cqe = {.srqn_uidx = htobe32(qp->user_index),
                                 .sop_drop_qpn = htobe32((uint32_t)opcode_of(control) << 24 | qp->qpn),
                                 .wqe_counter = htobe16(counter),
                                 .op_own = MLX5_CQE_REQ << 4};
        say(LOG_TRAFFIC, "cqe qpn=%#x sent", qp->qpn);
        char answer[32];
        uint32_t length = knobs.scatter_reads && qp->scatters_to_cqe ? take_answer(qp, counter, answer) : 0;
        cqe.byte_cnt = htobe32(length);
        cq_push(qp->send_cq, &cqe, length ? answer : NULL, length);
    }
}

static void complete_what_has_ended(struct qp *qp) {
    struct shared_qp *shared = &fabric->qps[qp->qpn];
    /* Read before `acked`, which is final once there is a failure. */
    uint8_t failure = shared->failure;
    if (!failure && shared->acked != qp->send.wqes_executed && !process_is_alive(qp->send.target))
        failure = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    while (qp->send.wqes_completed != shared->acked) complete(qp, 0);
    if (failure && qp->send.wqes_completed != qp->send.wqes_executed + (qp->send.written > 0)) {
        complete(qp, failure);
        qp_enter_error(qp);
    }
}

bool send_queue_run(struct qp *qp) {
    if (!qp->send.blocks) return false;
    uint16_t posted = be32toh(qp->doorbell[MLX5_SND_DBR]);
    uint32_t before = qp->send.wqes_executed + qp->send.wqes_completed;
    if (qp->state == IBV_QPS_RTS) {
        while (qp->send.executed != posted && !fabric->qps[qp->qpn].failure && execute(qp)) {}
        complete_what_has_ended(qp);
    }
    while (qp->state == IBV_QPS_ERR && qp->send.completed != posted)
        complete(qp, MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
    return qp->send.wqes_executed + qp->send.wqes_completed != before;
}
