//! `empty_poll PEERS POLLS`: polls an endpoint whose peers have each sent a message and gone idle.
//! `cargo xtask fabtest empty-poll` counts its instructions.

use std::time::{Duration, Instant};

use efa_rdm::{Av, Buf, Domain, Ep, EpAttr, Error, Fabric, Match, Msg, Settings};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers: Result<Vec<usize>, _> = std::env::args().skip(1).map(|it| it.parse()).collect();
    let [peers, polls] = numbers?[..] else { return Err("expected PEERS POLLS".into()) };
    let av = Av::open(&Domain::open(&Fabric::open(Settings::from_env()?)?, None)?);
    let mut ep = Ep::open(&av, &EpAttr::default())?;
    let peers = (0..peers).map(|_| connect_peer(&mut ep)).collect::<Result<Vec<_>, _>>()?;
    // An endpoint stops watching a ring once that has been idle for a moment.
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(500) {
        ep.progress();
    }
    assert_eq!((poll_idle(&mut ep, polls), ep.usage().peers), (0, peers.len()));
    Ok(())
}

fn connect_peer(ep: &mut Ep) -> Result<Ep, Error> {
    let mut peer = Ep::open(ep.av(), &EpAttr::default())?;
    ep.recv(Buf::new(ep.av().domain(), 0)?, Match::untagged(), 0)?;
    peer.send((), Msg::to(ep.av().insert(ep.addr())?), 0)?;
    ep.wait(Duration::from_secs(60))?.result.map(|()| peer)
}

#[inline(never)]
fn poll_idle(ep: &mut Ep, polls: usize) -> usize {
    (0..polls).filter_map(|_| std::hint::black_box(&mut *ep).poll()).count()
}
