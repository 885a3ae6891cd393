//! How questions and answers travel: numbers in LEB128, lists after their length, fields in order.

/// A value that can travel.
pub trait Wire: Sized {
    /// Appends it.
    fn put(&self, out: &mut Vec<u8>);

    /// Takes one off the front; `None` if the bytes are none.
    fn take(input: &mut &[u8]) -> Option<Self>;

    /// Its bytes.
    fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.put(&mut bytes);
        bytes
    }

    /// The value that has just these bytes.
    fn decode(mut bytes: &[u8]) -> Option<Self> {
        Self::take(&mut bytes).filter(|_| bytes.is_empty())
    }

    /// Appends it to a stream, in which its length comes first.
    fn put_framed(&self, out: &mut Vec<u8>) {
        Bytes(self.encode()).put(out);
    }

    /// Takes one off a stream. The outer `None` says that it has not all come yet.
    fn take_framed(stream: &mut &[u8]) -> Option<Option<Self>> {
        let mut rest = *stream;
        let frame = take_bytes(&mut rest)?;
        *stream = rest;
        Some(Self::decode(frame))
    }
}

fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = u64::take(input)?;
    input.split_off(..len.try_into().ok()?)
}

impl Wire for u64 {
    fn put(&self, out: &mut Vec<u8>) {
        let mut rest = *self;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let len = input.iter().take(10).position(|&byte| byte < 0x80)? + 1;
        Some(input.split_off(..len)?.iter().rfold(0, |sum, &it| sum << 7 | u64::from(it & 0x7f)))
    }
}

impl Wire for u32 {
    fn put(&self, out: &mut Vec<u8>) {
        u64::from(*self).put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        u64::take(input)?.try_into().ok()
    }
}

impl Wire for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push((*self).into());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        [false, true].get(usize::from(*input.split_off_first()?)).copied()
    }
}

/// A value that is passed on unread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bytes(pub Vec<u8>);

impl Wire for Bytes {
    fn put(&self, out: &mut Vec<u8>) {
        (self.0.len() as u64).put(out);
        out.extend(&self.0);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        take_bytes(input).map(|bytes| Self(bytes.into()))
    }
}

impl Wire for String {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        out.extend(self.as_bytes());
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        str::from_utf8(take_bytes(input)?).ok().map(Self::from)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|it| it.put(out));
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        if bool::take(input)? { T::take(input).map(Some) } else { Some(None) }
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        (self.len() as u64).put(out);
        self.iter().for_each(|it| it.put(out));
    }

    /// Each item takes a byte at least, so a false length ends with the input.
    fn take(input: &mut &[u8]) -> Option<Self> {
        (0..u64::take(input)?).map(|_| T::take(input)).collect()
    }
}

/// Declares structs that travel.
macro_rules! records {
    ($($(#[$about:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub struct $name { $($(#[$doc])* pub $field: $kind,)* }

        impl $crate::report::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                $(self.$field.put(out);)*
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: $crate::report::wire::Wire::take(input)?,)* })
            }
        }
    )*};
}

/// Declares enums without fields that travel.
macro_rules! choices {
    ($($(#[$about:meta])* enum $name:ident { $($(#[$doc:meta])* $variant:ident,)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)* }

        impl $crate::report::wire::Wire for $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.push(*self as u8);
            }

            fn take(input: &mut &[u8]) -> Option<Self> {
                [$(Self::$variant),*].get(usize::from(*input.split_off_first()?)).copied()
            }
        }
    )*};
}

pub(crate) use {choices, records};
