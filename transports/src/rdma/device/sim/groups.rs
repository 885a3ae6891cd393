//! Multicast groups. A datagram to one goes to each member on a path of its own, with that path's
//! faults, and also to the sender's own queue pair. Joining takes no time.

use super::qp::QpAt;
use super::world::World;
use super::{NodeId, RankId};
use crate::rdma::device::{Ah, Error, Qp, Result};

pub(super) struct Membership {
    pub ah: Ah,
    pub group: u16,
    pub qp: QpAt,
}

pub(super) fn join(world: &mut World, rank: RankId, qp: Qp, group: u16) -> Result<Ah> {
    let rank = &mut world.ranks[rank];
    let qp = rank.qp(qp)?;
    if world.nodes[qp].kind.is_reliable() {
        return Err(Error::Invalid("only a UD queue pair can join a group"));
    }
    if rank.groups.iter().any(|it| (it.group, it.qp) == (group, qp)) {
        return Err(Error::Invalid("the queue pair is in that group already"));
    }
    let ah = Ah(rank.ahs.insert(None)?);
    rank.groups.push(Membership { ah, group, qp });
    Ok(ah)
}

pub(super) fn leave(world: &mut World, rank: RankId, ah: Ah) -> Result<()> {
    let rank = &mut world.ranks[rank];
    let left = rank.groups.extract_if(.., |it| it.ah == ah).next();
    left.and_then(|_| rank.ahs.remove(ah.0)).map(drop).ok_or(Error::Invalid("no such group"))
}

/// The queue pairs in a group, on the kind of network that a node has.
pub(super) fn members(world: &World, from: NodeId, group: u16) -> Vec<QpAt> {
    let link = |node: NodeId| world.nodes[node].address.link;
    let all = world.ranks.iter().flat_map(|rank| &rank.groups);
    all.filter(|it| it.group == group && link(it.qp.node) == link(from)).map(|it| it.qp).collect()
}
