//! The table of cases. After each, every rank that is left must have empty pools.

mod buffers;
mod counters;
mod limits;
mod many_ranks;
mod matching;
mod one_sided;
mod peer_exit;
mod queues;
mod rma;
mod transfers;

use anyhow::Result;

use crate::rank::Rank;

/// The devices whose ranks can be killed.
const PROCESSES: &[&str] = &["shm", "udp", "verbs"];

/// Every case.
pub const CASES: &[Case] = &[
    Case::new("pingpong-tagged", 2, |rank| transfers::ping_pong(rank, Some(7))),
    Case::new("pingpong-untagged", 2, |rank| transfers::ping_pong(rank, None)),
    Case::new("bandwidth-tagged", 2, |rank| transfers::bandwidth(rank, Some(7))),
    Case::new("bandwidth-untagged", 2, |rank| transfers::bandwidth(rank, None)),
    Case::new("many-grants", 2, transfers::many_grants),
    Case::new("delivery-complete", 2, transfers::delivery_complete),
    Case::new("inject", 2, transfers::inject),
    Case::new("cq-data", 2, transfers::cq_data),
    Case::new("self", 1, transfers::to_self),
    Case::new("rma", 2, rma::read_and_write),
    Case::new("iovs", 2, buffers::iovs),
    Case::new("shared-fan-out", 4, buffers::shared_fan_out),
    Case::new("truncation", 2, buffers::truncation),
    Case::new("multi-recv", 4, buffers::multi_recv),
    Case::new("unexpected", 2, matching::unexpected),
    Case::new("directed", 3, matching::directed),
    Case::new("wildcard-and-mask", 2, matching::wildcard_and_mask),
    Case::new("peek-claim-discard", 2, matching::peek_claim_discard),
    Case::new("cancel", 2, matching::cancel),
    Case::new("unknown-sender", 2, matching::unknown_sender),
    Case::new("flood", 9, many_ranks::flood),
    Case::new("incast", 9, many_ranks::incast),
    Case::new("all-to-all", 8, many_ranks::all_to_all),
    Case::new("shared-cq", 2, queues::shared_cq),
    Case::new("split-cqs", 2, queues::split_cqs),
    Case::new("blocking-wait", 2, queues::blocking_wait),
    Case::new("cq-wait", 2, queues::cq_wait),
    Case::new("write-and-read", 3, one_sided::write_and_read),
    Case::new("write-with-data", 2, one_sided::write_with_data),
    Case::new("contended-atomics", 4, one_sided::contended_atomics),
    Case::new("refusals", 2, one_sided::refusals),
    Case::new("counters", 2, counters::each_kind),
    Case::new("target-counter", 4, counters::of_the_target),
    Case::new("immediate-flood", 2, limits::immediate_flood),
    Case::new("first-writes", 6, limits::first_writes),
    Case::new("first-contacts", 64, |rank| limits::swap(rank, &[8])).on(&["shm"]),
    Case::new("shm-on-one-side", 2, limits::shm_on_one_side).on(&["udp", "verbs"]),
    Case::new("queue-pair-limit", 1, limits::queue_pair_limit).on(&["verbs"]),
    Case::new("reopening", 2, limits::reopening),
    Case::new("sender-exits", 2, peer_exit::sender_exits),
    Case::new("receiver-closes", 4, peer_exit::receiver_closes),
    Case::new("sender-killed", 3, peer_exit::sender_killed).on(PROCESSES),
    Case::new("receiver-killed", 3, peer_exit::receiver_killed).on(PROCESSES),
];

/// Cases for processes on Linux, which `list` leaves out. `cargo xtask fabtest scale` runs them.
const SCALE: &[Case] = &[Case::new("all-to-all-64", 64, many_ranks::all_to_all_in_little_memory)];

/// A function that each of a number of ranks runs.
pub struct Case {
    pub name: &'static str,
    pub ranks: usize,
    pub run: fn(&mut Rank) -> Result<()>,
    /// The devices on which it can arise, if not on all.
    pub devices: Option<&'static [&'static str]>,
}

impl Case {
    const fn new(name: &'static str, ranks: usize, run: fn(&mut Rank) -> Result<()>) -> Self {
        Self { name, ranks, run, devices: None }
    }

    const fn on(self, devices: &'static [&'static str]) -> Self {
        Self { devices: Some(devices), ..self }
    }

    pub fn named(name: &str) -> Result<&'static Self, &'static str> {
        let found =
            CASES.iter().chain(SCALE).find(|case| case.name.eq_ignore_ascii_case(name.trim()));
        found.ok_or("`efa-fabtest list` shows the cases")
    }
}
