//! The behaviour that every system's implementation must have.

use std::io::ErrorKind;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use efa_os::host::random;
use efa_os::ipc::*;
use efa_os::wait::*;

const DEADLINE: Duration = Duration::from_secs(30);
const LEN: usize = 200_000;

struct Bytes<const N: usize = LEN>([AtomicU8; N]);

// SAFETY: it is made of atomic integers.
#[allow(unsafe_code)]
unsafe impl<const N: usize> Shareable for Bytes<N> {}

fn listener() -> (Listener, String) {
    let name = format!("efa-rs-test/{:x}", random());
    (Listener::construct(&name).unwrap(), name)
}

fn pair() -> (Link, Link) {
    let (listener, name) = listener();
    (Link::construct(&name).unwrap(), listener.accept().unwrap().unwrap())
}

#[track_caller]
fn is_woken_by(handle: WaitHandle<'_>) {
    let start = Instant::now();
    wait_any([handle], DEADLINE);
    assert!(start.elapsed() < DEADLINE, "the wake-up was lost");
}

/// Asserts that `sleep` blocks. A spuriously ready handle would make it return at once.
#[track_caller]
fn is_quiet(mut sleep: impl FnMut(Duration)) {
    let (start, mut sleeps) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_millis(50) {
        sleep(Duration::from_millis(50));
        sleeps += 1;
    }
    assert!(sleeps < 5, "{sleeps} sleeps");
}

/// Blocks until `link` has a message or has closed.
fn next(link: &mut Link, bytes: &mut [u8]) -> Message {
    let poller = Poller::construct().unwrap();
    poller.watch(&*link, 0).unwrap();
    loop {
        is_woken_by(poller.wait_handle());
        match link.recv(bytes) {
            Message::None => poller.refresh(),
            message => return message,
        }
    }
}

#[test]
fn messages_and_handles_outlive_their_sender() {
    let (listener, name) = listener();
    let (memory, handle) = Shared::<Bytes>::construct("efa-test").unwrap();
    memory.0[LEN - 1].store(7, SeqCst);
    Link::construct(&name).unwrap().send(b"hello", Some(&handle)).unwrap();
    drop((memory, handle));

    let (mut link, mut bytes) = (listener.accept().unwrap().unwrap(), [0; 8]);
    assert!(matches!(link.peek(&mut bytes), Message::Some(5, Some(_))));
    let Message::Some(5, Some(handle)) = link.recv(&mut bytes) else { panic!("it is lost") };
    assert_eq!(&bytes[..5], b"hello");
    assert_eq!(Shared::<Bytes>::map(&handle).unwrap().0[LEN - 1].load(SeqCst), 7);
    assert!(matches!(next(&mut link, &mut bytes), Message::End));
}

#[test]
fn a_name_lasts_as_long_as_its_listener() {
    let (listener, name) = listener();
    // Wine 8 ignores the flag that asks for the first instance of a pipe.
    assert!(cfg!(windows) || Listener::construct(&name).is_err());
    drop(listener);
    assert_eq!(Link::construct(&name).unwrap_err().kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn a_full_link_refuses_and_loses_nothing() {
    let (sender, mut receiver) = pair();
    let send = |number: &u32| sender.send(&number.to_le_bytes(), None);
    let count = (0..100_000).find(|number| send(number).is_err()).unwrap();
    assert_eq!(send(&count).unwrap_err().kind(), ErrorKind::WouldBlock);
    let mut bytes = [0; 4];
    for number in 0..count {
        assert!(matches!(receiver.recv(&mut bytes), Message::Some(4, None)));
        assert_eq!(u32::from_le_bytes(bytes), number);
    }
    assert!(matches!(receiver.recv(&mut bytes), Message::None));
}

/// Windows cancels the requests of a thread that ends.
#[test]
fn links_and_listeners_outlive_the_thread_that_made_them() {
    let ((listener, name), (sender, mut receiver)) =
        thread::spawn(|| (listener(), pair())).join().unwrap();
    sender.send(b"x", None).unwrap();
    assert!(matches!(next(&mut receiver, &mut [0]), Message::Some(1, None)));
    let (_link, start) = (Link::construct(&name).unwrap(), Instant::now());
    // Another thread now listens, and Wine reports the connection through that one.
    while listener.accept().unwrap().is_none() {
        assert!(start.elapsed() < DEADLINE, "the link never came");
        thread::yield_now();
    }
}

/// Uses more than the 64 handles that one Windows thread can wait for.
#[test]
fn a_poller_names_the_one_ready_source_of_many() {
    let (notifiers, poller) =
        ([(); 100].map(|()| Notifier::construct().unwrap()), Poller::construct());
    let poller = poller.unwrap();
    notifiers
        .iter()
        .zip(0..)
        .for_each(|(notifier, key)| poller.watch(notifier.wait_handle(), key).unwrap());
    for key in [99, 0, 99] {
        is_quiet(|time| wait_any([poller.wait_handle()], time));
        notifiers[key].arm();
        notifiers[key].notify();
        is_woken_by(poller.wait_handle());
        let mut keys = Vec::new();
        poller.ready(&mut keys);
        poller.ready(&mut keys);
        notifiers[key].arm();
        poller.ready(&mut keys);
        assert_eq!(keys, [key as u64; 2]);
    }
}

#[test]
fn a_wait_set_is_ready_for_its_timer_and_its_handles_only() {
    let (set, notifier) = (WaitSet::construct().unwrap(), Notifier::construct().unwrap());
    (0..2).for_each(|_| set.watch(notifier.wait_handle()).unwrap());
    let is_idle_again = || {
        notifier.arm();
        set.set_timer(Duration::MAX);
        is_quiet(|time| set.sleep(time));
    };
    is_idle_again();
    for after in [Duration::ZERO, Duration::from_millis(3)] {
        set.set_timer(after);
        is_woken_by(set.wait_handle());
        is_idle_again();
    }
    notifier.notify();
    is_woken_by(set.wait_handle());
    is_idle_again();
    set.unwatch(notifier.wait_handle());
    notifier.notify();
    is_quiet(|time| set.sleep(time));
}

#[test]
fn a_socket_is_ready_while_it_has_a_datagram() {
    let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    is_quiet(|time| wait_datagram(&socket, None, time));
    socket.send_to(b"x", socket.local_addr().unwrap()).unwrap();
    let start = Instant::now();
    (0..2).for_each(|_| wait_datagram(&socket, None, DEADLINE));
    assert!(start.elapsed() < DEADLINE, "the wake-up was lost");
    socket.recv(&mut [0]).unwrap();
    is_quiet(|time| wait_datagram(&socket, None, time));
}

/// Arm systems may have pages of 16 or 64 KiB, so no page size may be assumed.
#[test]
fn discarding_spares_the_pages_that_a_range_only_touches() {
    let (memory, _) = Shared::<Bytes>::construct("efa-test").unwrap();
    for range in [100..LEN - 100, 10..20] {
        memory.0.iter().for_each(|byte| byte.store(1, SeqCst));
        memory.discard(range.clone()).unwrap();
        let mut outside = memory.0[..range.start].iter().chain(&memory.0[range.end..]);
        assert!(outside.all(|byte| byte.load(SeqCst) == 1));
    }
}

#[test]
fn memory_that_is_too_short_is_not_mapped() {
    let (_, handle) = Shared::<Bytes<{ LEN / 2 }>>::construct("efa-test").unwrap();
    assert!(Shared::<Bytes>::map(&handle).is_err());
}
