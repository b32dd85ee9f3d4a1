//! Endpoints that post the caller's receives. They need an adapter, so only
//! `cargo xtask fabtest direct` runs these.

use std::thread;
use std::time::Duration;

use efa_core::device::{CqAttr, DirectQueues};
use efa_core::*;

use crate::rig::*;

fn zero_copy_pair(attr: &DirectAttr) -> (Node, Node) {
    let (a, b) = pair(&own_domains(), attr);
    assert!(a.is_zero_copy());
    (a, b)
}

/// A buffer of another domain, which has no descriptor in that of the endpoint.
fn unregistered(len: usize) -> Buf {
    Buf::new(&domains()[0][0], len).unwrap()
}

fn send(a: &mut Node, bytes: &[u8]) -> Result<(), Error> {
    a.post(|a| Ok(a.ep.send(a.buf(bytes), a.to_peer(), 0)?));
    a.next(None).result
}

#[test]
#[ignore = "needs an adapter"]
fn a_message_that_is_too_long_fails_at_both_ends_unless_it_is_copied() {
    let (mut a, mut b) = zero_copy_pair(&DirectAttr::default());
    let cntr = Cntr::open();
    b.ep.bind_cntr(&cntr, Flags::RECV).unwrap();
    b.ep.recv(b.buf(&[0; 4]), 1).unwrap();
    let error = send(&mut a, b"too long").unwrap_err();
    assert!(matches!(error, Error::Peer(error) if error.fault == Fault::TOO_LONG_FOR_PEER));
    let got = b.next(None);
    assert!(matches!((got.context, got.result), (1, Err(Error::Truncated { overflow: 0 }))));
    b.ep.recv(unregistered(4), 2).unwrap();
    send(&mut a, b"too long").unwrap();
    assert!(matches!(b.next(None).result, Err(Error::Truncated { overflow: 4 })));
    b.ep.recv(b.buf(&[0; 4]), 3).unwrap();
    send(&mut a, b"fits").unwrap();
    assert_eq!(b.next(None).into_buf().unwrap()[..], *b"fits");
    assert_eq!((cntr.value(), cntr.errors()), (1, 2));
}

#[test]
#[ignore = "needs an adapter"]
fn a_sender_that_does_not_retry_for_ever_learns_that_no_receive_is_posted() {
    let (mut a, _b) = zero_copy_pair(&DirectAttr::default().rnr_retry(0));
    assert!(matches!(send(&mut a, b"x"), Err(Error::Peer(error)) if error.fault == Fault::RNR));
}

#[test]
#[ignore = "needs an adapter"]
fn a_receive_has_from_no_bytes_to_four_buffers() {
    let (mut a, mut b) = zero_copy_pair(&DirectAttr::default());
    for count in 0..=IOV_LIMIT {
        let bytes = pattern(count, 100 * count);
        b.ep.recv(Vec::from_iter((0..count).map(|_| b.buf(&[0; 100]))), 0).unwrap();
        send(&mut a, &bytes).unwrap();
        let got = b.next(None);
        assert_eq!(got.len, bytes.len());
        let Payload::Bufs(bufs) = got.payload else { panic!("{got:?}") };
        assert_eq!(Vec::from_iter(bufs.iter().flat_map(|buf| buf.to_vec())), bytes);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn only_a_buffer_that_the_adapter_cannot_write_is_cancelled_and_no_message_is_lost() {
    let (mut a, mut b) = zero_copy_pair(&DirectAttr::default());
    (1..=2).for_each(|context| b.ep.recv(unregistered(8), context).unwrap());
    for context in 1..=2 {
        assert!(b.ep.cancel(context));
        assert!(matches!(b.next(None).result, Err(Error::Canceled)));
    }
    // Each has left a receive WQE. One is filled before a receive is posted, and one after.
    send(&mut a, b"first").unwrap();
    assert!(b.ep.poll().is_none());
    for (context, bytes) in [(3, b"first"), (4, b"again"), (5, b"third")] {
        b.ep.recv(b.buf(&[0; 5]), context).unwrap();
        if context == 5 {
            b.ep.recv(unregistered(8), 6).unwrap();
            assert!(!b.ep.cancel(5) && !b.ep.cancel(6));
        }
        if context > 3 {
            send(&mut a, bytes).unwrap();
        }
        let got = b.next(None);
        assert_eq!((got.context, &got.into_buf().unwrap()[..]), (context, &bytes[..]));
    }
}

#[test]
#[ignore = "needs an adapter"]
fn receives_beyond_the_adapters_queue_wait_for_room_unless_a_size_was_set() {
    const COUNT: u64 = 200;
    let settings = Settings::from_env().unwrap().rx_size(64);
    let domain = Domain::open(&Fabric::open(settings).unwrap(), None).unwrap();
    let (mut a, mut b) = pair(&[domain.clone(), domain.clone()], &DirectAttr::default());
    (0..=COUNT).for_each(|context| b.ep.recv(b.buf(&[0; 8]), context).unwrap());
    assert!(b.ep.cancel(COUNT) && b.next(None).result.is_err());
    (0..COUNT).for_each(|number| a.post(|a| a.ep.inject(&number.to_le_bytes(), a.to_peer())));
    let number = |_| u64::from_le_bytes(b.next(None).into_buf().unwrap()[..].try_into().unwrap());
    let mut numbers = Vec::from_iter((0..COUNT).map(number));
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..COUNT));

    let mut c = Node::new(&domain, &DirectAttr::default().rx_size(3));
    let posted = [(); 4].map(|()| c.ep.recv(c.buf(&[0]), 0).map_err(Error::from));
    assert!(matches!(posted, [Ok(()), Ok(()), Ok(()), Err(Error::Again)]));
}

#[test]
#[ignore = "needs an adapter"]
fn two_endpoints_that_close_with_injects_to_each_other_do_not_wait_for_each_other() {
    let (mut a, mut b) = zero_copy_pair(&DirectAttr::default());
    for node in [&mut a, &mut b] {
        (0..20).for_each(|_| node.post(|node| node.ep.inject(b"x", node.to_peer())));
    }
    let (done, closed) = std::sync::mpsc::channel();
    for (ep, done) in [(a.ep, done.clone()), (b.ep, done)] {
        thread::spawn(move || done.send(ep.close()));
    }
    // The second may find that the first has gone.
    let results = [(); 2].map(|()| closed.recv_timeout(DEADLINE).unwrap());
    assert!(results.iter().any(Result::is_ok), "{results:?}");
}

/// A completion queue of the adapter, and an address vector for the endpoints that share it.
struct Shared {
    av: Av,
    attr: DirectAttr,
    queues: DirectQueues,
}

impl Shared {
    fn new(may_sleep: bool, change: impl FnOnce(&mut CqAttr)) -> Self {
        let (av, mut queues) = (Av::open(&own_domains()[0]), DirectQueues::default());
        let attr = DirectAttr::default().may_sleep(may_sleep);
        let mut cq_attr = attr.cq_attr(av.domain());
        change(&mut cq_attr);
        queues.tx_cq = Some(av.domain().device().cq_open(&cq_attr).unwrap());
        Self { av, attr, queues }
    }

    /// As `cq_open_ext` opens it.
    fn exported(entries: usize) -> Self {
        Self::new(false, |attr| (attr.depth, attr.is_exported) = (entries, true))
    }

    fn ep(&self) -> (RawDirectEp, FiAddr) {
        let ep = RawDirectEp::open_with(&self.av, &self.attr, &self.queues).unwrap();
        let addr = self.av.insert(ep.addr()).unwrap();
        (ep, addr)
    }

    /// Sends from another queue. Each message must find a receive on the adapter at once.
    fn deliver(&self, to: &RawDirectEp, count: usize) {
        let mut sender = Node::new(self.av.domain(), &DirectAttr::default().rnr_retry(0));
        sender.peer = sender.ep.av().insert(to.addr()).unwrap();
        (0..count).for_each(|_| send(&mut sender, b"").unwrap());
    }
}

fn sharing<const N: usize>(depth: usize, may_sleep: bool) -> [(RawDirectEp, FiAddr); N] {
    let shared = Shared::new(may_sleep, |attr| attr.depth = depth);
    [(); N].map(|()| shared.ep())
}

fn recv(ep: &mut RawDirectEp, context: usize) -> Result<(), Error> {
    ep.recv(&[], Match::untagged(), context, Flags::COMPLETION)
}

/// Sends until the endpoint refuses, and returns how many it took.
fn send_all(ep: &mut RawDirectEp, to: FiAddr) -> usize {
    let is_taken = |_: &usize| match ep.send(&[], Msg::to(to), 0, Flags::COMPLETION) {
        Err(Error::Again) => false,
        result => result.map(|()| true).unwrap(),
    };
    (0..).take_while(is_taken).count()
}

fn succeed(ep: &mut RawDirectEp, count: usize) {
    for entry in (0..count).map(|_| until(|| ep.poll())) {
        assert!(entry.error.is_none(), "{entry:?}");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn an_unread_cqe_of_an_exported_queue_completes_nothing_of_the_next_endpoint() {
    let shared = Shared::exported(64);
    // Another test may take the number in between.
    until(|| {
        let (mut closed, _) = shared.ep();
        recv(&mut closed, 1).unwrap();
        shared.deliver(&closed, 1);
        let qpn = closed.addr().qpn;
        drop(closed);
        let (mut next, _) = shared.ep();
        recv(&mut next, 2).unwrap();
        let early = next.poll();
        assert!(early.is_none(), "{early:?}");
        shared.deliver(&next, 1);
        assert_eq!(until(|| next.poll()).context, 2);
        (next.addr().qpn == qpn).then_some(())
    });
}

#[test]
#[ignore = "needs an adapter"]
fn requests_never_fill_an_exported_queue() {
    let shared = Shared::exported(64);
    let mut eps = [(); 16].map(|()| shared.ep());
    let receiver = &mut eps[0].0;
    (0..48).for_each(|context| recv(receiver, context).unwrap());
    shared.deliver(receiver, 48);

    let mut sink = Node::new(shared.av.domain(), &DirectAttr::default());
    (0..64).for_each(|context| sink.ep.recv(sink.buf(&[0]), context).unwrap());
    let sink_addr = shared.av.insert(sink.ep.addr()).unwrap();

    let sent = eps.each_mut().map(|(ep, _)| send_all(ep, sink_addr));
    assert_eq!(sent.iter().sum::<usize>(), 15);
    (0..15).for_each(|_| sink.next(None).result.unwrap());
    succeed(&mut eps[0].0, 48);
    eps.iter_mut().zip(sent).for_each(|((ep, _), count)| succeed(ep, count));
}

#[test]
#[ignore = "needs an adapter"]
fn a_receive_that_can_never_reach_the_adapter_is_refused_and_sends_go_on() {
    let shared = Shared::exported(8);
    let mut eps = [(); 6].map(|()| shared.ep());
    eps.iter_mut().for_each(|(ep, _)| recv(ep, 0).unwrap());
    let (mut late, _) = shared.ep();
    let error = recv(&mut late, 0).unwrap_err();
    assert!(error.to_string().contains("open a larger queue"), "{error}");
    assert_eq!(send_all(&mut late, eps[0].1), 1);
    succeed(&mut late, 1);
    succeed(&mut eps[0].0, 1);
    recv(&mut late, 0).unwrap();
}

#[test]
#[ignore = "needs an adapter"]
fn receives_get_the_entries_of_endpoints_that_make_no_more_calls() {
    let mut idle = Vec::new();
    let shared = Shared::new(false, |attr| attr.depth = 255);
    for _ in 0..5 {
        let (mut ep, _) = shared.ep();
        (0..150).for_each(|context| recv(&mut ep, context).unwrap());
        shared.deliver(&ep, 150);
        succeed(&mut ep, 150);
        idle.push(ep);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn an_idle_send_queue_gives_up_its_entries_at_its_next_poll() {
    let [(mut first, _), (mut second, _)] = sharing(255, false);
    let mut sink = Node::new(first.av().domain(), &DirectAttr::default());
    (0..200).for_each(|context| sink.ep.recv(sink.buf(&[0]), context).unwrap());
    let to = first.av().insert(sink.ep.addr()).unwrap();
    assert_eq!(send_all(&mut first, to), 64);
    succeed(&mut first, 64);
    let early = send_all(&mut second, to);
    assert!(first.poll().is_none());
    assert_eq!((early, early + send_all(&mut second, to)), (16, 64));
    succeed(&mut second, 64);
}

#[test]
#[ignore = "needs an adapter"]
fn endpoints_that_share_a_small_queue_never_overrun_it() {
    const COUNT: usize = 500;
    let mut eps = sharing::<3>(255, false);
    let (mut sent, mut contexts) = ([0; 3], [(); 3].map(|()| Vec::new()));
    for (index, (ep, _)) in eps.iter_mut().enumerate() {
        let post =
            |number| ep.recv(&[], Match::untagged(), index * COUNT + number, Flags::COMPLETION);
        (0..COUNT).try_for_each(post).unwrap();
    }
    until(|| {
        for ((ep, own), sent) in eps.iter_mut().zip(&mut sent) {
            while *sent < COUNT && ep.send(&[], Msg::to(*own), 0, Flags::INJECT).is_ok() {
                *sent += 1;
            }
        }
        // Lets all that the adapter holds complete before anything is read.
        thread::sleep(Duration::from_millis(20));
        for ((ep, _), contexts) in eps.iter_mut().zip(&mut contexts) {
            let context =
                |entry: CqEntry| entry.error.map_or(entry.context, |error| panic!("{error}"));
            contexts.extend(std::iter::from_fn(|| ep.poll()).map(context));
        }
        contexts.iter().all(|contexts| contexts.len() == COUNT).then_some(())
    });
    for (index, mut contexts) in contexts.into_iter().enumerate() {
        contexts.sort_unstable();
        assert!(contexts.into_iter().eq(index * COUNT..(index + 1) * COUNT));
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_thread_is_woken_although_another_endpoints_poll_takes_its_cqe() {
    const ROUNDS: usize = 50;
    let [(mut sleeper, to), (poller, _)] = sharing(1000, true);
    (0..ROUNDS)
        .for_each(|round| sleeper.recv(&[], Match::untagged(), round, Flags::COMPLETION).unwrap());
    let [mut sleeping, mut polling] =
        [(); 2].map(|()| Cq::open_with(&Waiter::construct().unwrap()));
    sleeping.bind(sleeper, Side::Both);
    let binding = polling.bind(poller, Side::Both);
    let (woken, wake_ups) = std::sync::mpsc::channel();
    thread::spawn(move || (0..ROUNDS).try_for_each(|_| woken.send(sleeping.wait(2 * DEADLINE))));
    for round in 0..ROUNDS {
        thread::sleep(Duration::from_millis(2));
        polling.endpoint(binding).unwrap().send(&[], Msg::to(to), 0, Flags::INJECT).unwrap();
        // Arming consumes the queue's events too.
        let entry = until(|| (polling.prepare_to_sleep(), wake_ups.try_recv().ok()).1);
        assert_eq!(entry.unwrap().context, round);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn an_overrun_by_unsolicited_writes_fails_the_endpoint() {
    let [(mut target, _)] = sharing(63, false);
    let domain = target.av().domain().clone();
    let mut a = Node::new(&domain, &DirectAttr::default());
    a.peer = a.ep.av().insert(target.addr()).unwrap();
    let window = Window::open(&domain, a.buf(&[0; 8]), Access::REMOTE_WRITE).unwrap();
    target.recv(&[], Match::untagged(), 7, Flags::COMPLETION).unwrap();
    for data in 0..100 {
        a.post(|a| Ok(a.ep.write(a.buf(&[1; 8]), window.iov(), a.to_peer().data(data), 0)?));
        a.next(None).result.unwrap();
    }
    let failed = [(); 2].map(|()| until(|| target.poll().filter(|entry| entry.error.is_some())));
    assert_eq!(failed.each_ref().map(|entry| entry.context), [0, 7]);
    assert!(failed[0].error.as_ref().unwrap().to_string().contains("overran"));
    assert!(target.recv(&[], Match::untagged(), 8, Flags::COMPLETION).is_err());
}
