//! efa-ffi's tests/emulated/gda.c has the lending itself, which needs an adapter.

use efa_ext::*;

use crate::rig::real_domain;

#[test]
fn a_software_device_lends_no_rings() {
    let refused = LentCq::open(&real_domain(Backend::Shm), 8);
    assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");
}
