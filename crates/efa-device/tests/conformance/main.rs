//! Every backend passes the same suite.
#![cfg(not(loom))]

#[macro_use]
mod suite;

use std::sync::Arc;
use std::time::Duration;

use efa_device::Device;
use efa_device::shm::ShmDevice;
use efa_device::sim::{SimAttr, SimNet};
use efa_device::udp::{UdpAttr, UdpDevice};

conformance_suite!(shm, || Arc::new(ShmDevice::open().unwrap()));
conformance_suite!(udp, || Arc::new(UdpDevice::open(&UdpAttr::default()).unwrap()));
conformance_suite!(reliable_sim, sim(SimAttr::default()));
conformance_suite!(faulty_sim, sim(faulty()));

fn faulty() -> SimAttr {
    SimAttr::default()
        .seed(1)
        .packet_size(2000)
        .max_delay(Duration::from_micros(50))
        .refusal_rate(0.2)
        .rnr_rate(0.2)
        .rdma_read(true)
        .rdma_write(true)
        .max_rdma_size(50_000)
}

fn sim(attr: SimAttr) -> impl Fn() -> Arc<dyn Device> {
    let net = SimNet::open(attr);
    move || net.device()
}
