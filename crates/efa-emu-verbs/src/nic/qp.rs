//! A queue pair.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::Relaxed;

use efa_os::ipc::{Listener, Shared};
use rustix::io::Errno;

use crate::memory::Span;
use crate::node::Node;
use crate::shared::{Cursor, Header, Inbox, Kind, Phase, Tables};
use crate::wire::Source;
use crate::work::{self, Completion, Fault, QpId, Receive, Slot};
use crate::{Result, cannot, limits, peer};
use efa_ibv::sys::*;

#[derive(Clone, Copy)]
pub struct QpAttr {
    pub node: Node,
    pub pd: u32,
    pub is_srd: bool,
    pub is_unsolicited: bool,
    pub send_cq: usize,
    pub recv_cq: usize,
    pub send_depth: u32,
    pub recv_depth: u32,
}

/// What `ibv_modify_qp` can set.
#[derive(Clone, Copy)]
pub struct Change {
    pub state: u32,
    pub qkey: u32,
    pub rnr_retry: u8,
}

pub struct Qp {
    pub id: QpId,
    pub attr: QpAttr,
    pub source: Source,
    pub current: Change,
    /// Requests and receives whose completions have not been polled.
    pub sends_held: u32,
    pub receives_held: u32,
    pub inbox: Shared<Inbox>,
    /// Initiators find the inbox by this descriptor. It is closed before the name is given up.
    _inbox_fd: OwnedFd,
    pub listener: Listener,
    cursor: Cursor,
    receives: VecDeque<Receive>,
}

impl Qp {
    pub fn construct(id: QpId, attr: QpAttr, world: &str) -> Result<Self> {
        let QpAttr { node, pd, is_srd, is_unsolicited, .. } = attr;
        let (qpn, listener) = claim(world, node)?;
        let (inbox, inbox_fd) = Shared::<Inbox>::construct(&peer::name(world, node, qpn))
            .map_err(|error| cannot("make shared memory", error))?;
        inbox.pd.store(pd, Relaxed);
        inbox.cq.store(attr.recv_cq as u32, Relaxed);
        inbox.is_srd.store(is_srd.into(), Relaxed);
        inbox.is_unsolicited.store(is_unsolicited.into(), Relaxed);
        inbox.depth_mask.store(attr.recv_depth.next_power_of_two() - 1, Relaxed);
        Ok(Self {
            id,
            attr,
            source: Source { node, qpn, qkey: 0, pd, is_srd, is_unsolicited, is_patient: true },
            current: Change { state: IBV_QPS_RESET, qkey: 0, rnr_retry: 7 },
            sends_held: 0,
            receives_held: 0,
            inbox,
            _inbox_fd: inbox_fd,
            listener,
            cursor: Cursor::default(),
            receives: VecDeque::new(),
        })
    }

    pub fn change(&mut self, to: Change, pid: u32) {
        self.current = to;
        (self.source.qkey, self.source.is_patient) = (to.qkey, to.rnr_retry == 7);
        self.inbox.qkey.store(to.qkey, Relaxed);
        let is_receiving = matches!(to.state, IBV_QPS_RTR | IBV_QPS_RTS);
        self.inbox.enter(if is_receiving { Phase::Receiving } else { Phase::Deaf }, pid);
    }

    pub fn post(&mut self, receive: Receive) -> Result<()> {
        if matches!(self.current.state, IBV_QPS_RESET | IBV_QPS_ERR) {
            return Err(Errno::INVAL);
        }
        if self.receives_held == self.attr.recv_depth {
            return Err(Errno::NOMEM);
        }
        self.receives_held += 1;
        self.receives.push_back(receive);
        self.inbox.post(work::total(&receive.sges));
        Ok(())
    }

    pub fn completion(&self, wr_id: u64, slot: Slot, fault: Option<Fault>) -> Completion {
        Completion { wr_id, qp: self.id, qpn: self.source.qpn, slot, fault, ..Default::default() }
    }

    /// Puts the packets that have arrived into their receives.
    pub fn collect(&mut self, tables: &Tables, pid: u32, mut complete: impl FnMut(Completion)) {
        let blank = self.completion(0, Slot::None, None);
        Inbox::drain(&self.inbox, &mut self.cursor, pid, |header, payload| {
            let receive = (header.kind != Kind::UNSOLICITED).then(|| self.receives.pop_front());
            let mut completion = arrival(blank, &header, self.attr.is_srd);
            if let Some(receive) = receive.flatten() {
                (completion.wr_id, completion.slot) = (receive.wr_id, Slot::Receive);
                if header.kind == Kind::SEND {
                    completion.fault = scatter(tables, &self.attr, &receive, payload).err();
                }
            }
            complete(completion);
        });
    }

    /// Leaves a completion for each packet that has arrived, and touches no buffer.
    pub fn abandon(&mut self, pid: u32, mut complete: impl FnMut(Completion)) {
        let orphan = self.completion(0, Slot::None, None);
        Inbox::drain(&self.inbox, &mut self.cursor, pid, |_, _| complete(orphan));
    }

    /// Takes back the posted receives. The queue pair must be deaf, and its packets collected.
    pub fn withdraw(&mut self) -> Vec<Completion> {
        self.inbox.withdraw();
        let receives = std::mem::take(&mut self.receives);
        let flushed = |r: &Receive| self.completion(r.wr_id, Slot::Receive, Some(Fault::Flushed));
        receives.iter().map(flushed).collect()
    }
}

/// Takes the lowest number that no process has on this adapter.
fn claim(world: &str, node: Node) -> Result<(u16, Listener)> {
    for qpn in 0..limits::QP {
        match Listener::construct(&peer::name(world, node, qpn)) {
            Ok(listener) => return Ok((qpn, listener)),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            Err(error) => return Err(cannot("claim a queue pair number", error)),
        }
    }
    Err(Errno::NOMEM)
}

fn arrival(blank: Completion, header: &Header, is_srd: bool) -> Completion {
    Completion {
        is_write: matches!(header.kind, Kind::WRITE | Kind::UNSOLICITED),
        fault: (header.kind == Kind::TOO_LONG).then_some(Fault::LocalLength),
        len: header.len + if is_srd { 0 } else { limits::UD_HEADER as u32 },
        imm: (header.has_imm != 0).then_some(header.imm),
        from: header.from,
        src_qp: header.src_qp,
        slid: header.slid,
        ..blank
    }
}

fn scatter(
    tables: &Tables,
    attr: &QpAttr,
    receive: &Receive,
    mut payload: Span,
) -> Result<(), Fault> {
    let mut header = if attr.is_srd { 0 } else { limits::UD_HEADER };
    for sge in receive.sges.iter().filter(|sge| sge.length > 0) {
        let buffer = tables.span(*sge, attr.pd, true)?;
        if header > 0 {
            buffer.write(&[0; limits::UD_HEADER][..header]);
        }
        payload = payload.skip(buffer.skip(header).fill(payload));
        header = header.saturating_sub(buffer.len());
    }
    Ok(())
}
