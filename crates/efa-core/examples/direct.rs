//! Sends a message between two direct endpoints, and sleeps on their shared completion queue.

use std::error::Error;
use std::time::Duration;

use efa_core::{Av, Buf, Cq, DirectAttr, DirectEp, Domain, Fabric, Msg, Settings, Side, Waiter};

fn main() -> Result<(), Box<dyn Error>> {
    let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
    let (av, attr) = (Av::open(&domain), DirectAttr::default().may_sleep(true));
    let (mut sender, mut receiver) = (DirectEp::open(&av, &attr)?, DirectEp::open(&av, &attr)?);

    receiver.recv(Buf::new(&domain, 64)?, 0)?;
    sender.send(Buf::copy_of(&domain, b"hello")?, Msg::to(av.insert(receiver.addr())?), 0)?;

    let mut cq = Cq::open_with(&Waiter::construct()?);
    cq.bind(sender, Side::Both);
    cq.bind(receiver, Side::Both);
    for _ in 0..2 {
        let done = cq.wait(Duration::from_secs(60))?;
        let (is_recv, len) = (done.is_recv(), done.len);
        let buf = done.into_buf()?; // Each operation hands its buffer back.
        if is_recv {
            println!("{} carried {:?}", domain.device().attr().name, str::from_utf8(&buf[..len])?);
        }
    }
    Ok(())
}
