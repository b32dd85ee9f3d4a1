//! Two endpoints play ping-pong. Processes do the same, once they have swapped `ep.addr()`.
use efa_rdm::{Av, Buf, Domain, Ep, EpAttr, Error, Fabric, FiAddr, Match, Msg, Settings};
use std::{thread, time::Duration};

fn play(mut ep: Ep, peer: FiAddr, serves: bool) -> Result<(), Error> {
    let mut buf = Buf::new(ep.av().domain(), 8)?;
    for round in 0..1000_u64 {
        if (round % 2 == 0) == serves {
            buf.copy_from_slice(&round.to_le_bytes());
            ep.send(buf, Msg::to(peer).tag(round), 0)?; // The endpoint takes the buffer...
        } else {
            ep.recv(buf, Match::tag(round).from(peer), 0)?;
        }
        buf = ep.wait(Duration::from_secs(10))?.into_buf()?; // ...and hands it back.
        assert_eq!(buf[..], round.to_le_bytes());
    }
    Ok(())
}

fn main() -> Result<(), Error> {
    let av = Av::open(&Domain::open(&Fabric::open(Settings::from_env()?)?, None)?);
    let (a, b) = (Ep::open(&av, &EpAttr::default())?, Ep::open(&av, &EpAttr::default())?);
    let (to_a, to_b) = (av.insert(a.addr())?, av.insert(b.addr())?);
    let other = thread::spawn(move || play(b, to_a, false));
    play(a, to_b, true).and(other.join().expect("the other side does not panic"))
}
