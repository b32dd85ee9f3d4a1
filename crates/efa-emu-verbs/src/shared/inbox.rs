//! Where packets wait between the initiator's doorbell and the target's poll.
//!
//! Initiators append to one of two logs. The owner reads behind them and soon turns them to the
//! other, so that only as many pages are touched as were ever waiting at once.

use std::cell::UnsafeCell;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use efa_os::ipc::{Shareable, Shared};

use super::lock::Lock;
use crate::limits;
use crate::memory::Span;
use crate::node::Node;

/// Room for 8192 packets of full size.
const LOG_LEN: usize = 72 << 20;
const TURN_AFTER: usize = 8 << 10;
/// Pages beyond this go back to the system after a burst.
const KEEP: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Deaf = 0,
    Receiving = 1,
    Closed = 2,
}

pub struct Kind;

impl Kind {
    pub const SEND: u8 = 0;
    /// A send that took a receive and did not fit it.
    pub const TOO_LONG: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const UNSOLICITED: u8 = 3;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Header {
    pub from: Node,
    pub len: u32,
    pub imm: u32,
    pub src_qp: u16,
    pub slid: u16,
    pub kind: u8,
    pub has_imm: u8,
}

impl Header {
    fn payload_len(&self) -> usize {
        if self.kind == Kind::SEND { (self.len as usize).min(limits::MTU) } else { 0 }
    }

    fn stride(&self) -> usize {
        (size_of::<Self>() + self.payload_len()).next_multiple_of(64)
    }
}

/// All that an append changes, in one word, so that it happens wholly or not at all.
#[derive(Clone, Copy)]
struct Tail {
    receives_taken: u32,
    log: usize,
    end: usize,
}

/// How far the owner has read.
#[derive(Default)]
pub struct Cursor {
    log: usize,
    at: usize,
}

/// What an initiator that holds the lock would find.
pub enum Room {
    /// A posted receive of this length.
    Receive(usize),
    NoReceive,
    /// The log is full until the owner polls.
    None,
}

#[repr(C, align(64))]
struct Line<T>(T);

#[repr(C, align(4096))]
struct Log(UnsafeCell<[u8; LOG_LEN]>);

#[repr(C)]
pub struct Inbox {
    /// The owner's descriptors for its [`Tables`](super::Tables), and for the completion channel.
    pub tables_fd: AtomicI32,
    pub channel_fd: AtomicI32,
    pub cq: AtomicU32,
    pub pd: AtomicU32,
    pub qkey: AtomicU32,
    pub is_srd: AtomicU32,
    pub is_unsolicited: AtomicU32,
    pub depth_mask: AtomicU32,
    phase: AtomicU32,
    lock: Line<Lock>,
    tail: Line<AtomicU64>,
    receives_posted: Line<AtomicU32>,
    receive_lens: [AtomicU32; limits::RQ_WR as usize],
    logs: [Log; 2],
}

// SAFETY: the logs are written under the lock, beyond the tail, and read only before it.
unsafe impl Sync for Inbox {}
// SAFETY: it consists of atomics and cells of bytes.
unsafe impl Shareable for Inbox {}

impl Inbox {
    pub fn is(&self, phase: Phase) -> bool {
        self.phase.load(Acquire) == phase as u32
    }

    /// No append is under way once this returns.
    pub fn enter(&self, phase: Phase, pid: u32) {
        self.lock.0.with(pid, || self.phase.store(phase as u32, Release));
    }

    pub fn locked<T>(&self, pid: u32, work: impl FnOnce() -> T) -> T {
        self.lock.0.with(pid, work)
    }

    pub fn post(&self, len: usize) {
        let posted = self.receives_posted.0.load(Relaxed);
        self.receive_len(posted).store(u32::try_from(len).unwrap_or(u32::MAX), Relaxed);
        self.receives_posted.0.store(posted.wrapping_add(1), Release);
    }

    /// Withdraws the receives that nothing has taken. The inbox must be deaf.
    pub fn withdraw(&self) {
        self.receives_posted.0.store(self.tail().receives_taken, Release);
    }

    pub fn room(&self) -> Room {
        let tail = self.tail();
        if tail.end + 2 * limits::MTU > LOG_LEN {
            Room::None
        } else if tail.receives_taken == self.receives_posted.0.load(Acquire) {
            Room::NoReceive
        } else {
            Room::Receive(self.receive_len(tail.receives_taken).load(Relaxed) as usize)
        }
    }

    /// Appends a packet whose payload `fill` writes. The caller holds the lock and has seen room.
    pub fn append(&self, header: Header, fill: impl FnOnce(Span)) {
        let mut tail = self.tail();
        let place = self.place(tail.log, tail.end);
        // SAFETY: `place` leaves room for any packet, and nobody reads beyond the tail.
        fill(unsafe {
            place.write(header);
            Span::new(place.add(1) as usize, header.payload_len())
        });
        tail.end += header.stride();
        let taken = u32::from(header.kind != Kind::UNSOLICITED);
        self.set_tail(Tail { receives_taken: tail.receives_taken.wrapping_add(taken), ..tail });
    }

    /// Shows the owner each packet that it has not seen.
    pub fn drain(
        inbox: &Shared<Self>,
        cursor: &mut Cursor,
        pid: u32,
        mut take: impl FnMut(Header, Span),
    ) {
        if cursor.at >= TURN_AFTER
            && let Some(end) = inbox.lock.0.try_with(pid, || inbox.turn())
        {
            inbox.read(cursor, end, &mut take);
            if end > KEEP {
                let log = offset_of!(Self, logs) + cursor.log * LOG_LEN;
                _ = inbox.discard(log + KEEP..log + LOG_LEN);
            }
            *cursor = Cursor { log: cursor.log ^ 1, at: 0 };
        }
        inbox.read(cursor, inbox.tail().end, &mut take);
    }

    /// Sends initiators to the other log, and says where this one ends.
    fn turn(&self) -> usize {
        let tail = self.tail();
        self.set_tail(Tail { log: tail.log ^ 1, end: 0, ..tail });
        tail.end
    }

    fn read(&self, cursor: &mut Cursor, end: usize, take: &mut impl FnMut(Header, Span)) {
        while cursor.at < end {
            let place = self.place(cursor.log, cursor.at);
            // SAFETY: `place` leaves room for any packet, and any bytes are a header.
            let (header, payload) = unsafe {
                let header = place.read();
                (header, Span::new(place.add(1) as usize, header.payload_len()))
            };
            take(header, payload);
            cursor.at += header.stride();
        }
    }

    fn place(&self, log: usize, at: usize) -> *mut Header {
        let at = at.min(LOG_LEN - 2 * limits::MTU) & !63;
        self.logs[log].0.get().wrapping_byte_add(at).cast()
    }

    fn receive_len(&self, number: u32) -> &AtomicU32 {
        &self.receive_lens[((number & self.depth_mask.load(Relaxed)) % limits::RQ_WR) as usize]
    }

    /// Sequentially consistent, as is arming: either the owner's next poll finds a packet, or its
    /// initiator finds the completion queue armed.
    fn tail(&self) -> Tail {
        let word = self.tail.0.load(SeqCst);
        let (log, end) = (word as usize & 1, word as u32 as usize & !1);
        Tail { receives_taken: (word >> 32) as u32, log, end }
    }

    fn set_tail(&self, Tail { receives_taken, log, end }: Tail) {
        self.tail.0.store(u64::from(receives_taken) << 32 | (end | log) as u64, SeqCst);
    }
}
