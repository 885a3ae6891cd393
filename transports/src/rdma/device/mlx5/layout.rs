//! What an mlx5 adapter reads and writes, as `infiniband/mlx5dv.h` defines it. Numbers in memory are
//! big-endian.
#![allow(missing_docs, reason = "public for the test that compares it with the header")]

use std::ptr;

use crate::rdma::device::{QpNum, Sge};

/// A send queue is a ring of blocks, and a WQE takes whole ones.
pub const BLOCK: usize = 64;
/// A WQE is a list of segments, each of this size or a multiple.
pub const SEGMENT: usize = 16;
/// What comes before the bytes of an inline segment: their count, with `MLX5_INLINE_SEG`.
pub const INLINE_HEAD: usize = 4;
/// Where a WQE of a shared receive queue has the index of the next.
pub const NEXT_WQE_INDEX: usize = 2;
/// Queue pair numbers, user indices and consumer indices have 24 bits.
pub const LOW_24: u32 = 0xff_ffff;

pub const MLX5_OPCODE_RDMA_WRITE: u8 = 0x08;
pub const MLX5_OPCODE_SEND: u8 = 0x0a;
pub const MLX5_OPCODE_SEND_IMM: u8 = 0x0b;
pub const MLX5_OPCODE_RDMA_READ: u8 = 0x10;
pub const MLX5_WQE_CTRL_CQ_UPDATE: u8 = 0x08;
pub const MLX5_INLINE_SEG: u32 = 0x80000000;
pub const MLX5_EXTENDED_UD_AV: u32 = 0x80000000;
pub const MLX5_INVALID_LKEY: u32 = 0x100;
pub const MLX5_RCV_DBR: usize = 0;
pub const MLX5_SND_DBR: usize = 1;
pub const MLX5_CQ_DOORBELL: usize = 0x20;
pub const MLX5_CQE_OWNER_MASK: u8 = 1;
pub const MLX5_INLINE_SCATTER_32: u8 = 4;
pub const MLX5_INLINE_SCATTER_64: u8 = 8;
pub const MLX5_CQE_REQ: u8 = 0;
pub const MLX5_CQE_RESP_SEND: u8 = 2;
pub const MLX5_CQE_RESP_SEND_IMM: u8 = 3;
pub const MLX5_CQE_REQ_ERR: u8 = 13;
pub const MLX5_CQE_INVALID: u8 = 15;

/// Each `MLX5_CQE_SYNDROME_*` with its `IBV_WC_*`.
pub const SYNDROMES: [(u8, u32); 13] = [
    (0x01, 1),
    (0x02, 2),
    (0x04, 4),
    (0x05, 5),
    (0x06, 6),
    (0x10, 7),
    (0x11, 8),
    (0x12, 9),
    (0x13, 10),
    (0x14, 11),
    (0x15, 12),
    (0x16, 13),
    (0x22, 16),
];

/// `mlx5_wqe_av`: where a datagram goes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AddressVector {
    pub key: u32,
    reserved: u32,
    pub dqp_dct: u32,
    path: [u32; 9],
}

/// `mlx5_wqe_data_seg`: a piece of registered memory.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct DataSegment {
    pub byte_count: u32,
    pub lkey: u32,
    pub addr: u64,
}

impl DataSegment {
    /// Ends the pieces of a receive that has fewer than its WQE holds.
    pub const END: Self = Self { byte_count: 0, lkey: MLX5_INVALID_LKEY.to_be(), addr: 0 };

    #[inline(always)]
    pub fn new(piece: Sge) -> Self {
        Self { byte_count: piece.len.to_be(), lkey: piece.lkey.0.to_be(), addr: piece.addr.to_be() }
    }

    /// Copies bytes that came inside a CQE to where the adapter would have put them, and says
    /// whether they fitted.
    ///
    /// # Safety
    /// The pieces may be written.
    pub unsafe fn scatter(mut bytes: &[u8], pieces: impl Iterator<Item = Self>) -> bool {
        for piece in pieces.take_while(|piece| piece.byte_count != 0) {
            let (part, rest) = bytes.split_at(bytes.len().min(piece.len()));
            let to = ptr::with_exposed_provenance_mut(u64::from_be(piece.addr) as usize);
            // SAFETY: the caller guarantees the piece, and the part is no longer.
            unsafe { ptr::copy_nonoverlapping(part.as_ptr(), to, part.len()) };
            bytes = rest;
        }
        bytes.is_empty()
    }

    fn len(self) -> usize {
        u32::from_be(self.byte_count) as usize
    }
}

/// `mlx5_cqe64`, with the two fields that `mlx5_err_cqe` has in place of its timestamp. It is the
/// second half of an entry of 128 bytes.
#[repr(C)]
pub struct Cqe {
    unused: [u8; 22],
    pub slid: u16,
    pub flags_rqpn: u32,
    offloads: u32,
    pub srqn_uidx: u32,
    pub imm_inval_pkey: u32,
    application: u32,
    pub byte_cnt: u32,
    timestamp: [u8; 6],
    pub vendor_err_synd: u8,
    pub syndrome: u8,
    pub sop_drop_qpn: u32,
    pub wqe_counter: u16,
    signature: u8,
    pub op_own: u8,
}

impl Cqe {
    /// The local queue pair.
    #[inline(always)]
    pub fn qp(&self) -> QpNum {
        QpNum(u32::from_be(self.sop_drop_qpn) & LOW_24)
    }
}
