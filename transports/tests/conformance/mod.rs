//! What every transport must do. A test file implements [`Rig`] and calls [`conformance!`].

pub mod cases;
mod world;

pub use world::World;

use tagwire_transports::Transport;

/// Makes endpoints that can reach each other, all driven by the test's one thread.
pub trait Rig: Default {
    type Transport: Transport;

    /// If not, the cases that fetch check that nothing is exposed.
    const HAS_SINGLE_COPY: bool = true;

    /// A new endpoint that may have `credits` data frames in flight to a peer, and its address.
    fn open(&mut self, credits: u32) -> (Self::Transport, Vec<u8>);

    /// Lets time pass, between rounds of polls. `idle` says that the last round did nothing.
    fn step(&mut self, idle: bool);

    /// Ends an endpoint as a kill would.
    fn kill(&mut self, transport: Self::Transport) {
        drop(transport);
    }

    /// Checks the rig's own books, after every endpoint is gone.
    fn audit(&mut self) {}
}

/// One test for each case, with the given attributes.
#[macro_export]
macro_rules! conformance {
    ($rig:ty $(, $attribute:meta)*) => {
        $crate::conformance!(@each $rig, [$(#[$attribute])*],
            frames_of_every_size_arrive_once_whole_and_in_order
            a_peer_that_was_never_added_is_introduced
            both_lanes_share_one_order
            no_more_frames_are_in_flight_than_there_are_credits
            a_lone_frame_needs_no_further_call_of_its_sender
            a_sink_that_breaks_loses_nothing
            many_senders_each_keep_their_order
            two_blocked_senders_do_not_deadlock
            a_fetch_moves_exactly_the_bytes_asked_for
            many_fetches_at_once_all_end
            frames_sent_before_a_close_arrive_before_the_loss
            a_killed_peer_is_reported_once_and_others_go_on
            a_peer_killed_during_a_fetch_ends_it
            a_peer_that_was_gone_before_the_first_contact_is_reported
            a_disconnected_peer_is_reported_with_the_fault_given
        );
    };
    (@each $rig:ty, $attributes:tt, $($case:ident)*) => {
        $($crate::conformance!(@one $rig, $attributes, $case);)*
    };
    (@one $rig:ty, [$($attribute:tt)*], $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::conformance::cases::$case::<$rig>();
        }
    };
}
