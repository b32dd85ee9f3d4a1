//! One side of a swap of messages, every byte of which is checked.

use anyhow::{Result, ensure};
use efa_rdm::{Addr, Av, Buf, Domain, Ep, EpAttr, Error, FiAddr, Match, Msg};

use crate::fabric;

/// One packet; several full ones; and one that an adapter fetches by RDMA read, if it can.
pub const SIZES: [usize; 3] = [8, 64 << 10, 2 << 20];

pub struct Exchange {
    ep: Ep,
    /// Ours, until the endpoint has taken it.
    unsent: Option<(Buf, Msg)>,
    /// What theirs must hold, until it has come.
    awaited: Option<Vec<u8>>,
}

impl Exchange {
    /// On the default device of `settings`, with no shortcut to a peer on this host.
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

    pub fn meet(&self, addr: Addr) -> Result<FiAddr, Error> {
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

    /// Whether the peer's message has come. It must be called until the peer has ours, too.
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
