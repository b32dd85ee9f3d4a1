//! Reads, writes and atomics.
//!
//! Reads and writes have no order, so each has a window to itself. Each atomic adds a bit of its
//! own to its pair's counter, so any value of that shows which have happened, and how often.

use efa_rdm::{Access, AtomicOp, Buf, RmaIov, Window};

use super::stats::Count;
use super::{Run, UNTOUCHED, pattern};
use crate::model::{Kind, Op};

/// How many bytes of a window lie on each side of its operation's.
const MARGIN: usize = 8;
const BOTH: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

pub enum Target {
    Open(Window),
    /// With what it held then.
    Closed(Buf, Vec<u8>),
}

fn content(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; window.size()];
    window.read(0, &mut bytes).unwrap();
    bytes
}

/// What the window of an operation holds at first. A read's has its pattern, and a write's has none
/// of its bytes.
fn initial(index: usize, op: &Op) -> Vec<u8> {
    let mut bytes = pattern(index, op.len);
    if op.kind == Kind::Write {
        bytes.iter_mut().for_each(|byte| *byte = !*byte);
    }
    framed(&bytes)
}

fn framed(bytes: &[u8]) -> Vec<u8> {
    [&[UNTOUCHED; MARGIN], bytes, &[UNTOUCHED; MARGIN]].concat()
}

impl Run {
    fn window(&self, at: usize, bytes: &[u8], access: Access) -> Window {
        let domain = self.domain(at);
        self.with_registration_allowed(|| {
            Window::open(domain, Buf::copy_of(domain, bytes).unwrap(), access).unwrap()
        })
    }

    /// A window for `op`, and the ranges to name, which are now and then not allowed.
    fn aim(&mut self, op: &mut Op, needed: Access) -> (Window, Vec<RmaIov>) {
        let flaw = if op.len > 0 { self.rng.u8(..30) } else { u8::MAX };
        let access = if flaw == 0 { BOTH - needed } else { needed };
        let window = self.window(op.to, &initial(self.model.ops.len(), op), access);
        let mut whole = window.iov().slice(MARGIN..MARGIN + op.len).unwrap();
        match flaw {
            1 => whole.key ^= 1 << 24,
            2 => whole.addr += window.size() as u64,
            _ => {}
        }
        op.is_forbidden = flaw < 3;
        (window, self.cuts(op.len).into_iter().map(|cut| whole.slice(cut).unwrap()).collect())
    }

    fn keep_target(&mut self, is_started: bool, window: Window) {
        if is_started {
            self.targets.insert(self.model.ops.len() - 1, Target::Open(window));
        }
    }

    pub(super) fn write(&mut self, at: usize) {
        let mut op = Op { kind: Kind::Write, ..self.draft(at) };
        let (window, to) = self.aim(&mut op, Access::REMOTE_WRITE);
        let bytes = pattern(self.model.ops.len(), op.len);
        let is_started = if op.is_inject {
            self.start(op, |ep, msg, _| ep.inject_write(&bytes, to, msg))
        } else {
            let bufs = self.scatter(at, &bytes);
            self.start(op, |ep, msg, context| Ok(ep.write(bufs, to, msg, context)?))
        };
        self.keep_target(is_started, window);
    }

    pub(super) fn read(&mut self, at: usize) {
        let mut op = Op { kind: Kind::Read, data: None, is_inject: false, ..self.draft(at) };
        let (window, from) = self.aim(&mut op, Access::REMOTE_READ);
        let bufs = self.scatter(at, &vec![UNTOUCHED; op.len]);
        let is_started = self.start(op, |ep, msg, context| Ok(ep.read(bufs, from, msg, context)?));
        self.keep_target(is_started, window);
    }

    pub(super) fn atomic(&mut self, at: usize) {
        let mut op = Op { len: 8, is_inject: false, ..self.draft(at) };
        // Two places apart, so that one that happens twice is no other.
        let Some(bit) = 1_u64.checked_shl(2 * op.earlier.count_ones()) else { return };
        let (style, pair) = (self.rng.u8(..4), (op.from, op.to));
        let bit = if style == 3 { 0 } else { bit };
        (op.kind, op.is_forbidden) =
            (Kind::Atomic { bit, fetches: style > 0 }, self.rng.u8(..15) == 0);
        if !self.counters.contains_key(&pair) {
            self.counters.insert(pair, self.window(op.to, &[0; 8], BOTH));
        }
        let mut target = self.counters[&pair].iov();
        target.addr += 8 * u64::from(op.is_forbidden);
        let old = self.scatter(at, &[UNTOUCHED; 8]);
        let is_started = self.start(op, |ep, msg, context| match style {
            0 => ep.atomic(AtomicOp::Sum, &[bit], target, msg, context),
            1 => Ok(ep.fetch_atomic(AtomicOp::Sum, &[bit], old, target, msg, context)?),
            2 => Ok(ep.compare_atomic(
                AtomicOp::SwapMasked,
                (&[bit], &[bit]),
                old,
                target,
                msg,
                context,
            )?),
            _ => Ok(ep.fetch_atomic::<u64, _>(AtomicOp::Read, &[], old, target, msg, context)?),
        });
        self.model.way(op.from, op.to).bits |= if is_started { bit } else { 0 };
    }

    /// Closes a window, whose operation may be under way.
    pub(super) fn revoke_recent(&mut self) {
        let Some(&index) = self.targets.keys().nth_back(self.rng.usize(..3)) else { return };
        let before = self.net.violations().len();
        let target = match self.targets.remove(&index).expect("it was just found") {
            Target::Open(window) => {
                let buf = window.close();
                let bytes = buf.to_vec();
                Target::Closed(buf, bytes)
            }
            closed => closed,
        };
        self.excused_violations.push(before..self.net.violations().len());
        self.targets.insert(index, target);
        self.trace(format_args!("op {index}'s window closes"));
        self.stats.count(Count::ClosedWindows);
        self.model.ops[index].is_window_closed = true;
    }

    /// That of an operation's pair.
    pub(super) fn counter(&self, index: usize) -> u64 {
        let Op { from, to, .. } = self.model.ops[index];
        let value = |window| u64::from_ne_bytes(content(window).try_into().unwrap());
        self.counters.get(&(from, to)).map_or(0, value)
    }

    fn target_bytes(&self, index: usize) -> Vec<u8> {
        match &self.targets[&index] {
            Target::Open(window) => content(window),
            Target::Closed(buf, then) => {
                assert!(buf[..] == then[..], "the closed window of op {index} has changed");
                then.clone()
            }
        }
    }

    pub(super) fn has_taken_effect(&self, index: usize) -> bool {
        let op = &self.model.ops[index];
        match op.kind {
            Kind::Send => op.is_noticed,
            Kind::Write => self.target_bytes(index) == framed(&pattern(index, op.len)),
            Kind::Read => true,
            Kind::Atomic { bit, .. } => self.counter(index) & bit == bit,
        }
    }

    /// Even one that has failed leaves only its own bytes, in their places.
    pub(super) fn check_traces(&self, index: usize) {
        let op = &self.model.ops[index];
        let is_right = match op.kind {
            Kind::Send => true,
            Kind::Write if !op.is_forbidden => {
                let (old, new) = (initial(index, op), framed(&pattern(index, op.len)));
                let now = self.target_bytes(index);
                now == new || (0..now.len()).all(|at| now[at] == old[at] || now[at] == new[at])
            }
            Kind::Write | Kind::Read => self.target_bytes(index) == initial(index, op),
            Kind::Atomic { bit, .. } => {
                let counter = self.counter(index);
                counter & (bit << 1 | if op.is_forbidden { bit } else { 0 }) == 0
                    && op.old.is_none_or(|old| old == counter & op.earlier)
            }
        };
        assert!(is_right, "op {index} has left or seen wrong bytes: {op:?}");
    }
}
