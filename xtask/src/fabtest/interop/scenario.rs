//! The conditions under which the two providers meet, and what must then be on the wire.

use crate::fabtest::emulated::Provider::{self, Ours, Stock};
use crate::fabtest::traffic::{REORDERED, RNR};

/// The subprotocols that need no RDMA.
const BY_PACKETS: &[&str] = &[
    "HANDSHAKE",
    "EAGER_*RTM",
    "MEDIUM_*RTM",
    "LONGCTS_*RTM",
    "CTS",
    "CTSDATA",
    "DC_EAGER_*RTM",
    "DC_MEDIUM_*RTM",
    "DC_LONGCTS_*RTM",
    "RECEIPT",
];
const LONG_READ: &[&str] = &["LONGREAD_*RTM", "RDMA_READ", "EOR"];
/// Between two of ours.
const CONFIRMED_READ: &[&str] = &["LONGREAD_*RTM", "RDMA_READ", "FETCHED", "CONFIRM"];
const RUNT: &[&str] = &["RUNTREAD_*RTM"];
const READ_NACK: &[&str] = &["A:LONGREAD_*RTM", "B:READ_NACK"];

/// The reads and writes that need no RDMA.
const EMULATED_WRITE: &[&str] = &[
    "EAGER_RTW",
    "EAGER_RTW+data",
    "DC_EAGER_RTW",
    "DC_EAGER_RTW+data",
    "LONGCTS_RTW",
    "LONGCTS_RTW+data",
    "DC_LONGCTS_RTW",
    "DC_LONGCTS_RTW+data",
    "CTS",
    "CTSDATA",
    "RECEIPT",
];
const EMULATED_READ: &[&str] = &["SHORT_RTR", "LONGCTS_RTR", "READRSP"];
const BY_READ: &[&str] = &["RDMA_READ", "LONGREAD_RTW", "LONGREAD_RTW+data", "EOR"];
/// A write with data and several ranges is still emulated.
const BY_WRITE: &[&str] =
    &["RDMA_READ", "RDMA_WRITE", "RDMA_WRITE+data", "DC_EAGER_RTW+data", "LONGREAD_RTW+data"];
const ATOMICS: &[&str] =
    &["WRITE_RTA", "DC_WRITE_RTA", "FETCH_RTA", "COMPARE_RTA", "ATOMRSP", "RECEIPT"];

const BOTH_WAYS: &[[Provider; 2]] = &[[Ours, Stock], [Stock, Ours]];

pub struct Scenario {
    pub name: &'static str,
    /// In crates/efa-ffi/tests/interop.
    pub program: &'static str,
    /// Who makes the first contact, and with whom. After that both send everything.
    pub pairs: &'static [[Provider; 2]],
    /// The options of `efa emu`.
    pub adapter: &'static str,
    pub settings: &'static [(&'static str, &'static str)],
    /// The program's last argument.
    pub option: Option<&'static str>,
    /// What each side must be seen to send.
    pub expected: &'static [&'static [&'static str]],
    /// Whether the packets are those of protocol v4. If not, only the program judges the run.
    pub has_protocol: bool,
    /// Whether to leave out the system's libfabric, which may be as old as 1.17.
    pub needs_recent: bool,
}

const PLAIN: Scenario = Scenario {
    name: "plain",
    program: "interop",
    pairs: BOTH_WAYS,
    adapter: "",
    settings: &[],
    option: None,
    expected: &[BY_PACKETS, LONG_READ],
    has_protocol: true,
    needs_recent: false,
};

pub const MESSAGES: &[Scenario] = &[
    PLAIN,
    Scenario {
        name: "reordered",
        adapter: "--reorder 1",
        expected: &[BY_PACKETS, LONG_READ, &[REORDERED]],
        ..PLAIN
    },
    Scenario {
        name: "rnr",
        pairs: &[[Ours, Stock]],
        adapter: "--reorder 2 --rnr 0.02",
        expected: &[BY_PACKETS, LONG_READ, &[RNR]],
        ..PLAIN
    },
    Scenario {
        name: "no-rdma",
        pairs: &[[Stock, Ours]],
        adapter: "--reorder 3 --profile none",
        expected: &[BY_PACKETS],
        ..PLAIN
    },
    Scenario {
        name: "runt",
        pairs: &[[Ours, Stock]],
        adapter: "--reorder 4 --profile read",
        settings: &[("FI_EFA_RUNT_SIZE", "100000")],
        expected: &[BY_PACKETS, LONG_READ, RUNT],
        ..PLAIN
    },
    Scenario {
        name: "runt-is-all",
        pairs: &[[Stock, Ours]],
        settings: &[("FI_EFA_RUNT_SIZE", "1048576")],
        expected: &[BY_PACKETS, LONG_READ, RUNT],
        ..PLAIN
    },
    Scenario {
        name: "read-nack",
        pairs: &[[Ours, Stock], [Stock, Ours]],
        // The C provider's cache would keep registrations from before they ran out.
        settings: &[("FI_EFA_MR_CACHE_ENABLE", "0")],
        option: Some("exhausted"),
        expected: &[BY_PACKETS, READ_NACK],
        needs_recent: true,
        ..PLAIN
    },
    Scenario {
        name: "runt-read-nack",
        pairs: &[[Ours, Stock], [Stock, Ours]],
        adapter: "--reorder 5",
        settings: &[("FI_EFA_MR_CACHE_ENABLE", "0"), ("FI_EFA_RUNT_SIZE", "100000")],
        option: Some("exhausted"),
        expected: &[BY_PACKETS, READ_NACK, &["A:RUNTREAD_*RTM"]],
        needs_recent: true,
        ..PLAIN
    },
    Scenario { name: "one-host", pairs: &[[Stock, Ours]], option: Some("one-host"), ..PLAIN },
    Scenario {
        name: "reordered",
        pairs: &[[Ours, Ours]],
        adapter: "--reorder 6",
        expected: &[BY_PACKETS, CONFIRMED_READ, &[REORDERED]],
        needs_recent: true,
        ..PLAIN
    },
    Scenario {
        name: "one-host",
        pairs: &[[Ours, Ours]],
        option: Some("one-host"),
        expected: &[],
        needs_recent: true,
        ..PLAIN
    },
];

const RMA: Scenario = Scenario { program: "rma", ..PLAIN };
const ATOMIC: Scenario = Scenario { program: "atomics", expected: &[ATOMICS], ..PLAIN };

pub const ONE_SIDED: &[Scenario] = &[
    Scenario {
        name: "rma none",
        pairs: &[[Ours, Stock]],
        adapter: "--profile none --reorder 7",
        expected: &[EMULATED_WRITE, EMULATED_READ],
        ..RMA
    },
    // Until the handshake, 1.17 offers its long writes to be read, whatever the adapter.
    Scenario {
        name: "rma none",
        pairs: &[[Stock, Ours]],
        adapter: "--profile none --reorder 13 --rnr 0.02",
        option: Some("read-first"),
        expected: &[EMULATED_WRITE, EMULATED_READ, &[RNR]],
        ..RMA
    },
    Scenario {
        name: "rma read",
        pairs: &[[Ours, Stock]],
        adapter: "--profile read --reorder 8",
        option: Some("read-first"),
        expected: &[EMULATED_WRITE, BY_READ],
        ..RMA
    },
    Scenario {
        name: "rma read",
        pairs: &[[Stock, Ours]],
        adapter: "--profile read --reorder 14",
        expected: &[EMULATED_WRITE, BY_READ],
        ..RMA
    },
    Scenario {
        name: "rma write",
        adapter: "--profile write --reorder 9",
        expected: &[BY_WRITE],
        needs_recent: true,
        ..RMA
    },
    // 1.17 knows no RDMA write, so neither side may use it.
    Scenario {
        name: "rma write in-order",
        pairs: &[[Ours, Stock]],
        adapter: "--profile write",
        expected: &[&["RDMA_READ", "DC_EAGER_RTW+data", "LONGREAD_RTW+data"]],
        ..RMA
    },
    Scenario {
        name: "rma write rnr",
        pairs: &[[Stock, Ours]],
        adapter: "--profile write --reorder 10 --rnr 0.05",
        settings: &[("FI_EFA_USE_UNSOLICITED_WRITE_RECV", "0")],
        expected: &[BY_WRITE, &[RNR]],
        needs_recent: true,
        ..RMA
    },
    Scenario {
        name: "atomics none",
        pairs: &[[Ours, Stock]],
        adapter: "--profile none --reorder 11",
        expected: &[ATOMICS, &[REORDERED]],
        ..ATOMIC
    },
    Scenario {
        name: "atomics read",
        pairs: &[[Stock, Ours]],
        adapter: "--profile read --reorder 12 --rnr 0.02",
        expected: &[ATOMICS, &[REORDERED, RNR]],
        ..ATOMIC
    },
    Scenario {
        name: "atomics write",
        pairs: &[[Ours, Stock]],
        adapter: "--profile write",
        ..ATOMIC
    },
];

const EFA_DIRECT: Scenario = Scenario {
    name: "efa-direct",
    program: "direct",
    adapter: "--profile write",
    expected: &[],
    has_protocol: false,
    needs_recent: true,
    ..PLAIN
};

pub const DIRECT: &[Scenario] = &[
    EFA_DIRECT,
    Scenario { name: "efa-direct rx-cq-data", option: Some("rx-cq-data"), ..EFA_DIRECT },
    Scenario { name: "datagram", option: Some("datagram"), ..EFA_DIRECT },
];
