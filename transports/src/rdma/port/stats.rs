//! What the transport counts, for reports.

use super::peer::{Peer, Route};
use super::{Port, QpType};
use crate::{PeerId, reliable};

/// A peer's counts that its reliable channel does not keep.
#[derive(Default)]
pub(super) struct PeerCounts {
    pub frames_sent: u64,
    pub frames_received: u64,
    rare_counts: Option<Box<RareCounts>>,
}

/// Those that stay at zero for most peers of a large job.
#[derive(Clone, Copy, Default)]
pub(super) struct RareCounts {
    pub xrc_frames: u64,
    /// Until there are such counts, every frame is one of these.
    pub ud_frames: u64,
    pub malformed: u64,
    pub zero_copy_fetches: u64,
    pub zero_copy_repairs: u64,
    pub read_fetches: u64,
    pub reads: u64,
    /// The type of the latest connection that opened.
    pub connected_by: Option<QpType>,
    /// Whether an adapter has refused a connection since one last opened.
    pub was_refused: bool,
    /// Whether a connection has failed, and no later one has been seen to work.
    pub has_failed_over: bool,
}

impl PeerCounts {
    pub fn was_refused(&self) -> bool {
        self.rare_counts.as_ref().is_some_and(|it| it.was_refused)
    }

    pub fn has_failed_over(&self) -> bool {
        self.rare_counts.as_ref().is_some_and(|it| it.has_failed_over)
    }

    #[inline]
    pub fn rare_counts(&mut self) -> &mut RareCounts {
        #[cold]
        #[inline(never)]
        fn first(ud_frames: u64) -> Box<RareCounts> {
            Box::new(RareCounts { ud_frames, ..RareCounts::default() })
        }
        self.rare_counts.get_or_insert_with(|| first(self.frames_sent))
    }

    #[inline(always)]
    pub fn count_ud_frame(&mut self) {
        self.frames_sent += 1;
        self.rare_counts.iter_mut().for_each(|rare_counts| rare_counts.ud_frames += 1);
    }
}

macro_rules! counts {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// Counts for one peer, or for all together.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Counts { $($(#[$doc])* pub $name: u64,)* }

        impl std::ops::Add for Counts {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self { $($name: self.$name + other.$name,)* }
            }
        }
    };
}

counts! {
    /// Frames sent.
    frames_sent,
    /// Those of them that went by XRC.
    xrc_frames,
    /// Those that went by RC.
    rc_frames,
    /// Those that went by UD.
    ud_frames,
    /// Frames delivered.
    frames_received,
    /// Packets of the reliable UD stream, frames or set-up, sent for the first time.
    packets,
    /// Those that were sent again, because they were lost on the way to the peer.
    resends,
    /// Requests for an acknowledgement, after a timeout or a long silence.
    probes,
    /// Datagrams that were lost on the way from the peer.
    drops,
    /// Datagrams that came more than once.
    duplicates,
    /// Packets that could not be parsed, or made no sense.
    malformed,
    /// Packets of another job, for an earlier owner of the queue pair, or from a sender that has
    /// not been introduced. Only the total has any.
    foreign,
    /// Fetches completed by zero-copy receives on UD.
    zero_copy_fetches,
    /// Their packets that were lost or landed in the wrong place, and were copied.
    zero_copy_repairs,
    /// Fetches completed by RDMA reads.
    read_fetches,
    /// The reads that they took: one each, unless pipelined.
    reads,
}

/// What the transport holds of the adapter, and how its connection cache has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnectionStats {
    /// RC and XRC connections, with those that are opening or closing.
    pub connections: u32,
    /// The most that there have been.
    pub peak_connections: u32,
    /// The cap in force: the setting, or less while the adapter refuses queue pairs.
    pub max_connections: u32,
    /// Connections that were opened, whichever side asked.
    pub promotions: u64,
    /// Connections that this side closed to make room for others.
    pub evictions: u64,
    /// Queue pairs of every kind.
    pub queue_pairs: u32,
    /// The most that there have been.
    pub peak_queue_pairs: u32,
    /// The fixed buffers, and the user's buffers that are registered now.
    pub pinned_bytes: u64,
}

/// One peer's line in a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerStats {
    /// The peer.
    pub peer: PeerId,
    /// What carries frames to it now, or its last connection if it has gone; `None` if nothing
    /// reaches it.
    pub qp_type: Option<QpType>,
    /// Whether it lacks a better QP type because a device refused a queue pair.
    pub demoted: bool,
    /// Whether it is on UD because a connection failed.
    pub has_failed_over: bool,
    /// Its counts.
    pub counts: Counts,
}

impl PeerStats {
    pub(super) fn new(peer: &Peer, route: Route, channel: reliable::Counts) -> Self {
        let peer_counts = &peer.peer_counts;
        let only_ud = RareCounts { ud_frames: peer_counts.frames_sent, ..RareCounts::default() };
        let rare_counts = peer_counts.rare_counts.as_deref().copied().unwrap_or(only_ud);
        let counts = Counts {
            frames_sent: peer_counts.frames_sent,
            xrc_frames: rare_counts.xrc_frames,
            rc_frames: peer_counts.frames_sent - rare_counts.xrc_frames - rare_counts.ud_frames,
            ud_frames: rare_counts.ud_frames,
            frames_received: peer_counts.frames_received,
            packets: channel.packets,
            resends: channel.resends,
            probes: channel.probes,
            drops: channel.drops,
            duplicates: channel.duplicates,
            malformed: rare_counts.malformed,
            foreign: 0,
            zero_copy_fetches: rare_counts.zero_copy_fetches,
            zero_copy_repairs: rare_counts.zero_copy_repairs,
            read_fetches: rare_counts.read_fetches,
            reads: rare_counts.reads,
        };
        let qp_type = match route {
            Route::Datagram => Some(QpType::Ud),
            Route::Connected(_) => rare_counts.connected_by,
            _ if !peer.is_live() && rare_counts.connected_by.is_some() => rare_counts.connected_by,
            Route::Unasked | Route::Blocked if peer.may_use_ud() => {
                peer.qp_type.and(Some(QpType::Ud))
            }
            Route::Unasked | Route::Blocked => peer.qp_type,
        };
        let RareCounts { was_refused: demoted, has_failed_over, .. } = rare_counts;
        Self { peer: peer.name, qp_type, demoted, has_failed_over, counts }
    }
}

impl Port {
    /// The port's [retries](crate::rdma::device::Device::retries). Until this endpoint has opened a
    /// connection they are all others', and are left out.
    pub fn adapter_retries(&self) -> Option<u64> {
        if self.connection_stats().promotions == 0 {
            Some(0)
        } else {
            self.hub.nic.device.retries()
        }
    }
}
