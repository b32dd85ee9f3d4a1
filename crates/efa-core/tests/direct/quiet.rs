//! Every context is the caller's, and only a quiet operation goes unreported.
#![forbid(unsafe_code)]

use efa_core::*;

use crate::rig::{attr, pairs, until};

#[test]
fn a_quiet_send_is_counted_and_releases_its_buffer() {
    for (mut a, mut b) in pairs(&attr(QpKind::Reliable)) {
        let (cntr, shared) = (Cntr::open(), a.buf(b"quiet").share());
        a.ep.bind_cntr(&cntr, Flags::SEND).unwrap();
        b.ep.recv(b.buf(&[0; 5]), u64::MAX).unwrap();
        a.post(|a| Ok(a.ep.send(shared.clone(), a.to_peer().quiet(), 1)?));
        let received = b.next(Some(&mut a));
        assert_eq!(received.context, u64::MAX);
        assert_eq!(received.into_buf().unwrap()[..], *b"quiet");
        let mut shared = Some(shared);
        until(|| {
            a.pump();
            shared.take()?.unshare().map_err(|still| shared = Some(still)).ok()
        });
        assert_eq!((a.done.len(), cntr.value()), (0, 1));

        b.ep.recv(b.buf(&[0; 4]), 0).unwrap();
        a.post(|a| Ok(a.ep.send(a.buf(b"loud"), a.to_peer(), u64::MAX)?));
        assert_eq!(a.next(Some(&mut b)).context, u64::MAX);
    }
}

#[test]
fn of_quiet_writes_only_the_one_that_fails_is_reported() {
    let attr = attr(QpKind::Reliable);
    let pairs = pairs(&attr).filter(|(a, _)| a.ep.limits().max_rma_size > 0);
    let tried = pairs.map(|(mut a, mut b)| {
        let window = Window::open(&b.domain, b.buf(&[0; 8]), Access::REMOTE_WRITE).unwrap();
        let (good, word) = (window.iov(), 7_u64.to_ne_bytes());
        a.post(|a| Ok(a.ep.write(a.buf(&word), good, a.to_peer().quiet(), 1)?));
        until(|| {
            a.pump();
            (window.load_u64(0).unwrap() == 7).then_some(())
        });
        let beyond = RmaIov { addr: good.addr + 1, ..good };
        a.post(|a| Ok(a.ep.write(a.buf(&word), beyond, a.to_peer().quiet(), 2)?));
        let done = a.next(Some(&mut b));
        assert_eq!((done.context, done.flags), (2, Flags::RMA | Flags::WRITE));
        assert!(matches!(done.result, Err(Error::Peer(why)) if why.fault == Fault::BAD_REMOTE_KEY));
        assert!(matches!(done.payload, Payload::Buf(buf) if buf[..] == word));
        a.ep.close().unwrap();
    });
    assert_ne!(tried.count(), 0);
}
