//! RDMA touches just what its keys allow. Without the capability, every request is `UNSUPPORTED`.

use std::sync::Arc;

use super::buffer::Buffer;
use super::node::{Job, Node};
use super::rig::{Rig, pattern, quiesce, repeat, shallow};
use efa_device::{Access, Caps, Device, Fault, Remote, Sge};

const LEN: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Read,
    Write,
}

impl Op {
    const ALL: [Self; 2] = [Self::Read, Self::Write];

    fn is_offered(self, caps: &Caps) -> bool {
        if self == Self::Read { caps.rdma_read } else { caps.rdma_write }
    }

    /// What the target's memory needs. Hardware refuses to register for what it cannot do.
    fn access(self, caps: &Caps) -> Access {
        let access = if self == Self::Read { Access::REMOTE_READ } else { Access::REMOTE_WRITE };
        Access::LOCAL_WRITE | if self.is_offered(caps) { access } else { Access::empty() }
    }
}

/// An initiator and a target, each with a route 0 to the other and a buffer fit for `op`.
struct Fixture {
    op: Op,
    initiator: Node,
    target: Node,
    local: Arc<Buffer>,
    remote: Arc<Buffer>,
    devices: [Arc<dyn Device>; 2],
}

impl Fixture {
    fn new(rig: &Rig, op: Op, len: usize) -> Self {
        let devices = [rig.device(), rig.device()];
        let [mut initiator, mut target] =
            devices.each_ref().map(|d| Node::construct(&**d, &shallow()));
        initiator.connect(&target.addr());
        target.connect(&initiator.addr());
        let local = initiator.buffer(&*devices[0], &pattern(1, len), Access::LOCAL_WRITE);
        let remote = target.buffer(&*devices[1], &pattern(2, len), op.access(&target.caps));
        Self { op, initiator, target, local, remote, devices }
    }

    /// Runs one request, which must end in `expected` if the device offers it at all.
    #[track_caller]
    fn expect(&mut self, local: Sge, remote: Remote, expected: Result<(), Fault>) {
        let job = match self.op {
            Op::Read => Job::Read(local, remote),
            Op::Write => Job::Write(local, remote, None),
        };
        let token = self.initiator.submit(0, job);
        quiesce(&mut [&mut self.initiator, &mut self.target]);
        let expected = if self.is_offered() { expected } else { Err(Fault::UNSUPPORTED) };
        assert_eq!(self.initiator.results[&token], expected, "{:?}", self.op);
    }

    fn is_offered(&self) -> bool {
        self.op.is_offered(&self.initiator.caps)
    }

    #[track_caller]
    fn assert_untouched(&self) {
        let (local, remote) = (self.local.content(), self.remote.content());
        assert!(local == pattern(1, local.len()) && remote == pattern(2, remote.len()));
    }

    /// Moves `len` bytes between two offsets, and checks every byte of both buffers.
    #[track_caller]
    fn transfer(&mut self, here: usize, there: usize, len: usize) {
        let (mut local, mut remote) = (self.local.content(), self.remote.content());
        self.expect(self.local.sge(here..here + len), self.remote.remote(there as isize), Ok(()));
        match self.op {
            _ if !self.is_offered() => {}
            Op::Read => local[here..][..len].copy_from_slice(&remote[there..][..len]),
            Op::Write => remote[there..][..len].copy_from_slice(&local[here..][..len]),
        }
        assert!(self.local.content() == local && self.remote.content() == remote, "{:?}", self.op);
    }
}

/// From no bytes to many packets' worth, unaligned, and up to the last registered byte.
pub fn reads_and_writes_move_exactly_their_range(rig: &Rig) {
    let most = rig.device().attr().caps.max_rdma_size.clamp(LEN, 100_000);
    for op in Op::ALL {
        let mut fixture = Fixture::new(rig, op, most + 7);
        for (here, there, len) in [(0, 0, 0), (0, 0, 1), (5, 3, LEN), (7, 0, most), (0, 7, most)] {
            fixture.transfer(here, there, len);
        }
    }
}

/// Each write with an immediate is reported once, with its sender and length, and after its bytes.
pub fn an_immediate_follows_its_data(rig: &Rig) {
    const WRITES: usize = 100;
    const PIECE: usize = LEN / WRITES;
    const MARK: u32 = 0x8102_0300;
    let Fixture { mut initiator, mut target, local, remote, .. } =
        Fixture::new(rig, Op::Write, LEN);
    let (source, piece) = (local.content(), |i: usize| i * PIECE..(i + 1) * PIECE);
    for i in 0..WRITES {
        let to = remote.remote(piece(i).start as isize);
        initiator.submit(0, Job::Write(local.sge(piece(i)), to, Some(MARK + i as u32)));
    }
    let expected = if initiator.caps.rdma_write { WRITES } else { 0 };
    let mut seen = Vec::new();
    repeat(|| {
        initiator.progress();
        target.progress();
        for &(from, len, immediate) in &target.log.writes[seen.len()..] {
            let i = (immediate - MARK) as usize;
            assert_eq!((from, len), (initiator.as_sender(), PIECE));
            assert_eq!(remote.content()[piece(i)], source[piece(i)]);
            seen.push(i);
        }
        seen.len() >= expected
    });
    quiesce(&mut [&mut initiator, &mut target]);
    seen.sort_unstable();
    assert!(seen.into_iter().eq(0..expected) && target.log.arrivals() == expected);
}

/// A wrong key, a range out of bounds, a missing access and a revoked key all touch nothing.
pub fn bad_remote_ranges_fail(rig: &Rig) {
    for op in Op::ALL {
        let mut fixture = Fixture::new(rig, op, LEN);
        let other = if op == Op::Read { Op::Write } else { Op::Read };
        let (device, caps) = (&*fixture.devices[1], fixture.target.caps);
        let forbidden = fixture.target.buffer(device, &[7; LEN], other.access(&caps));
        let revoked = fixture.target.buffer(device, &[7; LEN], op.access(&caps));
        revoked.revoke();
        let good = fixture.remote.remote(0);
        for remote in [
            Remote { key: good.key ^ 0x00ab_cd00, ..good },
            Remote { addr: u64::MAX - 1, ..good },
            fixture.remote.remote(-1),
            fixture.remote.remote(1),
            forbidden.remote(0),
            revoked.remote(0),
        ] {
            fixture.expect(fixture.local.sge(0..LEN), remote, Err(Fault::BAD_REMOTE_KEY));
        }
        fixture.assert_untouched();
        assert!(forbidden.content() == [7; LEN] && revoked.content() == [7; LEN]);
        fixture.transfer(0, 0, LEN);
    }
}

/// Bad local keys and ranges touch nothing either. Only a read needs a local access.
pub fn bad_local_ranges_fail(rig: &Rig) {
    for op in Op::ALL {
        let mut fixture = Fixture::new(rig, op, LEN);
        let (device, remote) = (&*fixture.devices[0], fixture.remote.remote(0));
        let read_only = fixture.initiator.buffer(device, &[7; LEN], Access::empty());
        let revoked = fixture.initiator.buffer(device, &[7; LEN], Access::LOCAL_WRITE);
        revoked.revoke();
        for local in [fixture.local.sge(1..LEN + 1), revoked.sge(0..LEN)] {
            fixture.expect(local, remote, Err(Fault::BAD_LOCAL_KEY));
        }
        fixture.assert_untouched();
        let expected = if op == Op::Read { Err(Fault::BAD_LOCAL_KEY) } else { Ok(()) };
        fixture.expect(read_only.sge(0..LEN), remote, expected);
        assert!(read_only.content() == [7; LEN] && revoked.content() == [7; LEN]);
    }
}

/// RDMA works only while the target holds a route to the initiator's adapter.
pub fn the_target_needs_a_route(rig: &Rig) {
    for op in Op::ALL {
        let mut fixture = Fixture::new(rig, op, LEN);
        fixture.target.disconnect(0);
        fixture.expect(
            fixture.local.sge(0..LEN),
            fixture.remote.remote(0),
            Err(Fault::UNKNOWN_TO_PEER),
        );
        fixture.assert_untouched();
        fixture.target.connect(&fixture.initiator.addr());
        fixture.transfer(0, 0, LEN);
    }
}

/// Keys belong to the device, so they work on queue pairs opened after them.
pub fn keys_work_on_every_queue_pair(rig: &Rig) {
    for op in Op::ALL {
        let mut fixture = Fixture::new(rig, op, LEN);
        [fixture.initiator, fixture.target] =
            fixture.devices.each_ref().map(|device| Node::construct(&**device, &shallow()));
        fixture.initiator.connect(&fixture.target.addr());
        fixture.target.connect(&fixture.initiator.addr());
        fixture.transfer(0, 0, LEN);
    }
}

/// One byte past `max_rdma_size` fails. Where that is too much memory to try, a megabyte works.
pub fn an_overlong_request_is_refused(rig: &Rig) {
    let most = rig.device().attr().caps.max_rdma_size;
    let len = most.saturating_add(1).min(1 << 20);
    for op in Op::ALL {
        let mut fixture = Fixture::new(rig, op, len);
        let expected = if len > most { Err(Fault::TOO_LONG) } else { Ok(()) };
        fixture.expect(fixture.local.sge(0..len), fixture.remote.remote(0), expected);
    }
}

/// `write_copy` takes up to a packet's length, with or without an immediate, where the rkey allows.
pub fn a_copy_is_written_without_a_key(rig: &Rig) {
    let most = rig.device().attr().caps.packet_size;
    let Fixture { mut initiator, mut target, remote, .. } = Fixture::new(rig, Op::Write, most + 1);
    let (mut content, mut writes) = (remote.content(), Vec::new());
    for (at, len, immediate, expected) in [
        (0, 0, Some(1), Ok(())),
        (1, most, None, Ok(())),
        (3, 8, Some(0), Ok(())),
        (0, most + 1, None, Err(Fault::TOO_LONG)),
        (2, most, None, Err(Fault::BAD_REMOTE_KEY)),
    ] {
        let bytes = pattern(at + 3, len);
        let job = Job::WriteCopy(bytes.clone(), remote.remote(at as isize), immediate);
        let token = initiator.submit(0, job);
        quiesce(&mut [&mut initiator, &mut target]);
        let expected = if initiator.caps.rdma_write { expected } else { Err(Fault::UNSUPPORTED) };
        assert_eq!(initiator.results[&token], expected);
        if expected.is_ok() {
            content[at..][..len].copy_from_slice(&bytes);
            writes.extend(immediate.map(|immediate| (initiator.as_sender(), len, immediate)));
        }
        assert!(remote.content() == content && target.log.writes == writes);
    }
}

/// An address handle allows RDMA as a route does, even for a queue pair that is opened later.
pub fn an_address_handle_serves_as_a_route(rig: &Rig) {
    for op in Op::ALL {
        let mut fixture = Fixture::new(rig, op, LEN);
        let _handle = fixture.devices[1].addr_handle(&fixture.initiator.addr()).expect("a handle");
        fixture.target = Node::construct(&*fixture.devices[1], &shallow());
        fixture.initiator = Node::construct(&*fixture.devices[0], &shallow());
        fixture.initiator.connect(&fixture.target.addr());
        fixture.transfer(0, 0, LEN);
    }
}
