//! The entry points of `struct fi_efa_ops_av`.

use std::thread;
use std::time::{Duration, Instant};

use efa_core::{Error, FiAddr};
use efa_device::Backend;
use efa_ext::AvOps;
use efa_rdm::PeerState;

use super::ep::with_rdm;
use crate::abi::extensions::*;
use crate::abi::*;
use crate::av::Av;
use crate::boundary::{Errno, c_call_int};
use crate::ep::Ep;
use crate::errno;
use crate::extensible::Extensible;
use crate::object::Fid;
use crate::wait::duration;

const MIN_BACKOFF: Duration = Duration::from_micros(10);
const MAX_BACKOFF: Duration = Duration::from_millis(1);

/// Unlocks the endpoint between polls, so that other threads can use it and its queues.
pub unsafe extern "C" fn warm_up(
    av: Fid<Av>,
    ep: Fid<Ep>,
    peers: Array<FiAddr>,
    count: usize,
    timeout: i32,
) -> i32 {
    c_call_int(|| {
        // SAFETY: the header makes `count` the number of elements in `peers`.
        let (av, peers) = (av.get("av")?, unsafe { peers.read(count) }?);
        let (start, mut backoff) = (Instant::now(), MIN_BACKOFF);
        loop {
            match with_rdm(&ep, |raw| av.core.warm_up(raw, peers, Duration::ZERO))? {
                Err(Error::TimedOut) if start.elapsed() < duration(timeout) => {
                    thread::sleep(backoff)
                }
                // A timeout of 0 routinely ends this way, so it logs no warning.
                Err(Error::TimedOut) => return Err(Errno(FI_ETIMEDOUT)),
                result => return Ok(result?),
            }
            backoff = MAX_BACKOFF.min(backoff * 5 / 4);
        }
    })
}

pub unsafe extern "C" fn peer_info(
    av: Fid<Av>,
    ep: Fid<Ep>,
    peer: FiAddr,
    out: Extensible<fi_efa_peer_info>,
    size: usize,
) -> i32 {
    c_call_int(|| {
        let av = av.get("av")?;
        let info = with_rdm(&ep, |raw| av.core.peer_info(raw, peer))??;
        let (state, error) = match &info.state {
            PeerState::Cold => (FI_EFA_PEER_COLD, None),
            PeerState::Ready => (FI_EFA_PEER_READY, None),
            PeerState::Failed(error) => (FI_EFA_PEER_FAILED, Some(error)),
            _ => (FI_EFA_PEER_GREETING, None),
        };
        let bit = |is_set, bit| if is_set { bit } else { 0 };
        let found = fi_efa_peer_info {
            size: out.check(size)?,
            state,
            route: match info.route {
                Some(Backend::Verbs) => FI_EFA_ROUTE_ADAPTER,
                Some(Backend::Shm) => FI_EFA_ROUTE_SHM,
                Some(Backend::Udp) => FI_EFA_ROUTE_UDP,
                _ => FI_EFA_ROUTE_NONE,
            },
            features: info.features.map_or(0, |features| features.bits()),
            rdma: bit(info.rdma_read, FI_READ) | bit(info.rdma_write, FI_WRITE),
            err: error.map_or(0, errno::number),
            prov_errno: error.map_or(0, errno::provider_number),
        };
        // SAFETY: `check` has accepted `size`, and the header's wrapper passes one result.
        unsafe { out.put(0, size, &found) };
        Ok(())
    })
}
