//! Runs each Rust fragment of the old docs, with the variables and the peer that it assumes.
#![allow(unused, non_upper_case_globals)]

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use efa_rdm::*;

type Outcome = std::result::Result<(), Box<dyn std::error::Error + Send + Sync>>;

const TIMEOUT: Duration = Duration::from_secs(30);

macro_rules! block {
    ($name:literal) => {
        concat!("../../blocks/", $name, ".rs")
    };
}

fn main() -> Outcome {
    [readme, rendezvous, settings, rma, rails, futures, sim].iter().try_for_each(|run| run())
}

fn open() -> std::result::Result<(Domain, Av, Ep), Error> {
    let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
    let av = Av::open(&domain);
    let ep = Ep::open(&av, &EpAttr::sleeping())?;
    Ok((domain, av, ep))
}

fn readme() -> Outcome {
    let other = thread::spawn(|| -> Outcome {
        let (domain, av, mut ep) = open()?;
        let peer = av.insert(Rendezvous::listen("node-0:7471", ep.addr(), TIMEOUT)?)?;
        ep.recv(Buf::new(&domain, 4)?, Match::tag(7), 0)?;
        assert_eq!(&ep.wait(TIMEOUT)?.into_buf()?[..], b"ping");
        ep.inject(b"pong", Msg::to(peer).tag(7))?;
        Ok(ep.close()?)
    });
    let timeout = TIMEOUT;
    include!(block!("README-1"));
    other.join().unwrap()
}

fn rendezvous() -> Outcome {
    let ((_, av, ep), timeout, rank, size) = (open()?, TIMEOUT, 0, 2);
    let addr = ep.addr();
    let other = thread::spawn(move || -> Outcome {
        // The fragment uses one port three times, so each listener gets time to close.
        let pause = || thread::sleep(Duration::from_secs(1));
        let _: Addr = Rendezvous::connect("node-0:7471", addr, TIMEOUT)?;
        pause();
        let _: Addr = Rendezvous::listen("node-0:7471", addr, TIMEOUT)?;
        pause();
        assert_eq!(Rendezvous::all_gather("node-0:7471", 1, 2, addr, TIMEOUT)?, [addr; 2]);
        Ok(())
    });
    include!(block!("rust-1"));
    other.join().unwrap()
}

fn settings() -> Outcome {
    let (_, av, _) = open()?;
    include!(block!("rust-2"));
    Ok(())
}

fn rma() -> Outcome {
    let (domain, av, mut ep) = open()?;
    let peer = av.insert(ep.addr())?;
    let access = Access::REMOTE_READ | Access::REMOTE_WRITE;
    let target = Window::open(&domain, Buf::new(&domain, 4096)?, access)?;
    let (bytes, buf, old) =
        (target.iov().to_bytes(), Buf::new(&domain, 4096)?, Buf::new(&domain, 8)?);
    include!(block!("rma-1"));
    // The write and the atomic complete, and the target gets the write's data.
    (0..3).try_for_each(|_| Ok(ep.wait(TIMEOUT)?.result?))
}

fn rails() -> Outcome {
    use efa_ext::*;
    let fabric = Fabric::open(Settings::from_env()?)?;
    let mut other = Rails::open(&Place::Anywhere.nearest(&fabric)?, &EpAttr::default())?;
    let window = other.window(other.buf(18 * 8192)?, Access::REMOTE_WRITE)?;
    let (their_addr, their_desc) = (other.addr(), RailDesc::from(&window));
    let (cache, request) = (other.buf(2 * 8192)?, 7);
    include!(block!("rails-1"));
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn futures() -> Outcome {
    use efa_ext::*;
    let (domain, av, mut other) = open()?;
    let (buf, room, request) = (Buf::new(&domain, 4)?, Buf::new(&domain, 4)?, 9);
    let peer = av.insert(other.addr())?;
    let window = Window::open(&domain, Buf::new(&domain, 4)?, Access::REMOTE_WRITE)?;
    let remote = window.iov();
    // The fragment opens its own endpoint, so this wrapper passes the address on to the peer.
    static g_addr: OnceLock<Addr> = OnceLock::new();
    struct Ep;
    impl Ep {
        fn open(av: &Av, attr: &EpAttr) -> std::result::Result<efa_ext::Ep, Error> {
            efa_ext::Ep::open(av, attr).inspect(|ep| _ = g_addr.set(ep.addr()))
        }
    }
    let answer = thread::spawn(move || -> Outcome {
        other.recv(Buf::new(&domain, 4)?, Match::tag(7), 0)?;
        other.wait(TIMEOUT)?.result?;
        let asker = other.av().insert(*g_addr.wait())?;
        other.inject(b"pong", Msg::to(asker).tag(8))?;
        for _ in 0..32 {
            other.write(Buf::new(&domain, 4)?, remote, Msg::to(asker).data(request), 0)?;
            other.wait(TIMEOUT)?.result?;
        }
        Ok(())
    });
    include!(block!("async-1"));
    answer.join().unwrap()
}

fn sim() -> Outcome {
    include!(block!("testing-1"));
    Ok(())
}
