//! efa-ffi's tests/emulated/gda.c tests the rings themselves, which need an adapter.

use efa_ext::*;

use crate::rig::real_domain;

#[test]
fn a_software_device_has_no_gda_queues() {
    let refused = LentCq::open(&real_domain(Backend::Shm), 8);
    assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");
}

#[test]
fn a_software_device_has_no_hardware_counters() {
    let refused = HwCntr::open(&real_domain(Backend::Shm), &device::CntrAttr::default());
    assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");
}
