/* Shows a test the memory in which a program speaks to the adapter. */
#include "mock.h"

#include <sys/uio.h>

struct mlx5_mock_view {
    struct iovec send_ring, receive_ring, record, srq_record, cq_record;
    uint32_t cq_number;
    int registers; /* the file that libmlx5 has mapped in their place */
};

/* The receive ring is that of the shared queue with `srq_number`, or else the queue pair's. */
EXPORT struct mlx5_mock_view mlx5_mock_view(uint32_t qpn, uint32_t srq_number) {
    adapter_lock();
    const struct qp *qp = qp_by_number[qpn];
    const struct srq *srq = srq_number ? srq_by_number[srq_number] : qp->srq;
    struct mlx5_mock_view view = {
        .send_ring = {qp->send.ring, qp->send.blocks * MLX5_SEND_WQE_BB},
        .receive_ring = {qp->receive.ring, qp->receive.entries * qp->receive.stride},
        .record = {qp->doorbell, 2 * sizeof *qp->doorbell},
        .srq_record = {qp->doorbell, 0},
        .cq_record = {qp->send_cq->doorbell, 2 * sizeof *qp->send_cq->doorbell},
        .cq_number = qp->send_cq->number,
        .registers = qp->context->fd};
    if (srq) {
        view.receive_ring = (struct iovec){srq->ring, srq->entries * srq->stride};
        view.srq_record = (struct iovec){srq->doorbell, sizeof *srq->doorbell};
    }
    adapter_unlock();
    return view;
}
