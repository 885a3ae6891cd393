//! What the networks say of themselves, as plain data.

use tagwire_transports::PeerId;

use super::Routes;
use super::table::Table;
use crate::Stats;
use crate::settings::TransportName;

/// One figure or fact.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// A count.
    Number(u64),
    /// A name, with no space in it.
    Word(String),
    /// A sentence.
    Text(String),
}

/// Named values, in the order in which they are shown.
pub type Fields = Vec<(&'static str, Value)>;

/// Names each number.
pub(super) fn numbers<const N: usize>(named: [(&'static str, u64); N]) -> Fields {
    named.into_iter().map(|(name, number)| (name, Value::Number(number))).collect()
}

/// One open network's counts.
#[derive(Clone, Debug, Default)]
pub struct NetworkState {
    /// Those of the whole.
    pub totals: Fields,
    /// Those of its parts, such as ports, if it has several.
    pub parts: Vec<Fields>,
    /// Those of each peer, with the transport that is in use if that can change.
    pub(crate) peers: Vec<(PeerId, Option<InUse>, Fields)>,
}

/// The one of a network's transports that carries a peer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct InUse {
    pub name: TransportName,
    /// Why a better one that both sides have does not.
    pub held_back_by: &'static str,
}

impl Routes {
    /// The open networks, best first.
    pub(crate) fn describe(&self) -> Vec<NetworkState> {
        self.networks.iter().filter_map(|entry| Some(entry.network.ok()?.describe())).collect()
    }

    /// Adds the networks' share of the endpoint's statistics.
    pub(crate) fn count(&self, stats: &mut Stats) {
        self.networks.iter().filter_map(|entry| entry.network.ok()).for_each(|it| it.count(stats));
    }
}
