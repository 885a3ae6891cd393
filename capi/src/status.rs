//! How a call ended: a code, and for a failure a message that its thread keeps.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::ptr::NonNull;

use tagwire::{Error, SettingsError};

pub(crate) use self::Status::*;

/// What a call returns. Every failure is negative, and later releases may add some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Status {
    /// It is done.
    TAGWIRE_OK = 0,
    /// Not yet: an operation goes on, or a probe has found nothing.
    TAGWIRE_PENDING = 1,
    /// A pointer is null, or a value makes no sense.
    TAGWIRE_ERR_ARGUMENT = -1,
    /// A flag or a field is set that this release does not have.
    TAGWIRE_ERR_UNSUPPORTED = -2,
    /// A request, ticket or claim is used up, or was never given.
    TAGWIRE_ERR_STALE = -3,
    /// The call is not allowed in the callback that made it.
    TAGWIRE_ERR_IN_CALLBACK = -4,
    /// A setting has an unknown name or a bad value.
    TAGWIRE_ERR_SETTING = -5,
    /// The launcher could not be used.
    TAGWIRE_ERR_LAUNCHER = -6,
    /// The host lacks something that the endpoint needs.
    TAGWIRE_ERR_OPEN = -7,
    /// The bytes are not an address that this release can use.
    TAGWIRE_ERR_ADDRESS = -8,
    /// No transport that both sides allow reaches the peer.
    TAGWIRE_ERR_UNREACHABLE = -9,
    /// No peer has this number.
    TAGWIRE_ERR_NO_SUCH_PEER = -10,
    /// The peer has closed, died or broken the protocol. Other peers are not affected.
    TAGWIRE_ERR_PEER_LOST = -11,
    /// The message was longer than the receive's room, which holds its start.
    TAGWIRE_ERR_TRUNCATED = -12,
    /// The send or receive was cancelled before it matched.
    TAGWIRE_ERR_CANCELLED = -13,
    /// The operation's own pack or unpack callback failed.
    TAGWIRE_ERR_CALLBACK_FAILED = -14,
    /// The message is incomplete, because its sender's pack callback failed.
    TAGWIRE_ERR_SENDER_FAILED = -15,
    /// A group could not be joined, left or sent to.
    TAGWIRE_ERR_MULTICAST = -16,
    /// The allocator gave no buffer.
    TAGWIRE_ERR_ALLOC = -17,
    /// The endpoint is being closed, or an internal error has shut it down.
    TAGWIRE_ERR_CLOSED = -18,
    /// A bug in tagwire, whose cause is on stderr. The endpoint may be shut down, and then uses no
    /// buffer and gives no more completions.
    TAGWIRE_ERR_INTERNAL = -19,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why this thread's latest failed call failed, and what to change; at first it is empty. The text
/// is valid until another of the thread's calls fails.
#[unsafe(no_mangle)]
pub extern "C" fn tagwire_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// A failure whose message has been recorded.
#[derive(Debug)]
pub(crate) struct Failed(pub Status);

pub(crate) type Result<T> = std::result::Result<T, Failed>;

impl From<Status> for i32 {
    #[inline(always)]
    fn from(status: Status) -> Self {
        status as Self
    }
}

/// Text for C, which has no room for a zero byte.
pub(crate) fn c_text(text: impl Display) -> CString {
    CString::new(text.to_string().replace('\0', " ")).unwrap_or_default()
}

#[cold]
#[inline(never)]
pub(crate) fn fail(status: Status, message: impl Display) -> Failed {
    // It is gone only while the thread exits.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_text(message)));
    Failed(status)
}

/// Refuses a null pointer.
#[inline(always)]
pub(crate) fn required<T>(pointer: *const T, name: &'static str) -> Result<NonNull<T>> {
    NonNull::new(pointer.cast_mut()).ok_or_else(|| null(name))
}

#[cold]
#[inline(never)]
fn null(name: &str) -> Failed {
    fail(TAGWIRE_ERR_ARGUMENT, format_args!("`{name}` is null"))
}

/// Refuses an array that is null but not empty, or that no address space holds.
#[inline(always)]
pub(crate) fn array<T>(start: *const T, len: usize, name: &'static str) -> Result<NonNull<[T]>> {
    if len > isize::MAX as usize / size_of::<T>() {
        return Err(too_long(name, len));
    }
    let start = if len == 0 { NonNull::dangling() } else { required(start, name)? };
    Ok(NonNull::slice_from_raw_parts(start, len))
}

#[cold]
#[inline(never)]
pub(crate) fn too_long(name: &str, len: usize) -> Failed {
    fail(TAGWIRE_ERR_ARGUMENT, format_args!("`{name}` cannot have a length of {len}"))
}

/// Refuses flags that are not among the `known`.
pub(crate) fn check_flags(flags: u64, known: u64) -> Result<()> {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(fail(
            TAGWIRE_ERR_UNSUPPORTED,
            format_args!("in this release, the call does not take the flags {unknown:#x}"),
        )),
    }
}

/// Stores a result, unless the caller does not want it.
///
/// # Safety
/// `to` is null or writable.
#[inline(always)]
pub(crate) unsafe fn store<T>(to: *mut T, value: T) {
    if !to.is_null() {
        // SAFETY: as promised.
        unsafe { to.write(value) };
    }
}

impl From<Error> for Failed {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Settings(_) => TAGWIRE_ERR_SETTING,
            Error::Launcher(_) => TAGWIRE_ERR_LAUNCHER,
            Error::Open(_) => TAGWIRE_ERR_OPEN,
            Error::Address(_) => TAGWIRE_ERR_ADDRESS,
            Error::Unreachable(_) => TAGWIRE_ERR_UNREACHABLE,
            Error::NoSuchPeer { .. } => TAGWIRE_ERR_NO_SUCH_PEER,
            Error::PeerLost { .. } => TAGWIRE_ERR_PEER_LOST,
            Error::Cancelled => TAGWIRE_ERR_CANCELLED,
            Error::Callback => TAGWIRE_ERR_CALLBACK_FAILED,
            Error::SenderFailed(_) => TAGWIRE_ERR_SENDER_FAILED,
            Error::Multicast(_) => TAGWIRE_ERR_MULTICAST,
            Error::Alloc(_) => TAGWIRE_ERR_ALLOC,
            Error::Closed => TAGWIRE_ERR_CLOSED,
            // Its own text names a tag and a capacity, and a completion has neither.
            Error::Truncated { status, len, .. } => {
                let peer = status.source.index();
                return fail(
                    TAGWIRE_ERR_TRUNCATED,
                    format_args!(
                        "a message of {len} bytes from peer {peer} does not fit its buffer; \
                         receive into a larger one, or probe for the size first"
                    ),
                );
            }
            _ => TAGWIRE_ERR_INTERNAL,
        };
        fail(status, error)
    }
}

impl From<SettingsError> for Failed {
    fn from(error: SettingsError) -> Self {
        Error::from(error).into()
    }
}
