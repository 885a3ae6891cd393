//! Zero-copy receive on UD: a large message lands in the user's buffer without a connection.
//!
//! The `receiver` posts the buffer, in slices of one MTU, to a `qp` of its own and asks for them.
//! The `sender` streams the slices, and resends any that were lost through the reliable stream.

mod qp;
mod receiver;
mod sender;

pub use qp::{HEAD_LEN, ZeroCopyQp};
pub use receiver::ZeroCopyReceiver;
pub use sender::{Transfer, ZeroCopySender};
