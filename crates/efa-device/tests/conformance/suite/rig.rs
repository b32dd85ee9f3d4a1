//! What the checks share: where devices come from, and how to wait for them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::node::Node;
use efa_device::{Device, Qp, QpAttr};

/// How long anything may take before it counts as a hang.
pub(super) const DEADLINE: Duration = Duration::from_secs(30);
/// How long, on the device's clock, to watch for something that must not come.
const LINGER: Duration = Duration::from_millis(2);

/// The backend under test.
pub struct Rig {
    devices: Box<dyn Fn() -> Arc<dyn Device>>,
}

impl Rig {
    /// Each call of `devices` opens a device with a protection domain of its own, which can reach
    /// all the others. They may or may not share a GID.
    pub fn new(devices: impl Fn() -> Arc<dyn Device> + 'static) -> Self {
        Self { devices: Box::new(devices) }
    }

    pub(super) fn device(&self) -> Arc<dyn Device> {
        (self.devices)()
    }

    pub(super) fn node(&self, attr: &QpAttr) -> Node {
        Node::construct(&*self.device(), attr)
    }

    /// Two nodes, of which the first has route 0 to the second.
    pub(super) fn pair(&self, attr: &QpAttr) -> (Node, Node) {
        let (mut a, b) = (self.node(attr), self.node(attr));
        a.connect(&b.addr());
        (a, b)
    }
}

/// The default attributes, but for the data path, which a run chooses as a program's user would.
pub fn default_attr() -> QpAttr {
    let is_off = std::env::var("FI_EFA_USE_DATA_PATH_DIRECT").is_ok_and(|value| value == "0");
    QpAttr::default().data_path_direct(!is_off)
}

/// Queues short enough to fill.
pub(super) fn shallow() -> QpAttr {
    default_attr().tx_depth(16).rx_depth(16)
}

/// `len` bytes that differ from those of any other `seed`.
pub(super) fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed as u64).fill(&mut bytes);
    bytes
}

/// Runs `step` until it returns `true`.
#[track_caller]
pub(super) fn repeat(mut step: impl FnMut() -> bool) {
    let start = Instant::now();
    while !step() {
        assert!(start.elapsed() < DEADLINE, "the device makes no progress");
        std::thread::yield_now();
    }
}

/// Progresses `nodes` until `is_done`.
#[track_caller]
pub(super) fn until(nodes: &mut [&mut Node], is_done: impl Fn(&[&mut Node]) -> bool) {
    repeat(|| {
        nodes.iter_mut().for_each(|node| node.progress());
        is_done(nodes)
    });
}

/// Progresses `nodes` for a while.
#[track_caller]
pub(super) fn linger(nodes: &mut [&mut Node]) {
    let end = nodes[0].qp.now() + LINGER;
    until(nodes, |nodes| nodes[0].qp.now() >= end);
}

/// Progresses `nodes`, which talk only to each other, until all that succeeded has arrived, once.
#[track_caller]
pub(super) fn quiesce(nodes: &mut [&mut Node]) {
    let delivered = |nodes: &[&mut Node]| nodes.iter().map(|node| node.delivered).sum::<usize>();
    let arrived = |nodes: &[&mut Node]| nodes.iter().map(|node| node.log.arrivals()).sum::<usize>();
    until(nodes, |nodes| {
        nodes.iter().all(|node| node.is_idle()) && arrived(nodes) >= delivered(nodes)
    });
    linger(nodes);
    assert_eq!(arrived(nodes), delivered(nodes), "something came twice, or although it failed");
}

/// Asserts that `node` has received just `sent`, and in that order if the device promises it.
#[track_caller]
pub(super) fn assert_received(node: &Node, sent: &[impl AsRef<[u8]>]) {
    let mut sent: Vec<&[u8]> = sent.iter().map(AsRef::as_ref).collect();
    let mut received = node.log.payloads();
    if !node.caps.ordered {
        sent.sort_unstable();
        received.sort_unstable();
    }
    assert_eq!(received.len(), sent.len(), "the number of packets");
    let wrong = sent.iter().zip(received).position(|(sent, received)| *sent != received);
    assert_eq!(wrong, None, "the index of a wrong packet");
}
