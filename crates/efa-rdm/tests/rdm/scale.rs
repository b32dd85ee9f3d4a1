//! Thousands of peers.

use std::time::Duration;

use efa_device::sim::SimNet;
use efa_rdm::*;

use crate::rig::*;

#[test]
fn an_address_costs_at_most_256_bytes_until_it_is_contacted() {
    const COUNT: u16 = 10_000;
    for backend in [Backend::Shm, Backend::Udp] {
        let settings = Settings::default().backend(backend);
        let ep = &mut Rig::open_with(1, 0, sim_attr(), &settings).eps.remove(0);
        let memory = allocation_counter::measure(|| {
            (1..=COUNT).for_each(|qpn| _ = ep.av().insert(Addr { qpn, ..ep.addr() }).unwrap());
            ep.progress();
        });
        let each = memory.bytes_current / i64::from(COUNT);
        println!("{backend}: {each} bytes each");
        assert!((Addr::LEN as i64..=256).contains(&each) && ep.usage().peers == 0);
    }
}

/// The receive queue is far too short for the peers, and the receiver has none of their addresses.
#[test]
fn one_endpoint_receives_from_4096_peers_at_once() {
    const PEERS: u64 = 4096;
    const LENS: [usize; 3] = [EAGER, MEDIUM, MEDIUM + 1];
    let max_delay = Duration::from_micros(100);
    let net = SimNet::open(sim_attr().max_delay(max_delay).rx_depth(1024));
    let open = |_| {
        let domain = Domain::open(&Fabric::from_device(net.device(), settings()), None).unwrap();
        Ep::open(&Av::open(&domain), &EpAttr::default()).unwrap()
    };
    let (mut hub, mut peers) = (open(PEERS), Vec::from_iter((0..PEERS).map(open)));
    for (tag, peer) in (0..).zip(&mut peers) {
        let to = Msg::to(peer.av().insert(hub.addr()).unwrap()).tag(tag);
        for len in LENS {
            peer.send(Buf::copy_of(peer.av().domain(), &pattern(tag, len)).unwrap(), to, 0)
                .unwrap();
            hub.recv(Buf::new(hub.av().domain(), len).unwrap(), Match::tag(tag), tag).unwrap();
        }
    }
    let (mut sent, mut received) = (0, 0);
    while !(net.is_quiet() && is_idle(&hub) && [sent, received] == [LENS.len() * peers.len(); 2]) {
        assert!(net.now() < Duration::from_secs(5), "{sent} sent, and {received} received");
        for peer in &mut peers {
            sent += std::iter::from_fn(|| peer.poll()).map(|done| done.result.unwrap()).count();
            while let Some(done) = hub.poll() {
                let (len, tag, buf) = (done.len, done.context, done.into_buf().unwrap());
                assert!(len == buf.len() && *buf == pattern(tag, len), "from peer {tag}");
                received += 1;
            }
        }
    }
    assert!(peers.iter().all(is_idle) && hub.usage().peers == peers.len());
    assert_eq!((hub.usage().bad_packets, net.violations()), (0, vec![]));
}
