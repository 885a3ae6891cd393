//! The endpoint's name, and peers of which only the name is known.

use tagwire_transports::{Link, LinkId, PeerId};

use super::Routes;
use crate::address::name::{self, NAME_LEN};
use crate::address::{Address, Part};
use crate::{Error, Result};

impl Routes {
    /// See [`Endpoint::name`](crate::Endpoint::name).
    pub fn name(&self) -> Result<[u8; NAME_LEN]> {
        let address = Address::parse(&self.address)?;
        let name = match (self.ip(), address.part(Part::Shm), address.part(Part::Rdma)) {
            (Some(ip), ..) => name::encode(&address, Part::Brief, &ip.brief(name::ROOM)),
            (None, shm, None) => name::encode(&address, Part::Shm, shm.unwrap_or_default()),
            (None, None, Some(rdma)) => name::encode(&address, Part::Rdma, rdma),
            (None, Some(_), Some(_)) => None,
        };
        name.ok_or_else(|| {
            Error::Address(format!(
                "this endpoint's does not fit a name of {NAME_LEN} bytes, and it has no udp or tcp \
                 to tell peers the rest by; allow one in TAGWIRE_TRANSPORTS and TAGWIRE_DEVICES"
            ))
        })
    }

    /// Whether this network is open for names alone, and may carry no message.
    pub(super) fn only_looks_up(&self, network: Part) -> bool {
        network == Part::Ip && self.ip_only_looks_up
    }

    /// Says why the peer with this brief cannot be asked for its address, if so.
    pub(super) fn admit_by_name(&self, id: u64, brief: &[u8]) -> Result<()> {
        let why = match self.ip().map(|ip| ip.can_look_up(id, brief)) {
            Some(Ok(())) => return Ok(()),
            Some(Err(why)) => why.to_string(),
            None => "this endpoint has neither (run `tagwire info` here)".into(),
        };
        Err(Error::Unreachable(format!("its name has to be looked up over udp or tcp, but {why}")))
    }

    /// Starts asking for the address if this is only a name, and gives no link; or else stops.
    pub(super) fn look_up(&mut self, peer: PeerId, address: &Address) -> Option<Link> {
        let ip = self.networks.1.0.get_mut().ok()?;
        let Some(brief) = address.part(Part::Brief).filter(|_| address.id != self.id) else {
            ip.end_lookup(address.id);
            return None;
        };
        ip.look_up(peer, address.id, brief);
        Some(Link { id: LinkId::NONE, eager_limit: 0, arrival: None })
    }
}
