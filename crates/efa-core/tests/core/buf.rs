//! Owned and shared buffers.
#![allow(unsafe_code)]

use efa_core::internal::SafeEp;
use efa_core::*;

use crate::domain;

#[test]
fn a_buffer_starts_as_zeros_at_any_size() {
    for len in [0, 1, 4095, 4096, 100_000] {
        assert_eq!(Buf::new(&domain(), len).unwrap()[..], vec![0; len]);
    }
}

#[test]
fn a_huge_size_is_an_error() {
    for len in [1 << 62, usize::MAX] {
        assert!(matches!(Buf::new(&domain(), len), Err(Error::OutOfMemory(asked)) if asked == len));
    }
}

#[test]
fn pieces_are_disjoint_and_outlive_each_other() {
    let mut head = Buf::copy_of(&domain(), b"abcdefgh").unwrap();
    head.set_len(6).unwrap();
    assert!(head.split_off(7).is_none());
    let mut tail = head.split_off(4).unwrap();
    assert_eq!((&head[..], &tail[..]), (&b"abcd"[..], &b"ef"[..]));
    assert_eq!((head.capacity(), tail.capacity()), (4, 4));
    assert!(matches!(head.set_len(5), Err(Error::TooLong { len: 5, limit: 4 })));
    head.fill(0);
    drop(head);
    tail.set_len(4).unwrap();
    assert_eq!(tail[..], *b"efgh");
}

#[test]
fn a_shared_buffer_comes_back_whole_from_its_last_slice() {
    let shared = Buf::copy_of(&domain(), b"abcdefgh").unwrap().share();
    let middle = shared.slice(2..6).unwrap();
    assert_eq!(middle.slice(1..3).unwrap()[..], *b"de");
    assert!(
        [(0, 5), (3, 2), (5, 5)].iter().all(|&(start, end)| middle.slice(start..end).is_none())
    );

    let middle = middle.unshare().unwrap_err();
    assert_eq!(middle[..], *b"cdef");
    drop(shared);
    assert_eq!(middle.unshare().unwrap()[..], *b"abcdefgh");
}

/// The key with which an operation on `domain` would name `buf`.
fn lkey(domain: &Domain, buf: &SharedBuf) -> Option<u32> {
    let (mut lkey, raw) = (None, RawDirectEp::open(&Av::open(domain), &DirectAttr::default()));
    // SAFETY: the closure starts no operation.
    let mut ep = unsafe { SafeEp::new(raw.unwrap(), domain) };
    let look = |_: &mut _, iovs: &[Iov], _| {
        lkey = iovs[0].desc().lkey();
        Ok(())
    };
    ep.post(buf.clone(), 0, look).unwrap();
    lkey
}

#[test]
fn a_second_domain_has_a_key_only_once_it_is_registered() {
    let (first, second) = (domain(), domain());
    let shared = Buf::new(&first, 64).unwrap().share();
    assert!(lkey(&first, &shared).is_some() && lkey(&second, &shared).is_none());
    let buf = shared.unshare().unwrap();
    buf.register(&second).unwrap();
    assert!(lkey(&second, &buf.share()).is_some());
}
