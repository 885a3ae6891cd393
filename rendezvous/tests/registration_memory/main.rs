//! The cache and its monitor on real memory, with a registrar that keeps the pages it pinned.

#[path = "../../../transports/tests/guest/mod.rs"]
pub mod guest;
mod process;
mod rig;
mod scenarios;
mod suite;
mod uring;
mod verbs;

/// Declares the whole suite for one [`rig::Device`], to run here or in the Soft-RoCE guest.
macro_rules! suite {
    ($device:ty, $place:ident) => {
        suite! { $device, $place;
            no_byte_is_stale: Libc, no_stale_bytes(1);
            no_byte_is_stale_with_four_threads: Libc, no_stale_bytes(4);
            no_byte_is_stale_with_jemalloc: Jemalloc, no_stale_bytes(1);
            no_byte_is_stale_with_jemalloc_and_four_threads: Jemalloc, no_stale_bytes(4);
            no_byte_is_stale_with_userfaultfd_refused: Libc, userfaultfd_refused();
            each_scenario_is_stale_without_invalidation: Libc, stale_bytes_without_invalidation(1);
            each_scenario_is_stale_without_invalidation_with_four_threads:
                Libc, stale_bytes_without_invalidation(4);
            each_scenario_is_stale_without_invalidation_with_jemalloc:
                Jemalloc, stale_bytes_without_invalidation(1);
            an_untouched_buffer_hits_without_allocating: Libc, untouched_buffer_hits();
            an_address_reused_before_its_event_is_not_stale: Libc, address_reused_before_its_event();
            nothing_hits_once_the_monitor_is_refused: Libc, monitor_refused_midway();
            lazily_freed_memory_is_unpinned: Libc, freed_memory_is_unpinned();
            unwatchable_memory_is_remembered_for_a_while: Libc, refusals_are_remembered();
            too_many_events_invalidate_everything: Libc, overflow_invalidates_everything();
            a_partly_pinned_mapping_can_still_be_remapped: Libc, watching_leaves_a_mapping_whole();
            caches_share_one_late_monitor_that_takes_no_signal: Libc, one_monitor_for_all_caches();
            a_forked_child_gets_its_own_monitor: Libc, child_gets_its_own_monitor();
        }
    };
    ($device:ty, here; $($name:ident: $allocator:ident, $test:ident($($argument:expr)?);)+) => {$(
        #[test]
        fn $name() {
            suite!(@run $device, $allocator, $test($($argument)?));
        }
    )+};
    ($device:ty, guest; $($name:ident: $allocator:ident, $test:ident($($argument:expr)?);)+) => {
        #[test]
        fn the_suite_passes_on_soft_roce() {
            let (_, module) = module_path!().split_once("::").unwrap();
            crate::guest::run(&[$(format!("{module}::{}", stringify!($name))),+]);
        }
        $(
            #[test]
            #[ignore = "runs in the Soft-RoCE guest"]
            fn $name() {
                suite!(@run $device, $allocator, $test($($argument)?));
            }
        )+
    };
    (@run $device:ty, $allocator:ident, $test:ident($($argument:expr)?)) => {
        let body = || crate::suite::$test::<$device>($($argument)?);
        crate::process::isolated::<$device>(crate::process::Allocator::$allocator, body);
    };
}

mod fixed_buffers {
    suite!(crate::uring::Uring, here);
}

mod memory_regions {
    suite!(crate::verbs::Verbs, guest);
}
