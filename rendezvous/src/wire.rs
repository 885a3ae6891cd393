//! The records that endpoints exchange, each a [`Header`] and a payload.
//!
//! A frame holds one record, or a batch of them. `OFFER` is the
//! rendezvous protocol's RTS, `ACCEPT` its CTS and `DONE` its FIN.

use crate::credit::{Cost, Notice, Request};
use tagwire_transports::{Handle, Header};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::Unwanted;

pub(crate) const WHOLE: u8 = 1;
pub(crate) const BEGIN: u8 = 2;
pub(crate) const MORE: u8 = 3;
pub(crate) const OFFER: u8 = 4;
pub(crate) const DATA: u8 = 5;
pub(crate) const ABANDON_MORE: u8 = 6;
pub(crate) const ABANDON_DATA: u8 = 7;
pub(crate) const BATCH: u8 = 8;
pub(crate) const NOTE: u8 = 9;
const ACCEPT: u8 = 16;
const DONE: u8 = 17;
const DECLINE: u8 = 18;
const CLAIM: u8 = 19;
const ASK: u8 = 20;
const REPAY: u8 = 21;
const GRANT: u8 = 22;
const REFUSE: u8 = 23;
const RECALL: u8 = 24;
const DISCARD: u8 = 25;
const PAUSE: u8 = 26;
const WISH: u8 = 27;
const CANCEL: u8 = 30;
const CANCELLED: u8 = 31;

/// What a peer sent that no endpoint sends, as the end of the sentence "it sent ...".
pub(crate) type Violation = &'static str;

/// A sender's number for a send that awaits an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SendId(pub u32);

const NO_SEND: u32 = u32::MAX;

/// Follows the data of a `BEGIN`, which leaves that aligned.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Trailer {
    len: U32,
    confirm: U32,
}

impl Trailer {
    pub fn new(len: usize, confirm: Option<SendId>) -> Self {
        Self { len: (len as u32).into(), confirm: confirm.map_or(NO_SEND, |id| id.0).into() }
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct OfferBody {
    len: U64,
    id: U32,
    flags: U32,
    handle: [u8; 16],
}

const HAS_HANDLE: u32 = 1;
const LACKED_CREDIT: u32 = 2;
const SYNCHRONOUS: u32 = 16;

/// A request to send (RTS): a message whose data has stayed with its sender.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub len: usize,
    pub id: SendId,
    pub handle: Option<Handle>,
    /// With credit it would have been sent eagerly, and its send would have ended. A receiver also
    /// sets this for an offer that it has chosen to treat so.
    pub lacked_credit: bool,
    /// Its send must not end before it is matched.
    pub synchronous: bool,
}

impl Offer {
    pub const SIZE: usize = size_of::<OfferBody>();

    pub fn encode(&self) -> [u8; Self::SIZE] {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let flags =
            flag(self.handle.is_some(), HAS_HANDLE) | flag(self.lacked_credit, LACKED_CREDIT);
        let flags = flags | flag(self.synchronous, SYNCHRONOUS);
        zerocopy::transmute!(OfferBody {
            len: (self.len as u64).into(),
            id: self.id.0.into(),
            flags: flags.into(),
            handle: self.handle.map_or([0; 16], |handle| handle.0),
        })
    }
}

/// A record with no payload.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Control {
    /// Stream so many bytes of an offered message.
    Accept(SendId, usize),
    /// The receiver has no more use for the send's buffer.
    Done(SendId),
    /// The receiver will never match the message.
    Decline(SendId, Unwanted),
    /// Drop the message of this send if it is unmatched, and decline it. Otherwise the send's usual
    /// answer is the only one. It is written before any later send with the same id.
    Cancel(SendId),
    /// Whether to hold back the data of accepted offers from here on.
    Pause(bool),
    Request(Request),
    Credit(Notice),
}

impl Control {
    pub fn header(self) -> Header {
        let (kind, word, bits) = match self {
            Self::Accept(id, len) => (ACCEPT, id.0, len as u64),
            Self::Done(id) => (DONE, id.0, 0),
            Self::Decline(id, Unwanted::Closing) => (DECLINE, id.0, 0),
            Self::Decline(id, Unwanted::Retired) => (DISCARD, id.0, 0),
            Self::Decline(id, Unwanted::Cancelled) => (CANCELLED, id.0, 0),
            Self::Cancel(id) => (CANCEL, id.0, 0),
            Self::Pause(is_paused) => (PAUSE, is_paused.into(), 0),
            Self::Request(Request::Claim(arrival)) => (CLAIM, arrival, 0),
            Self::Request(Request::Ask(need)) => (ASK, 0, need.0),
            Self::Request(Request::Wish(need)) => (WISH, 0, need.0),
            Self::Request(Request::Repay(credit)) => (REPAY, 0, credit.0),
            Self::Credit(Notice::Grant(total)) => (GRANT, 0, total),
            Self::Credit(Notice::Refuse) => (REFUSE, 0, 0),
            Self::Credit(Notice::Recall) => (RECALL, 0, 0),
        };
        Header { kind, word, bits }
    }
}

/// A checked record. A message's envelope is in its header.
#[derive(Debug)]
pub(crate) enum Record<'a> {
    /// An eager message in one piece.
    Whole(&'a [u8]),
    /// The start of an eager message that is in pieces, or whose match must be confirmed.
    Begin {
        data: &'a [u8],
        len: usize,
        confirm: Option<SendId>,
    },
    /// The next piece of that message; `None` if its sender could not pack it.
    More(Option<&'a [u8]>),
    Offer(Offer),
    /// The next piece of the oldest accepted offer; `None` if its sender could not pack it.
    Data(SendId, Option<&'a [u8]>),
    Batch(&'a [u8]),
    /// A piece of a note, whose header has its offset and the whole length.
    Note(&'a [u8]),
    Control(Control),
}

impl<'a> Record<'a> {
    #[inline]
    pub fn parse(header: Header, payload: &'a [u8]) -> Result<Self, Violation> {
        let Header { kind, word, bits } = header;
        let length = |len: u64| usize::try_from(len).or(Err("a length beyond the address space"));
        Ok(match kind {
            WHOLE => Self::Whole(payload),
            BEGIN => match Trailer::read_from_suffix(payload) {
                Ok((data, Trailer { len, confirm })) if data.len() <= len.get() as usize => {
                    let confirm = (confirm != NO_SEND).then_some(SendId(confirm.get()));
                    Self::Begin { data, len: len.get() as usize, confirm }
                }
                _ => return Err("the start of a message with a wrong length"),
            },
            MORE => Self::More(Some(payload)),
            ABANDON_MORE => Self::More(None),
            OFFER => {
                let body =
                    OfferBody::read_from_bytes(payload).or(Err("an offer of a wrong size"))?;
                let has = |flag| body.flags.get() & flag != 0;
                Self::Offer(Offer {
                    len: length(body.len.get())?,
                    id: SendId(body.id.get()),
                    handle: has(HAS_HANDLE).then_some(Handle(body.handle)),
                    lacked_credit: has(LACKED_CREDIT),
                    synchronous: has(SYNCHRONOUS),
                })
            }
            DATA => Self::Data(SendId(word), Some(payload)),
            ABANDON_DATA => Self::Data(SendId(word), None),
            BATCH => Self::Batch(payload),
            NOTE => Self::Note(payload),
            ACCEPT => Self::Control(Control::Accept(SendId(word), length(bits)?)),
            DONE => Self::Control(Control::Done(SendId(word))),
            DECLINE => Self::Control(Control::Decline(SendId(word), Unwanted::Closing)),
            DISCARD => Self::Control(Control::Decline(SendId(word), Unwanted::Retired)),
            CANCELLED => Self::Control(Control::Decline(SendId(word), Unwanted::Cancelled)),
            CANCEL => Self::Control(Control::Cancel(SendId(word))),
            PAUSE => Self::Control(Control::Pause(word != 0)),
            CLAIM => Self::Control(Control::Request(Request::Claim(word))),
            ASK => Self::Control(Control::Request(Request::Ask(Cost(bits)))),
            WISH => Self::Control(Control::Request(Request::Wish(Cost(bits)))),
            REPAY => Self::Control(Control::Request(Request::Repay(Cost(bits)))),
            GRANT => Self::Control(Control::Credit(Notice::Grant(bits))),
            REFUSE => Self::Control(Control::Credit(Notice::Refuse)),
            RECALL => Self::Control(Control::Credit(Notice::Recall)),
            _ => return Err("a record of an unknown kind"),
        })
    }
}
