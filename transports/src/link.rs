//! A link, which is a transport's way to one peer, and the bits of its number.

/// Names a link. From the top, it has 3 bits for the endpoint's route, 3 for the port of a
/// transport that has several, and 26 for the slot there. Each layer adds its bits on the way out,
/// and takes them off on the way in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkId(pub u32);

const PORT_SHIFT: u32 = 26;
const ROUTE_SHIFT: u32 = PORT_SHIFT + 3;

impl LinkId {
    /// No link.
    pub const NONE: Self = Self(u32::MAX);
    /// How many routes there can be. The number after them is `NONE`'s.
    pub const ROUTES: u32 = u32::MAX >> ROUTE_SHIFT;
    /// How many ports there can be.
    pub const PORTS: usize = 1 << (ROUTE_SHIFT - PORT_SHIFT);

    /// This link of a transport, as the endpoint names it.
    pub fn with_route(self, route: u32) -> Self {
        Self(route << ROUTE_SHIFT | self.0)
    }

    /// The inverse of `with_route`.
    #[inline(always)]
    pub fn split_route(self) -> (u32, Self) {
        (self.0 >> ROUTE_SHIFT, Self(self.0 & ((1 << ROUTE_SHIFT) - 1)))
    }

    /// This link of a port, as the transport names it.
    pub fn with_port(self, port: usize) -> Self {
        Self((port as u32) << PORT_SHIFT | self.0)
    }

    /// Whether `with_port` has left it as it was.
    #[inline(always)]
    pub fn is_of_first_port(self) -> bool {
        self.0 < 1 << PORT_SHIFT
    }

    /// The inverse of `with_port`.
    #[inline(always)]
    pub fn split_port(self) -> (usize, Self) {
        ((self.0 >> PORT_SHIFT) as usize, Self(self.0 & ((1 << PORT_SHIFT) - 1)))
    }
}

/// A new link, and what the protocols need to know of it.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// Names the link in later calls.
    pub id: LinkId,
    /// The largest message that is better sent at once than offered and fetched.
    pub eager_limit: u32,
    /// How many endpoints connected to the peer before this one, if the transport can tell without
    /// the peer's help. No two get the same number, so it can be turned into a first eager credit.
    pub arrival: Option<u32>,
}
