//! peerbench's test `bw`, through the safe API: `safe-stream BYTES WINDOW MILLISECONDS` prints the median
//! time of a message. The two sides are threads on cores 0 and 1, with a domain each.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use efa_rdm::{Av, Buf, Domain, Ep, EpAttr, Fabric, FiAddr, Match, Msg, Settings};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const ACK: u64 = 1 << 24;
/// An untagged message ends the receiver.
const END: u64 = u64::MAX;
/// How many messages are timed together, which takes about as long as a batch of peerbench.
const BATCH: usize = 1024;

fn main() -> Result<()> {
    let numbers = std::env::args().skip(1).map(|number| number.parse());
    let &[size, window, milliseconds] =
        &numbers.collect::<std::result::Result<Vec<usize>, _>>()?[..]
    else {
        return Err("usage: safe-stream BYTES WINDOW MILLISECONDS".into());
    };
    let (mut a, mut b) = (open()?, open()?);
    let (to_b, to_a) = (a.av().insert(b.addr())?, b.av().insert(a.addr())?);
    let receiver = std::thread::spawn(move || receive(&mut b, to_a, size, window));
    let time = send(&mut a, to_b, size, window, Duration::from_millis(milliseconds as u64))?;
    receiver.join().or(Err("the receiver has panicked"))??;
    println!(r#"{{"ns":{time:.1}}}"#);
    Ok(())
}

fn open() -> Result<Ep> {
    let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
    Ok(Ep::open(&Av::open(&domain), &EpAttr::default())?)
}

fn pin(id: usize) -> Result<()> {
    Ok(core_affinity::set_for_current(core_affinity::CoreId { id })
        .then_some(())
        .ok_or("no such core")?)
}

/// Returns the nanoseconds for a message. The first fifth of the time is a warm-up.
fn send(ep: &mut Ep, peer: FiAddr, size: usize, window: usize, time: Duration) -> Result<f64> {
    pin(0)?;
    let (payload, mut ack) = (vec![0; size], Buf::new(ep.av().domain(), 4)?);
    let (start, windows, mut samples) = (Instant::now(), BATCH.div_ceil(window), Vec::new());
    while start.elapsed() < time * 5 / 4 {
        let batch = Instant::now();
        for _ in 0..windows {
            ep.recv(ack, Match::tag(ACK), 0).map_err(efa_rdm::Error::from)?;
            for slot in 0..window {
                inject(ep, black_box(&payload), Msg::to(peer).tag(slot as u64))?;
            }
            ack = loop {
                if let Some(done) = ep.poll() {
                    break done.into_buf()?;
                }
            };
        }
        samples.push(batch.elapsed().as_nanos() as f64 / (windows * window) as f64);
    }
    inject(ep, &[], Msg::to(peer))?;
    let timed = samples.len() / 5;
    samples[timed..].sort_by(f64::total_cmp);
    Ok(samples[(timed + samples.len()) / 2])
}

fn receive(ep: &mut Ep, peer: FiAddr, size: usize, window: usize) -> Result<()> {
    pin(1)?;
    let (domain, stride) = (ep.av().domain().clone(), size.next_multiple_of(64));
    let mut rest = Buf::new(&domain, stride * window)?;
    for slot in 0..window as u64 {
        let next = rest.split_off(stride).ok_or("the buffer is too short")?;
        let mut buf = std::mem::replace(&mut rest, next);
        buf.set_len(size)?;
        ep.recv(buf, Match::tag(slot), slot).map_err(efa_rdm::Error::from)?;
    }
    ep.recv(rest, Match::untagged(), END).map_err(efa_rdm::Error::from)?;
    loop {
        let Some(done) = ep.poll() else { continue };
        let slot = done.context;
        if slot == END {
            return Ok(());
        } else if done.tag != slot || done.len != size {
            return Err("a message has the wrong tag or length".into());
        }
        ep.recv(done.into_buf()?, Match::tag(slot), slot).map_err(efa_rdm::Error::from)?;
        if slot + 1 == window as u64 {
            inject(ep, &[0; 4], Msg::to(peer).tag(ACK))?;
        }
    }
}

#[inline(always)]
fn inject(ep: &mut Ep, bytes: &[u8], msg: Msg) -> Result<()> {
    loop {
        match ep.inject(bytes, msg) {
            Err(efa_rdm::Error::Again) => ep.progress(),
            result => return Ok(result?),
        }
    }
}
