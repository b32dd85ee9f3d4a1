//! What it means to be a device, as tests that every backend passes.
//!
//! A check learns about the backend only from its `Caps`, and from whether it has a wait handle.
//! Where a capability is missing, the check is that using it fails. A backend joins with one
//! `conformance_suite!` line.

#[allow(unsafe_code)]
mod buffer;
pub mod datagram;
pub mod lifecycle;
mod log;
mod node;
pub mod packets;
pub mod queues;
pub mod rdma;
mod rig;
pub mod sleep;

pub use rig::{Rig, default_attr};

/// Makes a module `$name` with one `#[test]` for each check.
///
/// Each test evaluates `$devices` once, to what [`Rig::new`] takes.
macro_rules! conformance_suite {
    ($name:ident, $devices:expr) => {
        conformance_suite! { @tests $name, $devices,
            packets: every_size_arrives_intact one_byte_too_many_is_refused a_tail_follows_its_head
                a_bad_tail_fails_alone it_reaches_itself origins_and_peer_hints_tell_peers_apart
                many_peers_all_talk an_immediate_travels_with_its_packet
                a_failed_fill_leaves_no_trace;
            queues: a_flood_arrives_exactly_once a_stalled_receiver_loses_nothing
                endless_retries_hide_rnr a_full_route_holds_up_no_other tokens_come_back
                a_poll_is_bounded a_paused_receiver_holds_its_senders_back;
            lifecycle: it_describes_itself it_outlives_its_device a_released_route_still_delivers
                routes_to_one_peer_are_independent a_closed_peer_is_noticed
                a_successor_gets_no_stale_packet closing_ends_outstanding_requests
                a_waiting_packet_keeps_its_sender empty_ranges_can_be_registered;
            rdma: reads_and_writes_move_exactly_their_range an_immediate_follows_its_data
                bad_remote_ranges_fail bad_local_ranges_fail the_target_needs_a_route
                keys_work_on_every_queue_pair an_overlong_request_is_refused
                a_copy_is_written_without_a_key an_address_handle_serves_as_a_route;
            sleep: arming_needs_may_sleep a_reader_is_woken a_refused_writer_is_woken;
            datagram: datagrams_arrive_intact datagrams_name_their_sender datagrams_take_tails
                datagrams_wake_a_reader datagrams_take_immediates;
        }
    };
    (@tests $name:ident, $devices:expr, $($group:ident: $($check:ident)*;)*) => {
        mod $name {
            use super::*;
            $($(
                #[test]
                fn $check() {
                    $crate::suite::$group::$check(&$crate::suite::Rig::new($devices));
                }
            )*)*
        }
    };
}
