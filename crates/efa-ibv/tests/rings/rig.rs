//! Queue pairs on either data path, in one protection domain.

use std::sync::Arc;
use std::time::{Duration, Instant};

use efa_ibv::sys::*;
use efa_ibv::{
    Ah, CompChannel, Context, Cq, CqInit, Cqe, DataPath, Dest, Hint, Mr, Operation, Payload, Pd,
    Qp, QpInit, Region,
};

pub const DEADLINE: Duration = Duration::from_secs(30);
pub const MEMORY: usize = 1 << 18;
pub const BOTH_PATHS: [bool; 2] = [true, false];

pub struct Rig {
    pub context: Arc<Context>,
    pd: Arc<Pd>,
    ah: Arc<Ah>,
    mr: Mr,
    /// The address of `MEMORY` registered bytes, which are never freed.
    start: u64,
}

pub struct Node {
    pub qp: Qp,
    pub cq: Cq,
    /// How others reach it.
    pub dest: Dest,
}

/// An SRD queue pair that does not retry a send.
pub fn srd(depth: u32) -> QpInit {
    QpInit {
        is_srd: true,
        rdma_read: true,
        rdma_write: true,
        unsolicited_write_recv: true,
        tx_depth: depth,
        rx_depth: depth,
        inline_size: 32,
        qkey: 0x1234_5678,
        rnr_retry: Some(0),
        ..QpInit::default()
    }
}

impl Rig {
    pub fn new() -> Self {
        efa_ibv::load().unwrap();
        let context = Arc::new(Context::construct_all(|_| true).unwrap().remove(0).1.unwrap());
        let pd = Arc::new(Pd::construct(&context).unwrap());
        let ah = Arc::new(Ah::construct(&pd, 0, &context.gid(0).unwrap()).unwrap());
        let start = vec![0_u8; MEMORY].leak().as_mut_ptr().expose_provenance();
        let region = Region { range: start..start + MEMORY, dmabuf: None };
        let access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
        // SAFETY: the memory is leaked, and only the device uses it.
        let mr = unsafe { Mr::construct(&pd, region, access) }.unwrap();
        Self { context, pd, ah, mr, start: start as u64 }
    }

    /// Returns a queue with a channel, which is on the path asked for.
    pub fn cq(&self, is_direct: bool, depth: u32) -> Cq {
        let init = CqInit { depth, with_sgid: true, with_unsolicited: true, is_direct };
        let channel = CompChannel::construct(&self.context).unwrap();
        let cq = Cq::construct(&self.context, init, Some(channel)).unwrap();
        assert_eq!(cq.data_path() == DataPath::Direct, is_direct, "{}", cq.data_path());
        cq
    }

    pub fn qp(&self, cq: &Cq, init: &QpInit) -> (Qp, Dest) {
        let qp = Qp::construct(&self.pd, cq, cq, init).unwrap();
        let dest = Dest::new(self.ah.clone(), qp.number() as u16, init.qkey);
        (qp, dest)
    }

    pub fn node(&self, is_direct: bool, init: &QpInit) -> Node {
        let cq = self.cq(is_direct, init.tx_depth + init.rx_depth);
        let (qp, dest) = self.qp(&cq, init);
        Node { qp, cq, dest }
    }

    pub fn sge(&self, offset: u64, length: u32) -> ibv_sge {
        ibv_sge { addr: self.start + offset, length, lkey: self.mr.keys().0 }
    }

    /// Returns the rkey and the address of the second half of the memory.
    pub fn remote(&self) -> (u32, u64) {
        (self.mr.keys().1, self.start + MEMORY as u64 / 2)
    }

    pub fn write(&self, immediate: Option<u32>) -> Operation {
        let (key, addr) = self.remote();
        Operation::Write(key, addr, immediate, Hint::None)
    }
}

impl Node {
    /// Posts one request, and returns the status of its CQE, which must have its id.
    pub fn run(&mut self, id: u16, operation: Operation, payload: Payload, to: &Dest) -> u32 {
        // SAFETY: the tests' payloads are the rig's memory or padded arrays, and the queue is empty.
        unsafe { self.qp.send_add(id, operation, payload, to) };
        self.qp.send_flush().unwrap();
        let qpn = self.qp.number() as u16;
        next(&mut self.cq, |cqe| {
            assert_eq!((cqe.is_send(), cqe.id(), cqe.qpn()), (true, id, qpn));
            cqe.vendor_err()
        })
    }
}

/// Waits for a CQE.
pub fn next<T>(cq: &mut Cq, read: impl FnOnce(Cqe<'_>) -> T) -> T {
    let start = Instant::now();
    while cq.is_empty() {
        assert!(start.elapsed() < DEADLINE && !cq.is_overrun(), "no CQE comes");
        std::thread::yield_now();
    }
    let value = read(cq.next_poll().unwrap());
    cq.end_poll();
    value
}

/// Returns the bytes of the entry that was the `count`th to be written.
pub fn entry(ring: &efadv_wq_attr, count: u32) -> Vec<u8> {
    let (size, index) = (ring.entry_size as usize, (count % ring.num_entries) as usize);
    // SAFETY: the entry is in the ring, which the emulator maps as ordinary memory.
    unsafe { std::slice::from_raw_parts(ring.buffer.add(index * size), size) }.to_vec()
}

/// Returns what was last written to the doorbell.
pub fn doorbell(ring: &efadv_wq_attr) -> u32 {
    // SAFETY: the emulator maps a doorbell as ordinary memory.
    unsafe { ring.doorbell.read_volatile() }
}
