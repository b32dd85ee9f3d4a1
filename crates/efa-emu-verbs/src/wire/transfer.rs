//! What the target's adapter does with a request.

use std::sync::atomic::Ordering::Relaxed;

use efa_emu::capture::Op;

use super::{Setback, Source};
use crate::limits;
use crate::memory::Span;
use crate::peer::Peer;
use crate::shared::{Denial, Header, Kind, Phase, Room};
use crate::work::{Fault, NO_AH, Payload, Request};
use efa_ibv::sys::{IBV_ACCESS_REMOTE_READ, IBV_ACCESS_REMOTE_WRITE, ibv_sge};

pub struct Transfer<'a> {
    pub pid: u32,
    pub source: &'a Source,
    pub request: &'a Request,
    pub local: [Span; limits::SQ_SGE],
    pub peer: &'a Peer,
    /// The target's address handle for the initiator.
    pub slid: Option<u16>,
    /// Whether to act as if no receive were posted.
    pub is_refused: bool,
}

impl Transfer<'_> {
    /// `record` is called on success, before the target can answer.
    pub fn run(&self, record: impl FnOnce()) -> Result<(), Setback> {
        if !self.request.is_announced() {
            self.admit()?;
            return Ok(self.rdma().map(|()| record())?);
        }
        self.peer.inbox.locked(self.pid, || {
            self.admit()?;
            let kind = match self.request.op {
                Op::Send { .. } => self.send()?,
                _ => self.write_with_imm()?,
            };
            if kind != Kind::TOO_LONG {
                record();
            }
            self.announce(kind);
            if kind == Kind::TOO_LONG { Err(Fault::RemoteLength.into()) } else { Ok(()) }
        })
    }

    fn admit(&self) -> Result<(), Fault> {
        let inbox = &self.peer.inbox;
        let is_meant = inbox.is(Phase::Receiving)
            && inbox.qkey.load(Relaxed) == self.request.qkey
            && (inbox.is_srd.load(Relaxed) != 0) == self.source.is_srd;
        match self.request.op {
            _ if !is_meant => Err(Fault::NoQp),
            Op::Read | Op::Write { .. } if self.slid.is_none() => Err(Fault::UnknownPeer),
            _ => Ok(()),
        }
    }

    /// The length of the next posted receive.
    fn receive(&self) -> Result<usize, Setback> {
        match self.peer.inbox.room() {
            Room::Receive(len) if !self.is_refused => Ok(len),
            Room::None => Err(Setback::Later),
            _ if self.source.is_srd && self.source.is_patient => Err(Setback::Later),
            _ => Err(Fault::Rnr.into()),
        }
    }

    fn send(&self) -> Result<u8, Setback> {
        let header = if self.source.is_srd { 0 } else { limits::UD_HEADER };
        let fits = header + self.request.len() <= self.receive()?;
        Ok(if fits { Kind::SEND } else { Kind::TOO_LONG })
    }

    fn write_with_imm(&self) -> Result<u8, Setback> {
        let is_unsolicited = self.peer.inbox.is_unsolicited.load(Relaxed) != 0;
        let kind = match self.peer.inbox.room() {
            _ if is_unsolicited != self.source.is_unsolicited => Err(Fault::FeatureMismatch.into()),
            Room::None => Err(Setback::Later),
            _ if is_unsolicited => Ok(Kind::UNSOLICITED),
            _ => self.receive().map(|_| Kind::WRITE),
        }?;
        self.rdma()?;
        Ok(kind)
    }

    fn announce(&self, kind: u8) {
        let imm = self.request.op.imm();
        let header = Header {
            from: self.source.node,
            len: self.request.len() as u32,
            imm: imm.unwrap_or(0),
            src_qp: self.source.qpn,
            slid: self.slid.unwrap_or(NO_AH),
            kind,
            has_imm: imm.is_some().into(),
        };
        self.peer.inbox.append(header, |staged| match &self.request.payload {
            Payload::Inline(bytes, _) => staged.write(bytes),
            Payload::Sges(_) => {
                _ = self.local.iter().fold(staged, |to, from| to.skip(to.fill(*from)))
            }
        });
        self.peer.notify();
    }

    fn rdma(&self) -> Result<(), Fault> {
        let (Peer { pid, inbox, tables }, local) = (self.peer, self.local[0]);
        let Request { rkey, remote, op, .. } = *self.request;
        if local.len() == 0 {
            return Ok(());
        }
        let access = if op == Op::Read { IBV_ACCESS_REMOTE_READ } else { IBV_ACCESS_REMOTE_WRITE };
        let sge = ibv_sge { addr: remote, length: local.len() as u32, lkey: rkey };
        let unmapped = || {
            report!(
                "rkey {rkey:#x} of process {pid} is used for {} bytes at {remote:#x}, but memory was unmapped after registration",
                sge.length
            );
            Fault::BadRkey
        };
        tables.mr_held(rkey, self.pid, || {
            let at =
                tables.locate(sge, inbox.pd.load(Relaxed), access).map_err(
                    |denial| match denial {
                        Denial::Forbidden => Fault::BadRkey,
                        Denial::Unmapped => unmapped(),
                    },
                )?;
            local.exchange(*pid, at, op != Op::Read).map_err(|error| match error.raw_os_error() {
                Some(libc::ESRCH) => Fault::NoQp,
                _ if self.peer.is_gone() => Fault::NoQp,
                Some(libc::EFAULT) => unmapped(),
                _ => {
                    report!("cannot reach the memory of process {pid}: {error} (see --ptracer)");
                    Fault::Unreachable
                }
            })
        })
    }
}
