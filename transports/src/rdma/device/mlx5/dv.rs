//! What is used of libmlx5's direct verbs, as `infiniband/mlx5dv.h` declares it.
#![allow(missing_docs, nonstandard_style, reason = "public for the test of its layouts")]

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use libloading::os::unix::{Library, RTLD_NOW};

use super::layout::{AddressVector, LOW_24};
use crate::rdma::device::verbs::sys::{ibv_ah, ibv_context, ibv_cq, ibv_device, ibv_qp, ibv_srq};
use crate::rdma::device::{Error, Result};

pub const MLX5DV_CONTEXT_FLAGS_CQE_V1: u64 = 1;
pub const MLX5DV_OBJ_QP: u64 = 1;
pub const MLX5DV_OBJ_CQ: u64 = 2;
pub const MLX5DV_OBJ_SRQ: u64 = 4;
pub const MLX5DV_OBJ_AH: u64 = 32;

// libmlx5 writes the fields after a `comp_mask` only if that asks for them.

#[derive(Default)]
#[repr(C)]
pub struct mlx5dv_context {
    pub version: u8,
    pub flags: u64,
    pub comp_mask: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct Queue {
    pub buf: *mut u8,
    pub wqe_cnt: u32,
    pub stride: u32,
}

#[derive(Default)]
#[repr(C)]
pub struct Register {
    pub reg: *mut u8,
    pub size: u32,
}

#[derive(Default)]
#[repr(C)]
pub struct mlx5dv_qp {
    pub dbrec: *mut u32,
    pub sq: Queue,
    pub rq: Queue,
    pub bf: Register,
    pub comp_mask: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct mlx5dv_cq {
    pub buf: *mut u8,
    pub dbrec: *mut u32,
    pub cqe_cnt: u32,
    pub cqe_size: u32,
    pub cq_uar: *mut u8,
    pub cqn: u32,
    pub comp_mask: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct mlx5dv_srq {
    pub buf: *mut u8,
    pub dbrec: *mut u32,
    pub stride: u32,
    pub head: u32,
    pub tail: u32,
    pub comp_mask: u64,
}

#[derive(Default)]
#[repr(C)]
pub struct mlx5dv_ah {
    pub av: *mut AddressVector,
    pub comp_mask: u64,
}

/// An object and its description, for each `MLX5DV_OBJ_*` in the order of their bits.
pub type mlx5dv_obj = [[*mut c_void; 2]; 7];

#[derive(Clone, Copy)]
pub(super) struct Functions {
    is_supported: unsafe extern "C" fn(*mut ibv_device) -> bool,
    query_device: unsafe extern "C" fn(*mut ibv_context, *mut mlx5dv_context) -> c_int,
    init_obj: unsafe extern "C" fn(*mut mlx5dv_obj, u64) -> c_int,
}

/// Defines, for each kind of object, the function that describes one.
macro_rules! descriptions {
    ($($name:ident: $object:ty, $kind:ident -> $description:ty;)*) => {$(
        /// # Safety
        /// The object is live, and libmlx5's.
        pub unsafe fn $name(&self, object: *mut $object) -> Result<$description> {
            let (mut objects, mut found) = ([[null_mut(); 2]; 7], <$description>::default());
            objects[$kind.ilog2() as usize] = [object.cast(), (&raw mut found).cast()];
            // SAFETY: the caller guarantees the object, and the description is of its kind.
            match unsafe { (self.init_obj)(&mut objects, $kind) } {
                0 => Ok(found),
                code => Err(Error::Os { call: "mlx5dv_init_obj", errno: code.abs() }),
            }
        }
    )*};
}

impl Functions {
    /// The functions of the libmlx5 that drives this context; `None` if another library does.
    ///
    /// # Safety
    /// The context is live.
    pub unsafe fn of(context: *mut ibv_context) -> Option<Self> {
        // SAFETY: libibverbs has loaded the library if it is needed, and never unloads it. The
        // types are the header's.
        unsafe {
            let library = Library::open(Some("libmlx5.so.1"), RTLD_NOW | libc::RTLD_NOLOAD).ok()?;
            let functions = Self {
                is_supported: *library.get(b"mlx5dv_is_supported").ok()?,
                query_device: *library.get(b"mlx5dv_query_device").ok()?,
                init_obj: *library.get(b"mlx5dv_init_obj").ok()?,
            };
            (functions.is_supported)((*context).device).then_some(functions)
        }
    }

    /// Whether a CQE names its queue by a user index, as from ConnectX-4 on.
    ///
    /// # Safety
    /// The context is live, and libmlx5's.
    pub unsafe fn has_user_indices(&self, context: *mut ibv_context) -> bool {
        let mut found = mlx5dv_context::default();
        // SAFETY: the caller guarantees the context.
        let code = unsafe { (self.query_device)(context, &mut found) };
        code == 0 && found.flags & MLX5DV_CONTEXT_FLAGS_CQE_V1 != 0
    }

    descriptions! {
        qp: ibv_qp, MLX5DV_OBJ_QP -> mlx5dv_qp;
        cq: ibv_cq, MLX5DV_OBJ_CQ -> mlx5dv_cq;
        srq: ibv_srq, MLX5DV_OBJ_SRQ -> mlx5dv_srq;
        ah: ibv_ah, MLX5DV_OBJ_AH -> mlx5dv_ah;
    }
}

/// The kinds of object that have a user index, as libmlx5 numbers them.
#[derive(Clone, Copy)]
pub(super) enum Indexed {
    Qp = 0,
    XrcSrq = 1,
}

/// The number by which CQEs name a queue pair or an XRC receive queue.
///
/// Nothing else in a CQE tells XRC receive queues apart, and no call gives the number. libmlx5 has
/// always kept it, after the object's kind, just before the public structure. The kind is checked
/// here, and the number by the message that a device sends itself.
///
/// # Safety
/// The object is live, and libmlx5's.
pub(super) unsafe fn user_index<T>(object: *mut T, kind: Indexed) -> Result<u32> {
    // SAFETY: the words are in libmlx5's structure, or at worst in the header of its heap block.
    let [found, index] = unsafe { object.cast::<[u32; 2]>().sub(1).read() };
    let unknown = || {
        Error::Unsupported("libmlx5 has an unknown layout of queues; set TAGWIRE_MLX5=off".into())
    };
    (found == kind as u32 && index < LOW_24).then_some(index).ok_or_else(unknown)
}
