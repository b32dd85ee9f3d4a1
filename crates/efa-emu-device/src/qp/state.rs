//! The states of a queue pair, and the changes that the driver allows.

use std::rc::Rc;

use rustix::io::Errno;

use super::Qp;
use crate::admin::QpValues;
use crate::network::Backlog;
use crate::{Result, ensure};

pub const RESET: u8 = 0;
pub const INIT: u8 = 1;
pub const RTR: u8 = 2;
pub const RTS: u8 = 3;
pub const ERR: u8 = 6;

pub const RNR_FOREVER: u8 = 7;

const STATE: u32 = 1;
const CUR_STATE: u32 = 1 << 1;
const EN_SQD_ASYNC_NOTIFY: u32 = 1 << 2;
const PKEY_INDEX: u32 = 1 << 4;
const PORT: u32 = 1 << 5;
const QKEY: u32 = 1 << 6;
const RNR_RETRY: u32 = 1 << 11;
const SQ_PSN: u32 = 1 << 16;

impl Qp {
    /// Sets the `new` values that `mask` names.
    pub fn modify(&mut self, mask: u32, new: QpValues) -> Result<()> {
        let (has, place) = (|flag| mask & flag != 0, PKEY_INDEX | PORT | QKEY);
        // A queue key with the top bit set needs CAP_NET_RAW.
        ensure(!has(QKEY) || new.qkey >> 31 == 0, Errno::PERM)?;
        let known = STATE | CUR_STATE | EN_SQD_ASYNC_NOTIFY | place | RNR_RETRY | SQ_PSN;
        ensure(!has(!known), Errno::OPNOTSUPP)?;
        let to = if has(STATE) { new.state } else { self.values.state };
        let rnr_retry = if self.attr.is_srd { RNR_RETRY } else { 0 };
        let (required, optional) = match (self.values.state, to) {
            (RESET, INIT) => (place, 0),
            (_, RESET) | (INIT.., ERR) => (0, 0),
            (INIT, INIT) => (0, place),
            (INIT, RTR) => (0, PKEY_INDEX | QKEY),
            (RTR, RTS) => (SQ_PSN, CUR_STATE | QKEY | rnr_retry),
            (RTS, RTS) => (0, CUR_STATE | QKEY),
            _ => return Err(Errno::INVAL),
        };
        ensure(mask & !(STATE | optional) == required, Errno::INVAL)?;
        ensure(!has(PORT) || new.port == 1, Errno::INVAL)?;
        ensure(!has(RNR_RETRY) || new.rnr_retry <= RNR_FOREVER, Errno::INVAL)?;
        ensure(!has(PKEY_INDEX) || new.pkey_index == 0, Errno::OPNOTSUPP)?;
        let old = self.values;
        self.values.qkey = if has(QKEY) { new.qkey } else { old.qkey };
        self.values.sq_psn = if has(SQ_PSN) { new.sq_psn } else { old.sq_psn };
        self.values.rnr_retry = if has(RNR_RETRY) { new.rnr_retry } else { old.rnr_retry };
        self.enter(to);
        // The error state has flushed the queues when the command returns.
        self.fetch();
        Ok(())
    }

    pub fn retries_forever(&self) -> bool {
        self.attr.is_srd && self.values.rnr_retry == RNR_FOREVER
    }

    pub(super) fn enter(&mut self, state: u8) {
        self.values.state = state;
        let connection = self.connection.take().unwrap_or_else(|| Rc::new(()));
        self.connection = [RTR, RTS].contains(&state).then_some(connection);
        if state == RESET {
            self.backlog = Backlog::default();
            self.sq.reset();
            self.rq.reset();
        }
    }
}
