//! Parsing and writing headers.

use std::hint::black_box;

use criterion::Criterion;
use efa_device::{Addr, Reader, Writer};
use efa_rdm::wire::{Body, CtsData, Header, Rtm, Sender, Transfer};

fn headers() -> [(&'static str, Header); 4] {
    let rtm = |transfer| Body::Rtm(Rtm { msg_id: 1, tag: Some(2), cq_data: None, transfer });
    let eager = rtm(Transfer::Eager { receipt: None });
    let medium = rtm(Transfer::Medium { msg_length: 65536, seg_offset: 8192, receipt: Some(3) });
    let data = Body::CtsData(CtsData { recv_id: 1, seg_length: 8192, seg_offset: 8192 });
    let sender = Sender { raw_addr: None, connid: Some(4) };
    let with_raw_addr = Sender { raw_addr: Some(Addr::default()), connid: None };
    [
        ("eager", Header { body: eager, sender }),
        ("eager_raw_addr", Header { body: eager, sender: with_raw_addr }),
        ("medium", Header { body: medium, sender }),
        ("cts_data", Header { body: data, sender }),
    ]
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, header) in headers() {
        let mut packet = [0; 128];
        header.write(&mut Writer::from(&mut packet[..]));
        criterion.bench_function(&format!("parse/{name}"), |bencher| {
            bencher.iter(|| Header::parse(&mut Reader::from(black_box(&packet[..]))).unwrap());
        });
        criterion.bench_function(&format!("write/{name}"), |bencher| {
            bencher
                .iter(|| black_box(&header).write(&mut Writer::from(black_box(&mut packet[..]))));
        });
    }
    criterion.final_summary();
}
