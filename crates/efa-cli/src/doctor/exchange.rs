//! One side of an exchange of messages, every byte of which is verified.

use anyhow::{Result, ensure};
use efa_rdm::{Addr, Av, Buf, Domain, Ep, EpAttr, Error, FiAddr, Match, Msg};

use crate::fabric;

/// Sizes for the eager, the medium and, where the adapter has RDMA read, the long-read protocol.
pub const SIZES: [usize; 3] = [8, 64 << 10, 2 << 20];

pub struct Exchange {
    ep: Ep,
    /// This side's message, until the endpoint has accepted it.
    unsent: Option<(Buf, Msg)>,
    /// The expected contents of the peer's message, until it has arrived.
    awaited: Option<Vec<u8>>,
}

impl Exchange {
    /// Opens an endpoint on the default device, with shared memory to local peers turned off.
    pub fn construct(settings: &efa_rdm::Settings) -> Result<Self, Error> {
        let mut settings = settings.clone();
        settings.enable_shm_transfer = false;
        let domain = Domain::open(&fabric::select_with(settings)?, None)?;
        let ep = Ep::open(&Av::open(&domain), &EpAttr::default())?;
        Ok(Self { ep, unsent: None, awaited: None })
    }

    pub fn ep(&self) -> &Ep {
        &self.ep
    }

    pub fn insert(&self, addr: Addr) -> Result<FiAddr, Error> {
        self.ep.av().insert(addr)
    }

    /// Sends `size` bytes to `peer`, and expects as many from it.
    pub fn start(&mut self, peer: FiAddr, size: usize) -> Result<(), Error> {
        let (domain, tag, mut bytes) = (self.ep.av().domain().clone(), size as u64, vec![0; size]);
        fastrand::Rng::with_seed(tag).fill(&mut bytes);
        self.ep.recv(Buf::new(&domain, size)?, Match::tag(tag), 0)?;
        self.unsent = Some((Buf::copy_of(&domain, &bytes)?, Msg::to(peer).tag(tag)));
        self.awaited = Some(bytes);
        Ok(())
    }

    /// Returns whether the peer's message has arrived. Keep calling it until the peer has ours too.
    pub fn poll(&mut self) -> Result<bool> {
        if let Some((buf, msg)) = self.unsent.take() {
            match self.ep.send(buf, msg, 0) {
                Err(refused) if matches!(refused.error, Error::Again) => {
                    self.unsent = Some((refused.buf, msg));
                }
                sent => sent.map_err(Error::from)?,
            }
        }
        while let Some(completion) = self.ep.poll() {
            let (is_recv, len) = (completion.is_recv(), completion.len);
            let buf = completion.into_buf()?;
            if is_recv {
                let is_right = self.awaited.take().is_some_and(|bytes| bytes == buf[..len]);
                ensure!(is_right, "the message arrived with wrong bytes");
            }
        }
        Ok(self.awaited.is_none())
    }
}
