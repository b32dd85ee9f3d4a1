//! Sends one packet between two queue pairs of the machine's best device.

use std::error::Error;
use std::time::{Duration, Instant};

use efa_device::udp::UdpAttr;
use efa_device::{Addr, Fault, Origin, Outgoing, Qp, QpAttr, Reader, Sink};

/// Keeps the first outcome.
#[derive(Default)]
struct Inbox(Option<Result<Vec<u8>, Fault>>);

impl Sink for Inbox {
    fn received(&mut self, _from: Origin<'_>, packet: Reader<'_>) {
        self.0 = Some(Ok(packet.to_vec())); // The device takes its buffer back on return.
    }

    fn completed(&mut self, _token: u64, result: Result<(), Fault>, _unsent: Reader<'_>) {
        if let Err(fault) = result {
            self.0 = Some(Err(fault));
        }
    }

    fn written(&mut self, _from: Origin<'_>, _len: usize, _immediate: u32) {}

    fn gone(&mut self, _peer: &Addr) {}
}

fn main() -> Result<(), Box<dyn Error>> {
    let device = &efa_device::select(None, &[], &UdpAttr::default())?.devices[0];
    let mut sender = device.qp_open(&QpAttr::default())?;
    let mut receiver = device.qp_open(&QpAttr::default())?;

    let route = sender.route_alloc(&receiver.addr())?;
    sender.send(&route, Outgoing::new(5), |mut packet| packet.put(*b"hello"))?;
    sender.flush();

    let (mut inbox, start) = (Inbox::default(), Instant::now());
    while inbox.0.is_none() && start.elapsed() < Duration::from_secs(60) {
        sender.poll(&mut inbox);
        receiver.poll(&mut inbox);
    }
    let packet = inbox.0.ok_or("nothing arrived")??;
    println!("{} carried {:?}", device.attr().name, String::from_utf8(packet)?);
    Ok(())
}
