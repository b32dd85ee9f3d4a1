//! Long sends from a region of the caller's, whose key outlasts them.
#![allow(unsafe_code)]

use std::time::Duration;

use efa_device::sim::Verdict;
use efa_rdm::*;

use crate::rig::*;

const EOR: u8 = 7;
const FETCHED: u8 = 61;
const CONFIRM: u8 = 62;
const LONGREAD: u8 = 128;

/// A sender that shares the address vector, and so the address handle, of endpoint 0.
struct Sender {
    ep: RawEp,
    mr: Mr,
    bytes: Vec<u8>,
}

impl Sender {
    /// Has exchanged handshakes with endpoint 1, and then posted its bytes.
    fn send(adjust: impl FnOnce(&mut Settings)) -> (Self, Rig, Log) {
        let (mut rig, log) = crate::reads::open(adjust);
        let (av, mut bytes) = (rig.eps[0].av(), pattern(1, LONG));
        // SAFETY: the bytes outlast the region and the endpoint.
        let mr = unsafe {
            Mr::open(av.domain(), bytes.as_mut_ptr(), LONG, MemoryKind::Host, Access::SEND)
        };
        let mut it =
            Self { ep: RawEp::open(av, &EpAttr::default()).unwrap(), mr: mr.unwrap(), bytes };
        it.ep.send(&[], to(1), 0, Flags::empty()).unwrap();
        rig.recv(1, 1, Match::untagged(), 0);
        it.run(&mut rig);
        rig.completion(1, 0);
        log.take();
        // SAFETY: they are left alone until the send ends.
        let iov = unsafe { Iov::new(it.bytes.as_ptr(), LONG, it.mr.desc()) };
        it.ep.send(&[iov], to(1), 1, Flags::COMPLETION).unwrap();
        (it, rig, log)
    }

    fn run(&mut self, rig: &mut Rig) {
        for _ in 0..200 {
            self.ep.progress();
            rig.steps(1);
        }
    }
}

#[test]
fn a_read_is_confirmed_or_else_its_key_ends_with_the_send() {
    for (confirms, expected) in
        [(true, &[LONGREAD, FETCHED, CONFIRM][..]), (false, &[LONGREAD, EOR])]
    {
        let (mut sender, mut rig, log) = Sender::send(|settings| settings.confirm_reads = confirms);
        rig.recv(1, LONG, Match::untagged(), 1);
        sender.run(&mut rig);
        rig.expect(1, LONG, 1);
        assert!(sender.ep.poll().unwrap().error.is_none());
        assert_eq!(kinds(&mut rig, &log), expected);
    }
}

#[test]
fn a_failed_send_never_delivers_what_its_buffer_held_later() {
    for (confirms, sender_polls) in [(true, true), (true, false), (false, true), (false, false)] {
        let (mut sender, mut rig, _) = Sender::send(|settings| settings.confirm_reads = confirms);
        sender.run(&mut rig);
        rig.watch(|_| Verdict::Fail(Fault::UNRESPONSIVE));
        let failure = (0..100).find_map(|_| {
            rig.net.advance(Duration::from_millis(100));
            sender.ep.poll()
        });
        assert!(failure.unwrap().error.is_some());
        sender.bytes.fill(0xdd);
        rig.watch(|_| Verdict::Deliver);

        rig.recv(1, LONG, Match::untagged(), 1);
        if !sender_polls {
            rig.steps(200);
            assert!(rig.done[1].iter().all(|done| done.result.is_err()));
        }
        sender.run(&mut rig);
        assert!(rig.completion(1, 1).result.is_err());
        rig.finish();
    }
}
