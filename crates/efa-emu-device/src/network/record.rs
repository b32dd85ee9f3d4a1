//! What `--stats` and `--capture` keep of a request.

use std::time::SystemTime;

use efa_device::Addr;
use efa_emu::capture::{Op, Record, SNAP_LEN};

use super::transfer::{Local, Source};
use crate::Node;
use crate::cqe::Status;
use crate::wqe::{OP_READ, OP_WRITE, Wqe};

pub fn record(source: &Source, to: Node, wqe: &Wqe, local: Option<&Local>, status: Option<Status>) {
    // libefa takes the immediate as big-endian, and a capture has it as the program passed it.
    let imm = wqe.imm().map(u32::to_be);
    let op = match wqe.op_type() {
        OP_READ => Op::Read,
        OP_WRITE => Op::Write { imm },
        _ => Op::Send { imm },
    };
    let stats = &mut *source.client.stats.borrow_mut();
    stats.bytes += if status.is_none() { wqe.len() } else { 0 };
    stats.inline += u64::from(wqe.is_inline());
    stats.high_pps += u64::from(wqe.is_high_pps());
    *match (status, op) {
        (Some(Status::RNR), _) => &mut stats.rnr,
        (Some(_), _) => &mut stats.errors,
        (None, Op::Send { .. }) => &mut stats.sends,
        (None, Op::Read) => &mut stats.reads,
        (None, Op::Write { .. }) => &mut stats.writes,
    } += 1;
    source.client.capture(|| {
        let (_, qpn, qkey) = wqe.dest();
        let addr = |node: Node, qpn, connid| Addr { gid: node.gid(), qpn, connid, host: 0 };
        let mut bytes = vec![0; wqe.len().min(SNAP_LEN as u64) as usize];
        let local = local.filter(|_| status.is_none() || op != Op::Read);
        if local.is_none_or(|local| local.read(0, &mut bytes).is_err()) {
            bytes.clear();
        }
        Record {
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            from: addr(source.node, source.qpn, source.qkey),
            to: addr(to, qpn, qkey),
            op,
            len: wqe.len() as usize,
            status: status.map_or(0, |status| status.0.into()),
            bytes,
        }
    });
}
