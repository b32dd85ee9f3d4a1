//! Memory that peers may reach, and the checks on their accesses.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use efa_core::internal::MrGuard;
use efa_core::*;
use efa_device::sim::SimAttr;

use crate::{domain, domain_on};

const REFUSED: Fault = Fault::BAD_REMOTE_KEY;
const BOTH: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

fn write(domain: &Domain, key: u64, to: u64, bytes: &[u8]) -> Result<(), Fault> {
    let range = RmaIov { addr: to, len: bytes.len() as u64, key };
    MrGuard::new(domain, &[range], Access::REMOTE_WRITE)?.copy_in(0, bytes.into())
}

fn read(domain: &Domain, key: u64, from: u64, len: usize) -> Result<Vec<u8>, Fault> {
    let mut bytes = vec![0; len.min(64)];
    let granted =
        MrGuard::new(domain, &[RmaIov { addr: from, len: len as u64, key }], Access::REMOTE_READ)?;
    granted.copy_out(0, len, &mut bytes.as_mut_slice().into())?;
    Ok(bytes)
}

fn window(domain: &Domain, len: usize, access: Access) -> Window {
    Window::open(domain, Buf::new(domain, len).unwrap(), access).unwrap()
}

#[test]
fn a_key_opens_its_window_and_not_the_rest_of_the_allocation() {
    for rdma_write in [false, true] {
        let domain = domain_on(SimAttr::default().rdma_write(rdma_write));
        let mut before = Buf::new(&domain, 24).unwrap();
        let mut middle = before.split_off(8).unwrap();
        let after = middle.split_off(8).unwrap();
        let window = Window::open(&domain, middle, BOTH).unwrap();
        let (key, at) = (window.iov().key, window.iov().addr);

        for (at, len) in [(at - 1, 1), (at - 1, 4), (at, 9), (at + 8, 1), (0, 1), (u64::MAX, 2)] {
            assert_eq!(write(&domain, key, at, &vec![9; len]), Err(REFUSED));
            assert_eq!(read(&domain, key, at, len), Err(REFUSED));
        }
        assert_eq!(read(&domain, key, at + 1, usize::MAX), Err(REFUSED));
        assert_eq!(write(&domain, key ^ 1 << 40, at, b"x"), Err(REFUSED));
        assert_eq!(write(&crate::domain(), key, at, b"x"), Err(REFUSED));

        write(&domain, key, at + 5, b"abc").unwrap();
        assert_eq!(read(&domain, key, at + 6, 2).unwrap(), b"bc");
        assert_eq!(window.close()[..], *b"\0\0\0\0\0abc");
        assert_eq!([&before[..], &after[..]], [[0; 8]; 2]);
        assert_eq!(read(&domain, key, at, 1), Err(REFUSED));
    }
}

#[test]
fn a_key_allows_only_the_access_that_was_asked_for() {
    let domain = domain();
    for access in [Access::empty(), Access::REMOTE_READ, Access::REMOTE_WRITE, BOTH] {
        let window = window(&domain, 8, access);
        let (key, at) = (window.iov().key, window.iov().addr);
        assert_eq!(read(&domain, key, at, 8).is_ok(), access.contains(Access::REMOTE_READ));
        assert_eq!(write(&domain, key, at, b"x").is_ok(), access.contains(Access::REMOTE_WRITE));
    }
}

#[test]
fn the_owner_copies_within_bounds() {
    let (mut window, mut bytes) = (window(&domain(), 8, BOTH), [9; 3]);
    window.write(6, b"ab").unwrap();
    window.read(5, &mut bytes).unwrap();
    assert_eq!(bytes, *b"\0ab");
    for offset in [6, usize::MAX] {
        assert!(matches!(window.write(offset, &bytes), Err(Error::TooLong { limit: 8, .. })));
        assert!(matches!(window.read(offset, &mut bytes), Err(Error::TooLong { limit: 8, .. })));
    }
}

#[test]
fn closing_waits_for_a_write_in_progress_and_stops_later_ones() {
    const LEN: usize = 1 << 20;
    let (domain, deadline) = (domain(), Instant::now() + Duration::from_secs(60));
    let fills = [vec![1; LEN], vec![2; LEN]];
    for _ in 0..20 {
        let window = window(&domain, LEN, BOTH);
        let (key, at, (written, first_write)) =
            (window.iov().key, window.iov().addr, mpsc::channel());
        let buf = thread::scope(|scope| {
            scope.spawn(|| {
                for _ in fills.iter().cycle().map_while(|fill| write(&domain, key, at, fill).ok()) {
                    assert!(Instant::now() < deadline, "the key still works");
                    written.send(()).unwrap();
                }
            });
            first_write.recv_timeout(Duration::from_secs(60)).unwrap();
            let mut buf = window.close();
            assert_eq!([buf[LEN - 1], buf[LEN / 2]], [buf[0]; 2], "a write is half done");
            buf.copy_from_slice(&vec![0; LEN]);
            buf
        });
        assert!(buf[..] == vec![0; LEN], "a write came after the close");
    }
}

#[test]
#[allow(unsafe_code)]
fn a_range_that_cannot_be_memory_is_refused() {
    for at in [0, usize::MAX - 3].map(std::ptr::without_provenance_mut) {
        // SAFETY: nothing can reach a region that allows no access and is dropped at once.
        let error = unsafe { Mr::open(&domain(), at, 8, MemoryKind::Host, Access::empty()) };
        assert!(error.unwrap_err().to_string().contains("not a range of memory"));
    }
}
