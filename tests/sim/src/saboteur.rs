//! Fails and delays single packets, and says which, so that the model can excuse what follows.

use std::sync::mpsc::{self, Receiver};

use efa_rdm::device::sim::{SimNet, Verdict};
use efa_rdm::wire::{Body, Header, Transfer};
use efa_rdm::{Addr, Fault};
use fastrand::Rng;

use crate::climate::Climate;

/// What the failure of a packet may cost.
#[derive(Clone, Copy, Debug)]
pub enum Harm {
    /// The operation that it belongs to.
    Operation,
    /// The same, unless it answers a read.
    Data,
    /// All that is in flight between its two ends.
    Pair,
}

/// A packet's sender and receiver, and the harm.
pub type Loss = (Addr, Addr, Harm);

pub fn start(net: &SimNet, climate: &Climate, mut rng: Rng, is_traced: bool) -> Receiver<Loss> {
    let (losses, receiver) = mpsc::channel();
    let Climate { lone_failures, path_failures, stragglers, .. } = *climate;
    let late = climate.settings.probe_interval * 3;

    net.set_filter(move |from, to, bytes| {
        let body = || Header::parse(&mut bytes.into()).expect("a packet is well formed").body;
        let verdict = match rng.f64() {
            roll if roll < stragglers => Verdict::Delay(late.mul_f64(rng.f64())),
            roll if 1.0 - roll > lone_failures + path_failures => Verdict::Deliver,

            roll if 1.0 - roll < lone_failures => Verdict::Fail(Fault::BAD_LOCAL_KEY),
            _ => Verdict::Fail(Fault::UNRESPONSIVE),
        };
        if is_traced {
            println!("        {} > {} {verdict:?} {:?}", from.connid, to.connid, body());
        }
        if let Verdict::Fail(fault) = verdict {
            _ = losses.send((*from, *to, harm(&body(), fault)));
        }
        verdict
    });
    receiver
}

pub fn stop(net: &SimNet) {
    net.set_filter(|_, _, _| Verdict::Deliver);
}

fn may_be_probe(body: &Body) -> bool {
    matches!(body, Body::PeerError(_) | Body::Handshake(_))
        || matches!(body, Body::Rtw(rtw) if rtw.target.is_empty())
}

fn harm(body: &Body, fault: Fault) -> Harm {
    match body {
        _ if may_be_probe(body) => Harm::Pair,
        _ if fault != Fault::BAD_LOCAL_KEY => Harm::Pair,
        Body::Rtm(rtm) if matches!(rtm.transfer, Transfer::LongRead { runt: Some(_), .. }) => {
            Harm::Pair
        }
        Body::Rtm(_) | Body::Rtw(_) | Body::Rtr(_) | Body::Rta(_) => Harm::Operation,
        Body::CtsData(_) => Harm::Data,
        _ => Harm::Pair,
    }
}
