//! One packet through a shared-memory ring, on one thread and with no protocol above it.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion, Throughput};
use efa_device::shm::ShmDevice;
use efa_device::{Addr, Device, Fault, Origin, Outgoing, Qp, QpAttr, Reader, Sink};

/// Far more than first contact takes.
const MAX_POLLS: u32 = 100_000_000;

/// The bytes of the last packet.
struct Inbox(Vec<u8>);

impl Sink for Inbox {
    fn received(&mut self, _: Origin<'_>, packet: Reader<'_>) {
        packet.append_to(&mut self.0);
    }

    fn completed(&mut self, _: u64, _: Result<(), Fault>, _: Reader<'_>) {}

    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {}

    fn gone(&mut self, _: &Addr) {}
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("ring");
    let device = ShmDevice::open().unwrap();
    // The first fits its cell, and the others lie in the bulk area.
    for len in [24, 256, 4096, 16384] {
        let [mut writer, mut reader] =
            [(); 2].map(|()| device.qp_open(&QpAttr::default()).unwrap());
        let route = writer.route_alloc(&reader.addr()).unwrap();
        let (packet, mut inbox) = (vec![1; len], Inbox(Vec::new()));
        let mut pass = || {
            let bytes = black_box(&packet[..]);
            writer.send(&route, Outgoing::new(len), |mut to| to.put_all(bytes)).unwrap();
            writer.flush();
            inbox.0.clear();
            assert!((0..MAX_POLLS).any(|_| {
                reader.poll(&mut inbox);
                inbox.0.len() == len
            }));
        };
        pass();
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| bencher.iter(&mut pass));
    }
    group.finish();
    criterion.final_summary();
}
