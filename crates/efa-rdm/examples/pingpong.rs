//! Two processes play ping-pong: `pingpong listen 0.0.0.0:7471` and `pingpong connect HOST:7471`.
//! Without arguments it starts its own partner.

use std::{env, error::Error, process::Command, time::Duration};

use efa_rdm::{Addr, Av, Buf, Domain, Ep, EpAttr, Fabric, Match, Msg, Rendezvous, Settings};

const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<(), Box<dyn Error>> {
    let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
    let ep = Ep::open(&Av::open(&domain), &EpAttr::default())?;
    let (ours, args) = (ep.addr(), Vec::from_iter(env::args().skip(1)));
    match Vec::from_iter(args.iter().map(String::as_str))[..] {
        ["listen", place] => play(ep, Rendezvous::listen(place, ours, TIMEOUT)?, true),
        ["connect", place] => play(ep, Rendezvous::connect(place, ours, TIMEOUT)?, false),
        [] => {
            let here = Rendezvous::open("127.0.0.1:0")?;
            let args = ["connect".into(), here.addr().to_string()];
            let mut partner = Command::new(env::current_exe()?).args(args).spawn()?;
            play(ep, here.accept(ours, TIMEOUT)?, true)?;
            if partner.wait()?.success() { Ok(()) } else { Err("the partner failed".into()) }
        }
        _ => Err("usage: pingpong [listen|connect HOST:PORT]".into()),
    }
}

fn play(mut ep: Ep, theirs: Addr, serves: bool) -> Result<(), Box<dyn Error>> {
    let peer = ep.av().insert(theirs)?;
    let mut buf = Buf::new(ep.av().domain(), 8)?;
    for round in 0..1000_u64 {
        if (round % 2 == 0) == serves {
            buf.copy_from_slice(&round.to_le_bytes());
            ep.send(buf, Msg::to(peer).tag(round), 0)?; // The endpoint takes the buffer...
        } else {
            ep.recv(buf, Match::tag(round).from(peer), 0)?;
        }
        buf = ep.wait(TIMEOUT)?.into_buf()?; // ...and hands it back.
        assert_eq!(buf[..], round.to_le_bytes());
    }
    println!("played 1000 rounds with {theirs}");
    Ok(())
}
