//! libfabric's objects, through the public API.

mod av;
mod buf;
mod cq;
mod iov;
mod settings;
mod window;

use efa_core::*;
use efa_device::sim::{SimAttr, SimNet};

fn domain_on(attr: SimAttr) -> Domain {
    let fabric = Fabric::from_device(SimNet::open(attr).device(), Settings::default());
    Domain::open(&fabric, None).unwrap()
}

fn domain() -> Domain {
    domain_on(SimAttr::default())
}

const _: () = {
    const fn crosses_threads<T: Send + Sync>() {}
    crosses_threads::<(Fabric, Domain, Av, Buf, SharedBuf, Window, Mr)>();
    crosses_threads::<(Completion, CqEntry, Error, PostFailed<Buf>)>();
};

#[test]
fn an_unknown_device_name_lists_the_known_ones() {
    let fabric =
        Fabric::from_device(SimNet::open(SimAttr::default()).device(), Settings::default());
    assert!(Domain::open(&fabric, Some("sim_0")).is_ok());
    let error = Domain::open(&fabric, Some("efa_9")).unwrap_err();
    assert_eq!(error.to_string(), "no device is named \"efa_9\"; there is sim_0");
}
