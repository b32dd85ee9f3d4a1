//! What stays the same throughout one run.

use std::time::Duration;

use efa_rdm::device::sim::SimAttr;
use efa_rdm::{Backend, EpAttr, Settings};
use fastrand::Rng;

/// Small, so that few bytes make many packets.
const PACKET_SIZE: usize = 256;
pub const MEDIUM: usize = 1000;
pub const LONGEST: usize = 3000;

/// Each kind of fault is missing from most runs, so that it does not excuse all the others.
#[derive(Debug)]
pub struct Scenario {
    pub net: SimAttr,
    pub settings: Settings,
    pub hosts: usize,
    pub endpoints: usize,
    /// How many times longer the device's packets are than the simulated ones.
    pub scale: usize,
    /// The shares of packets that fail by themselves, that fail as if their peer were dead, and
    /// that come very late.
    pub lone_failures: f64,
    pub path_failures: f64,
    pub late_packets: f64,
    pub has_departures: bool,
    /// So many peers come and go that an endpoint looks for peers to forget.
    pub has_many_peers: bool,
    pub closes_windows: bool,
    pub reports_rnr: bool,
    pub may_evict: bool,
}

pub fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).expect("there is a choice")
}

fn micros<const N: usize>(rng: &mut Rng, choices: [u64; N]) -> Duration {
    Duration::from_micros(pick(rng, choices))
}

impl Scenario {
    /// With a `backend` the simulated network stays empty.
    pub fn new(rng: &mut Rng, backend: Option<Backend>) -> Self {
        let scale = if backend.is_some() { 64 } else { 1 };
        let (endpoints, may_evict) = (pick(rng, [2, 2, 3, 3, 4, 5, 12]), rng.u8(..8) == 0);
        let mut settings = settings(rng, scale);
        if may_evict {
            settings.backlog_hard_limit = pick(rng, [4000, 12_000]) * scale;
        }
        if backend.is_some() {
            (settings.backend, settings.enable_shm_transfer) = (backend, false);
            settings.probe_interval = Duration::from_millis(20);
        }
        Self {
            net: net(rng),
            settings,
            hosts: pick(rng, [endpoints, endpoints, endpoints.div_ceil(2)]),
            endpoints,
            scale,
            lone_failures: pick(rng, [0.0, 0.0, 0.0, 0.005, 0.05]),
            path_failures: pick(rng, [0.0, 0.0, 0.0, 0.0, 0.002, 0.02]),
            late_packets: pick(rng, [0.0, 0.0, 0.02]),
            has_departures: rng.u8(..3) == 0,
            has_many_peers: rng.u8(..30) == 0 && backend.is_none(),
            closes_windows: rng.u8(..3) == 0,
            reports_rnr: rng.u8(..8) == 0,
            may_evict,
        }
    }

    /// Endpoints differ in what they let their adapter do.
    pub fn ep_attr(&self, rng: &mut Rng) -> EpAttr {
        let mut attr = EpAttr::default();
        attr.tx_size = Some(pick(rng, [2, 16, 4096]));
        attr.rx_size = Some(pick(rng, [4, 4096, 4096]));
        attr.use_device_rdma = Some(rng.u8(..8) > 0);
        attr.rnr_retry = Some(pick(rng, [0, 0, 3, 3, 7]));
        attr.reports_rnr = self.reports_rnr;
        attr
    }
}

fn net(rng: &mut Rng) -> SimAttr {
    let (rdma_read, rdma_write) = pick(rng, [(false, false), (true, false), (true, true)]);
    SimAttr::default()
        .seed(rng.u64(..))
        .packet_size(PACKET_SIZE)
        .tx_depth(pick(rng, [1, 4, 4096, 4096]))
        .rx_depth(pick(rng, [2, 16, 4096]))
        .max_delay(micros(rng, [0, 10, 100]))
        .refusal_rate(pick(rng, [0.0, 0.3]))
        .rnr_rate(pick(rng, [0.0, 0.02, 0.2]))
        .rdma_read(rdma_read)
        .rdma_write(rdma_write)
        .max_rdma_size(pick(rng, [700, 1 << 30]))
}

fn settings(rng: &mut Rng, scale: usize) -> Settings {
    let mut settings = Settings::default();
    settings.max_medium_size = pick(rng, [0, MEDIUM, MEDIUM]) * scale;
    settings.max_memcpy_size = 64;
    settings.rx_window_size = rng.usize(1..6);
    settings.max_timeout = Duration::from_micros(rng.u64(..200));
    settings.probe_interval = micros(rng, [300, 3000]);
    settings.min_read_size = pick(rng, [0, 2000]);
    settings.min_read_write_size = pick(rng, [0, 2000]);
    settings.confirm_reads = rng.u8(..4) > 0;
    settings.runt_size = pick(rng, [0, 0, 100, 1500]);
    settings.backlog_soft_limit = pick(rng, [0, 3000 * scale, 1 << 28, 1 << 28]);
    // The registration cache's thread is outside the seed's control.
    settings.mr_cache_enable = false;
    settings
}
