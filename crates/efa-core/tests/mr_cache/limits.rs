//! What is cached, and what is evicted.

use efa_core::internal::{Pinned, SafeEp};
use efa_core::*;

use crate::rig::*;

#[test]
fn any_part_hits_with_the_same_access_and_allocates_nothing() {
    alone(|| {
        let (rig, at) = (Rig::open(), map(LEN));
        let first = rig.pin(at + 1, LEN - 2, Access::SEND).unwrap();
        assert!(!first.is_own() && first.iov().sge().is_some());
        let hit = || assert_eq!(rig.pin(at + 9, 100, Access::SEND).unwrap().key(), first.key());
        assert_eq!(allocation_counter::measure(hit).count_total, 0);
        assert_ne!(rig.pin(at + 9, 100, Access::LOCAL_WRITE).unwrap().key(), first.key());
        assert_ne!(rig.key(at), first.key(), "a peer would be given bytes that were not sent");
    });
}

#[test]
fn the_least_recently_used_goes_at_either_limit() {
    alone(|| {
        let by_count = Rig::open_with(|settings| settings.mr_max_cached_count = 2);
        let by_bytes = Rig::open_with(|settings| settings.mr_max_cached_size = Some(3 * LEN - 1));
        for rig in [by_count, by_bytes] {
            let [a, b, c] = [map(LEN), map(LEN), map(LEN)];
            let keys = [a, b, a, c].map(|at| rig.key(at));
            assert_eq!(rig.net.registered_bytes(), 2 * LEN);
            assert_eq!([rig.key(a), rig.key(c)], [keys[0], keys[3]]);
            assert_ne!(rig.key(b), keys[1]);
        }
    });
}

#[test]
fn the_settings_can_leave_no_room() {
    let cases: [fn(&mut Settings); 3] = [
        |settings| settings.mr_cache_enable = false,
        |settings| settings.mr_max_cached_count = 0,
        |settings| settings.mr_max_cached_size = Some(LEN - 1),
    ];
    for rig in cases.map(Rig::open_with) {
        assert!(rig.pin(map(LEN), LEN, Access::SEND).unwrap().is_own());
        assert_eq!(rig.net.registered_bytes(), 0);
    }
}

#[test]
fn one_in_use_outlives_its_eviction() {
    alone(|| {
        let rig = Rig::open_with(|settings| settings.mr_max_cached_count = 1);
        let in_use = rig.pin(map(LEN), LEN, Access::SEND).unwrap();
        rig.cached_key(map(LEN));
        assert_eq!(rig.net.registered_bytes(), 2 * LEN);
        drop(in_use);
        assert_eq!(rig.net.registered_bytes(), LEN);
        drop(rig.domain);
        assert_eq!(rig.net.registered_bytes(), 0);
    });
}

#[test]
fn idle_ones_make_room_at_the_limit_of_locked_memory() {
    alone(|| {
        let (rig, [a, b, c, d]) = (Rig::open(), [(); 4].map(|()| map(LEN)));
        rig.net.limit_registered_bytes(3 * LEN);
        let in_use = rig.pin(a, LEN, Access::SEND).unwrap();
        let keys = [b, c, d].map(|at| rig.cached_key(at));
        assert_eq!([a, c, d].map(|at| rig.key(at)), [in_use.key(), keys[1], keys[2]]);
        let _explicit = Buf::new(&rig.domain, 2 * LEN).unwrap();
        assert!(matches!(rig.pin(b, LEN, Access::SEND), Err(Error::Device(_))));
        assert_eq!(rig.key(a), in_use.key());
    });
}

#[test]
fn what_this_library_would_serve_to_peers_is_not_cached() {
    assert!(Rig::open().pin(map(LEN), LEN, Access::REMOTE_READ).unwrap().is_own());
}

#[test]
fn a_buffer_of_the_safe_api_is_not_cached() {
    let rig = Rig::open();
    let raw = RawDirectEp::open(&Av::open(&rig.domain), &DirectAttr::default()).unwrap();
    let foreign = Buf::new(&Rig::open().domain, LEN).unwrap();
    let pin = |_: &mut _, iovs: &[Iov], _| {
        assert!(Pinned::construct(&rig.domain, iovs[0], Access::SEND)?.is_own());
        Ok(())
    };
    // SAFETY: the call starts no operation.
    unsafe { SafeEp::new(raw, &rig.domain) }.post(foreign, 0, pin).unwrap();
}

#[test]
fn shm_needs_no_cache() {
    let settings = Settings::default().backend(Backend::Shm);
    let domain = Domain::open(&Fabric::open(settings).unwrap(), None).unwrap();
    let rig = Rig { domain, ..Rig::open() };
    assert!(rig.pin(map(LEN), LEN, Access::LOCAL_WRITE).unwrap().is_own());
}
