//! Filling an address vector.

use criterion::{BatchSize, Criterion};
use efa_rdm::{Addr, Av, Backend, Domain, Ep, EpAttr, Fabric, Settings};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for backend in [Backend::Shm, Backend::Udp] {
        let mut settings = Settings::default();
        settings.backend = Some(backend);
        let domain = Domain::open(&Fabric::open(settings).unwrap(), None).unwrap();
        let local = Ep::open(&Av::open(&domain), &EpAttr::default()).unwrap().addr();
        let fill = |av: &mut Av| {
            (1..=10_000).for_each(|qpn| _ = av.insert(Addr { qpn, ..local }).unwrap());
        };
        criterion.bench_function(&format!("insert_10000/{backend}"), |b| {
            b.iter_batched_ref(|| Av::open(&domain), fill, BatchSize::LargeInput)
        });
    }
    criterion.final_summary();
}
