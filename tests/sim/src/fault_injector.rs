//! Fails and delays single packets, and says which, so that the model can excuse what follows.

use std::sync::mpsc::{self, Receiver};

use efa_rdm::device::sim::{SimNet, Verdict};
use efa_rdm::wire::{Body, Header, Transfer};
use efa_rdm::{Addr, Fault};
use fastrand::Rng;

use crate::scenario::Scenario;

/// What the failure of a packet may cost.
#[derive(Clone, Copy, Debug)]
pub enum Impact {
    /// The operation that the packet belongs to.
    Operation,
    /// The packet's operation, unless the packet answers a read.
    Data,
    /// All that is in flight between its two ends.
    Pair,
}

/// A packet's sender and receiver, and the impact.
pub type Loss = (Addr, Addr, Impact);

pub fn start(net: &SimNet, scenario: &Scenario, mut rng: Rng, is_traced: bool) -> Receiver<Loss> {
    let (losses, receiver) = mpsc::channel();
    let Scenario { lone_failures, path_failures, late_packets, .. } = *scenario;
    let late = scenario.settings.probe_interval * 3;

    net.set_filter(move |from, to, bytes| {
        let body = || Header::parse(&mut bytes.into()).expect("a packet is well formed").body;
        let verdict = match rng.f64() {
            roll if roll < late_packets => Verdict::Delay(late.mul_f64(rng.f64())),
            roll if 1.0 - roll > lone_failures + path_failures => Verdict::Deliver,

            roll if 1.0 - roll < lone_failures => Verdict::Fail(Fault::BAD_LOCAL_KEY),
            _ => Verdict::Fail(Fault::UNRESPONSIVE),
        };
        if is_traced {
            println!("        {} > {} {verdict:?} {:?}", from.connid, to.connid, body());
        }
        if let Verdict::Fail(fault) = verdict {
            _ = losses.send((*from, *to, impact(&body(), fault)));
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

fn impact(body: &Body, fault: Fault) -> Impact {
    match body {
        _ if may_be_probe(body) => Impact::Pair,
        _ if fault != Fault::BAD_LOCAL_KEY => Impact::Pair,
        Body::Rtm(rtm) if matches!(rtm.transfer, Transfer::LongRead { runt: Some(_), .. }) => {
            Impact::Pair
        }
        Body::Rtm(_) | Body::Rtw(_) | Body::Rtr(_) | Body::Rta(_) => Impact::Operation,
        Body::CtsData(_) => Impact::Data,
        _ => Impact::Pair,
    }
}
