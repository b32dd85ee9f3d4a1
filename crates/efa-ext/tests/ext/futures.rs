use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use efa_ext::*;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};

use crate::rig::*;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn on_each_device(attr: &EpAttr, test: impl AsyncFn(AsyncEp, AsyncEp)) {
    for backend in [Backend::Shm, Backend::Udp] {
        runtime().block_on(async {
            let [a, b] = pair(|| real_domain(backend), attr).map(|ep| AsyncEp::open(ep).unwrap());
            timeout(DEADLINE, test(a, b)).await.expect("it hangs");
        });
    }
}

fn bytes(ep: &AsyncEp, bytes: &[u8]) -> Buf {
    ep.with(|ep| buf(ep, bytes))
}

#[track_caller]
fn start(future: Pin<&mut impl Future>) {
    assert!(future.poll(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[test]
fn more_operations_than_the_queues_hold_all_complete() {
    let attr = EpAttr::sleeping().tx_size(2).rx_size(2);
    on_each_device(&attr, async |a, b| {
        let mut tasks = tokio::task::JoinSet::new();
        for seed in 0..20 {
            let (a, b, sent) = (a.clone(), b.clone(), pattern(seed, 100_000));
            let (from, into) = (bytes(&a, &sent), bytes(&b, &vec![0; sent.len()]));
            tasks.spawn(async move { a.send(from, Msg::to(PEER).tag(seed)).await.result.unwrap() });
            tasks.spawn(async move {
                let done = b.recv(into, Match::any_tag()).await;
                assert!(pattern(done.tag, 100_000) == done.into_buf().unwrap()[..]);
            });
        }
        tasks.join_all().await;
        assert!(a.with(|ep| ep.stats().traffic.refused_calls) > 0);
    });
}

#[test]
fn a_target_that_awaits_nothing_serves_writes_and_reads() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let target = b.with(|ep| window(ep, 4));
        a.write(bytes(&a, b"abcd"), target.iov(), Msg::to(PEER).data(3)).await.result.unwrap();
        b.landed(3, 1).await.unwrap();
        let read = a.read(bytes(&a, b"...."), target.iov(), Msg::to(PEER)).await;
        assert_eq!(&read.into_buf().unwrap()[..], b"abcd");
        let refused = a.read(bytes(&a, b"."), target.iov(), Msg::to(PEER)).await;
        assert!(refused.result.is_err() && matches!(refused.payload, Payload::Buf(_)));
    });
}

#[test]
fn futures_that_are_dropped_at_any_moment_lose_nothing() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let target = b.with(|ep| window(ep, 1));
        for turns in 0..40 {
            let sent = pattern(turns, if turns % 2 == 0 { 8 } else { 200_000 });
            {
                let mut all = pin!(async {
                    tokio::join!(
                        b.recv(bytes(&b, &vec![0; sent.len()]), Match::tag(1)),
                        b.landed(5, 1),
                        a.send(bytes(&a, &sent), Msg::to(PEER).tag(1)),
                        a.write(bytes(&a, b"x"), target.iov(), Msg::to(PEER).data(5)),
                    )
                });
                start(all.as_mut());
                for _ in 0..turns / 2 {
                    tokio::task::yield_now().await;
                }
            }
            let done = b.recv(bytes(&b, &vec![0; sent.len()]), Match::tag(1)).await;
            assert!(done.into_buf().unwrap()[..] == sent, "after {turns} turns");
            b.landed(5, 1).await.unwrap();
            assert_eq!(b.with(|ep| (ep.landed(5), ep.usage().posted)), (0, 0));
        }
    });
}

#[test]
fn a_forgotten_future_leaks_and_no_more() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let mut forgotten = Box::pin(b.recv(bytes(&b, b"."), Match::untagged()));
        start(forgotten.as_mut());
        // So that a leak checker can still reach it.
        static FORGOTTEN: std::sync::Mutex<Vec<usize>> = std::sync::Mutex::new(Vec::new());
        FORGOTTEN.lock().unwrap().push(std::ptr::from_ref(&*forgotten).addr());
        std::mem::forget(forgotten);
        for message in [b"1", b"2"] {
            a.send(bytes(&a, message), Msg::to(PEER)).await.result.unwrap();
        }
        assert_eq!(&b.recv(bytes(&b, b"."), Match::untagged()).await.into_buf().unwrap()[..], b"2");
    });
}

#[test]
fn an_idle_endpoint_never_wakes_its_runtime() {
    for backend in [Backend::Shm, Backend::Udp] {
        let parks = Arc::new(AtomicUsize::new(0));
        let counter = parks.clone();
        let mut builder = Builder::new_current_thread();
        builder.enable_all().on_thread_park(move || _ = counter.fetch_add(1, Ordering::Relaxed));
        builder.build().unwrap().block_on(async {
            let eps = pair(|| real_domain(backend), &EpAttr::sleeping());
            let [a, b] = eps.map(|ep| AsyncEp::open(ep).unwrap());
            let mut waiting = pin!(b.recv(bytes(&b, b"."), Match::tag(1)));
            start(waiting.as_mut());
            a.send(bytes(&a, b"."), Msg::to(PEER)).await.result.unwrap();
            sleep(Duration::from_millis(100)).await;
            parks.store(0, Ordering::Relaxed);
            sleep(Duration::from_millis(200)).await;
            // A spinning task never lets the runtime park, and a task on a timer parks it often.
            assert!((1..10).contains(&parks.load(Ordering::Relaxed)), "{parks:?}");
            a.send(bytes(&a, b"."), Msg::to(PEER).tag(1)).await.result.unwrap();
            timeout(DEADLINE, waiting).await.unwrap().result.unwrap();
        });
    }
}

#[test]
fn the_task_ends_with_the_endpoint_and_futures_with_the_runtime() {
    let open = |attr| AsyncEp::open(Ep::open(&Av::open(&real_domain(Backend::Shm)), &attr)?);
    assert!(open(EpAttr::sleeping()).is_err(), "there is no runtime");
    let runtime = runtime();
    let ep = runtime.block_on(async {
        assert!(open(EpAttr::default()).unwrap_err().to_string().contains("EpAttr::sleeping"));
        let closed = open(EpAttr::sleeping()).unwrap();
        sleep(Duration::from_millis(1)).await;
        closed.close();
        let ended = async {
            while runtime.metrics().num_alive_tasks() > 0 {
                sleep(Duration::from_millis(1)).await;
            }
        };
        timeout(DEADLINE, ended).await.unwrap();
        open(EpAttr::sleeping()).unwrap()
    });
    let mut waiting = pin!(ep.landed(1, 1));
    start(waiting.as_mut());
    drop(runtime);
    let Poll::Ready(result) = waiting.poll(&mut Context::from_waker(Waker::noop())) else {
        panic!()
    };
    assert!(result.unwrap_err().to_string().contains("shut down"));
}

/// Sends each of `messages`, and returns once a receive has taken it.
async fn deliver(from: &AsyncEp, messages: &[&[u8]]) {
    for message in messages {
        from.send(bytes(from, message), Msg::to(PEER).delivery_complete()).await.result.unwrap();
    }
}

async fn receive(ep: &AsyncEp) -> u8 {
    ep.recv(bytes(ep, b"."), Match::untagged()).await.into_buf().unwrap()[0]
}

fn started(ep: &AsyncEp) -> Pin<Box<impl Future<Output = u8>>> {
    let mut future = Box::pin(receive(ep));
    start(future.as_mut());
    future
}

#[test]
fn the_messages_of_dropped_receives_keep_their_order() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let [first, second, unmatched] = [(); 3].map(|()| started(&b));
        deliver(&a, &[b"1", b"2"]).await;
        drop((second, first, unmatched));
        a.send(bytes(&a, b"3"), Msg::to(PEER)).await.result.unwrap();
        assert_eq!([receive(&b).await, receive(&b).await, receive(&b).await], *b"123");
    });
}

#[test]
fn the_message_of_a_dropped_receive_goes_to_one_that_already_waits() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let [dropped, second, third] = [(); 3].map(|()| started(&b));
        deliver(&a, &[b"1"]).await;
        drop(dropped);
        assert_eq!(second.await, b'1');
        deliver(&a, &[b"2"]).await;
        assert_eq!(third.await, b'2');
    });
}

#[test]
fn the_message_of_a_dropped_receive_goes_to_one_that_waits_for_room() {
    on_each_device(&EpAttr::sleeping().rx_size(1), async |a, b| {
        let dropped = started(&b);
        deliver(&a, &[b"1"]).await;
        let mut other = pin!(b.recv(bytes(&b, b"."), Match::tag(1)));
        start(other.as_mut());
        let waiting = started(&b);
        sleep(Duration::from_millis(5)).await;
        drop(dropped);
        assert_eq!(waiting.await, b'1');
    });
}

#[test]
fn an_operation_that_promises_more_completes_without_it() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let target = b.with(|ep| window(ep, 1));
        for _ in 0..3 {
            // So that both tasks are asleep.
            sleep(Duration::from_millis(20)).await;
            a.send(bytes(&a, b"1"), Msg::to(PEER).more()).await.result.unwrap();
            assert_eq!(receive(&b).await, b'1');
            sleep(Duration::from_millis(20)).await;
            a.read(bytes(&a, b"."), target.iov(), Msg::to(PEER).more()).await.result.unwrap();
        }
    });
}

#[test]
fn writes_that_landed_before_it_was_opened_are_counted() {
    runtime().block_on(async {
        let mut eps = pair(|| real_domain(Backend::Shm), &EpAttr::sleeping());
        let (source, target) = (buf(&eps[0], b"x"), window(&eps[1], 1));
        eps[0].write(source, target.iov(), Msg::to(PEER).data(3).delivery_complete(), 0).unwrap();
        // That drives the target, as warming it up would.
        next(&mut eps, 0).result.unwrap();
        let [_a, b] = eps.map(|ep| AsyncEp::open(ep).unwrap());
        timeout(DEADLINE, b.landed(3, 1)).await.expect("it hangs").unwrap();
        assert_eq!(b.with(|ep| ep.landed(3)), 0);
    });
}

#[test]
fn a_group_serves_futures_on_other_threads_while_some_are_dropped() {
    const PAGE: usize = 512;
    const LEN: usize = 40 * PAGE;
    let open = |backend| {
        let domains = [(); 3].map(|()| real_domain(backend));
        AsyncEp::open(Rails::open(&domains, &EpAttr::sleeping()).unwrap()).unwrap()
    };
    let work = async |a: AsyncEp<Rails>, b: AsyncEp<Rails>, id: u64| {
        let peer = a.insert(&b.with(Rails::addr)).unwrap();
        let target = b.with(|rails| rails.window(rails.buf(LEN).unwrap(), BOTH)).unwrap();
        let desc = RailDesc::from(&target);
        let reversed = || (&desc, Layout::pages(PAGE, (0..LEN / PAGE).rev().enumerate()));
        for round in 0..20 {
            let sent = pattern(id << 8 | round, LEN);
            let mut source = a.with(|rails| rails.buf(LEN)).unwrap();
            source.copy_from_slice(&sent);
            start(pin!(b.landed(id, 1)));
            start(pin!(async {
                a.write(source, reversed(), Msg::to(peer).data(id)).await;
                std::future::pending::<()>().await;
            }));
            b.landed(id, 1).await.unwrap();
            let read = a.read(a.with(|rails| rails.buf(LEN)).unwrap(), reversed(), Msg::to(peer));
            assert!(read.await.into_buf().unwrap()[..] == sent);
        }
    };
    for backend in [Backend::Shm, Backend::Udp] {
        runtime().block_on(async {
            let (a, b, mut threads) = (open(backend), open(backend), tokio::task::JoinSet::new());
            for id in 0..3 {
                let (a, b) = (a.clone(), b.clone());
                let work = async move { timeout(DEADLINE, work(a, b, id)).await };
                threads.spawn_blocking(|| runtime().block_on(work).expect("it hangs"));
            }
            threads.join_all().await;
        });
    }
}

#[test]
fn an_immediate_that_was_abandoned_can_be_used_again() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let (target, msg) = (b.with(|ep| window(ep, 1)), Msg::to(PEER).data(3).delivery_complete());
        a.write(bytes(&a, b"x"), target.iov(), msg).await.result.unwrap();
        assert_eq!(b.with(|ep| ep.landed(3)), 1);
        b.set_landed(3, 0).unwrap();
        assert!(timeout(Duration::from_millis(5), b.landed(3, 1)).await.is_err());
    });
}

#[test]
fn the_message_of_a_dropped_receive_goes_to_any_that_takes_it() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let recv = |len, wanted| Box::pin(b.recv(bytes(&b, &vec![0; len]), wanted));
        for (len, is_waiting) in [(1, false), (1, true), (3 << 20, false), (3 << 20, true)] {
            let (mut dropped, sent) = (recv(len, Match::any_tag()), pattern(1, len));
            let (mut other, mut taker) =
                (recv(1, Match::tag(6)), recv(len, Match::tag(5).from(PEER)));
            start(dropped.as_mut());
            start(other.as_mut());
            if is_waiting {
                start(taker.as_mut());
            }
            let posted = b.with(|ep| ep.usage().posted);
            start(pin!(a.send(bytes(&a, &sent), Msg::to(PEER).tag(5))));
            // The long one is then on its way.
            while b.with(|ep| ep.usage().posted) == posted {
                tokio::task::yield_now().await;
            }
            drop(dropped);
            start(recv(1, Match::untagged()).as_mut());
            assert!(taker.await.into_buf().unwrap()[..] == sent);
            start(other.as_mut());
        }
    });
}

#[test]
fn the_messages_of_dropped_receives_can_be_discarded() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let dropped = started(&b);
        deliver(&a, &[b"1"]).await;
        drop(dropped);
        assert_eq!(b.discard_all(Match::any_tag()).unwrap(), 0);
        assert_eq!(b.discard_all(Match::untagged()).unwrap(), 1);
        a.send(bytes(&a, b"2"), Msg::to(PEER)).await.result.unwrap();
        assert_eq!(receive(&b).await, b'2');
    });
}

#[test]
fn a_dropped_wait_does_not_bring_back_what_was_abandoned() {
    on_each_device(&EpAttr::sleeping(), async |_a, b| {
        let mut waiting = Box::pin(b.landed(3, 1));
        start(waiting.as_mut());
        b.set_landed(3, 1).unwrap();
        b.set_landed(3, 0).unwrap();
        drop(waiting);
        assert_eq!(b.with(|ep| ep.landed(3)), 0);
    });
}

#[test]
fn a_future_refuses_what_it_cannot_honour() {
    on_each_device(&EpAttr::sleeping(), async |a, b| {
        let (target, msg, room) = (b.with(|ep| window(ep, 1)), Msg::to(PEER), || bytes(&a, b"."));
        for done in [
            a.read(room(), target.iov(), msg.data(9)).await,
            a.write(room(), target.iov(), msg.tag(9)).await,
            a.send(room(), msg.with(Flags::REMOTE_CQ_DATA)).await,
            a.recv(room(), Match::untagged().ignore(1)).await,
        ] {
            assert!(matches!(
                (done.result, done.payload),
                (Err(Error::Invalid(_)), Payload::Buf(_))
            ));
        }
    });
}

fn on_groups(test: impl AsyncFn(AsyncEp<Rails>, AsyncEp<Rails>)) {
    for backend in [Backend::Shm, Backend::Udp] {
        runtime().block_on(async {
            let open = || Rails::open(&[(); 2].map(|()| real_domain(backend)), &EpAttr::sleeping());
            let [a, b] = [(); 2].map(|()| AsyncEp::open(open().unwrap()).unwrap());
            a.insert(&b.with(Rails::addr)).unwrap();
            b.insert(&a.with(Rails::addr)).unwrap();
            let handshake = (a.send((), Msg::to(PEER)), b.recv(room(&b, 0), Match::untagged()));
            let test = async {
                tokio::join!(handshake.0, handshake.1).1.result.unwrap();
                test(a.clone(), b.clone()).await;
            };
            timeout(DEADLINE, test).await.expect("it hangs");
        });
    }
}

fn room(group: &AsyncEp<Rails>, len: usize) -> Buf {
    group.with(|rails| rails.buf(len)).unwrap()
}

#[test]
fn a_write_that_timed_out_does_not_count_for_the_next_request() {
    const PAGES: usize = 2048;
    on_groups(async |a, b| {
        let target = b.with(|rails| rails.window(rails.buf(PAGES).unwrap(), BOTH)).unwrap();
        let desc = RailDesc::from(&target);
        let write = |byte, msg| {
            let mut source = room(&a, PAGES);
            source.fill(byte);
            a.write(source, (&desc, Layout::pages(1, (0..PAGES).rev().enumerate())), msg)
        };
        start(pin!(write(0, Msg::to(PEER))));
        start(pin!(write(1, Msg::to(PEER).data(7))));
        b.set_landed(7, 0).unwrap();
        while !a.with(Rails::is_idle) {
            sleep(Duration::from_millis(1)).await;
        }
        assert!(timeout(Duration::from_millis(5), b.landed(7, 1)).await.is_err());
        write(2, Msg::to(PEER).data(7)).await.result.unwrap();
        b.landed(7, 1).await.unwrap();
        assert!(target.close()[..] == [2; PAGES] && b.with(|rails| rails.landed(7)) == 0);
    });
}

#[test]
fn removing_a_peer_ends_its_receives_and_frees_the_dropped_ones() {
    on_groups(async |a, b| {
        let mut dropped = Box::pin(b.recv(room(&b, 1), Match::tag(1)));
        let mut directed = pin!(b.recv(room(&b, 1), Match::tag(2).from(PEER)));
        start(dropped.as_mut());
        start(directed.as_mut());
        a.send((), Msg::to(PEER).tag(1).delivery_complete()).await.result.unwrap();
        drop(dropped);
        b.remove(PEER).unwrap();
        assert!(directed.await.result.is_err());
        assert_eq!(b.discard_all(Match::any_tag()).unwrap(), 0);
    });
}
