//! Reads and writes that are allowed, on each generation of adapter and on shared memory.

use efa_device::sim::Verdict;
use efa_rdm::*;

use crate::rig::*;

/// Whether the adapters read, and whether they write.
pub const GENERATIONS: [(bool, bool); 3] = [(false, false), (true, false), (true, true)];
pub const SHORT: usize = 50;

/// Two endpoints that have exchanged handshakes.
pub fn open((rdma_read, rdma_write): (bool, bool)) -> Rig {
    let mut settings = settings();
    settings.min_read_write_size = LONG;
    let mut rig =
        Rig::open_with(2, 2, sim_attr().rdma_read(rdma_read).rdma_write(rdma_write), &settings);
    rig.transfer(0, 1, EAGER, to(1));
    rig.finish();
    rig
}

#[test]
fn each_generation_uses_its_subprotocols() {
    let [none, read, write] = GENERATIONS;
    let (plain, delivered) = (to(1), to(1).delivery_complete());
    let writes: [(_, _, _, &[u8]); 9] = [
        (none, SHORT, plain, &[70]),
        (none, SHORT, delivered, &[139, 10]),
        (none, LONG, plain, &[71, 3, 4]),
        (none, LONG, delivered, &[140, 3, 4, 10]),
        (read, LONG - 1, plain, &[71, 3, 4]),
        (read, LONG, delivered, &[130, 7]),
        (write, SHORT, delivered, &[]),
        (write, LONG, plain, &[]),
        (write, 0, plain, &[]),
    ];
    for (generation, len, msg, expected) in writes {
        let mut rig = open(generation);
        let (window, log) = (rig.window(1, &vec![0; len], BOTH), rig.watch(|_| Verdict::Deliver));
        let buf = rig.buf(0, &pattern(1, len));
        rig.eps[0].write(buf, window.iov(), msg, 1).unwrap();
        assert_eq!(rig.completion(0, 1).flags, Flags::RMA | Flags::WRITE);
        assert!(msg == plain || content(&window) == pattern(1, len), "it completed early");
        assert_eq!(kinds(&mut rig, &log), expected);
        assert!(content(&window) == pattern(1, len));
    }
    let reads: [(_, _, &[u8]); 5] = [
        (none, 0, &[72, 5]),
        (none, PACKET_SIZE - 24, &[72, 5]),
        (none, PACKET_SIZE - 23, &[73, 5, 4]),
        (none, LONG, &[73, 5, 4, 3]),
        (read, LONG, &[]),
    ];
    for (generation, len, expected) in reads {
        let mut rig = open(generation);
        let (window, log) =
            (rig.window(1, &pattern(1, len), BOTH), rig.watch(|_| Verdict::Deliver));
        let buf = rig.buf(0, &vec![0; len]);
        rig.eps[0].read(buf, window.iov(), to(1), 1).unwrap();
        rig.expect(0, len, 1);
        assert_eq!(kinds(&mut rig, &log), expected);
    }
}

#[test]
fn rdma_waits_for_a_handshake_unless_peers_are_homogeneous() {
    for (homogeneous_peers, expected) in [(false, &[70, 9][..]), (true, &[])] {
        let attr = EpAttr::default().homogeneous_peers(homogeneous_peers);
        let sim = sim_attr().rdma_read(true).rdma_write(true);
        let mut rig = Rig::open_as(2, 2, sim, &settings(), &attr);
        let (window, log) = (rig.window(1, &[0; LONG], BOTH), rig.watch(|_| Verdict::Deliver));
        let buf = rig.buf(0, &pattern(1, LONG));
        rig.eps[0].write(buf, window.iov(), to(1), 1).unwrap();
        (0..100).for_each(|_| rig.poll(0));
        assert_eq!(rig.done[0].len(), usize::from(homogeneous_peers), "the target has not polled");
        rig.expect(0, LONG, 1);
        assert_eq!(kinds(&mut rig, &log), expected);
        assert!(content(&window) == pattern(1, LONG));
    }
}

#[test]
fn an_injected_write_needs_no_polling_target_where_the_adapters_write() {
    let mut rig = open(GENERATIONS[2]);
    let window = rig.window(1, &[0; 4], BOTH);
    rig.eps[0].inject_write(b"ping", window.iov(), to(1)).unwrap();
    (0..10).for_each(|_| rig.poll(0));
    assert_eq!(content(&window), b"ping");
    rig.finish();
}

#[test]
fn data_too_wide_for_an_immediate_arrives_whole() {
    let mut rig = open(GENERATIONS[2]);
    let window = rig.window(1, &[0; 4], BOTH);
    rig.eps[0].inject_write(b"ping", window.iov(), to(1).data(u64::MAX - 1)).unwrap();
    assert_eq!(rig.completion(1, 0).data, Some(u64::MAX - 1));
}

#[test]
fn a_long_write_with_data_and_two_ranges_is_fetched() {
    let mut rig = open(GENERATIONS[2]);
    let (window, log) = (rig.window(1, &[0; LONG], BOTH), rig.watch(|_| Verdict::Deliver));
    let halves = [0..9, 9..LONG].map(|range| window.iov().slice(range).unwrap());
    let buf = rig.buf(0, &pattern(1, LONG));
    rig.eps[0].write(buf, halves, to(1).data(5), 1).unwrap();
    assert_eq!(rig.completion(1, 0).data, Some(5));
    assert!(content(&window) == pattern(1, LONG));
    rig.completion(0, 1).result.unwrap();
    assert_eq!(kinds(&mut rig, &log), [130, 7]);
}

#[test]
fn bad_arguments_are_refused_with_their_cause() {
    let mut rig = open(GENERATIONS[0]);
    let iov = rig.window(1, &[0; 8], BOTH).iov();
    let mut says = |bytes: &[u8], to: &[RmaIov], cause: &str| {
        let error = rig.eps[0].inject_write(bytes, to, Msg::to(FiAddr(1))).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    };
    says(&[0; 7], &[iov], "7 bytes, and the remote ones 8");
    says(&[], &[], "one to four");
    says(&[0; 40], &[iov; 5], "one to four");
    says(&[0; 97], &[RmaIov { len: 97, ..iov }], "more than the 96");
    rig.finish();
}
