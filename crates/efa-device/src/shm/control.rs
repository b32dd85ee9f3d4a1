//! The control messages that the two ends of a ring exchange over their socket (`Link`).

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use efa_os::ipc::{Handle, Link, Message};

use crate::Addr;

/// The version of these messages and of the shared layouts. It is part of a listener's name, so
/// that processes which would misread each other never connect.
const VERSION: u32 = 2;

/// Returns the name on which the queue pair at `addr` listens.
///
/// Every user can list that name, and the connid is all that one needs to send through the network
/// device. So the connid is masked, with random bits that only holders of the address have. An
/// adapter's address has no room for those, so there the user's secret is used.
pub(super) fn listener_name(addr: &Addr) -> String {
    let masked = match addr.host {
        0 => BuildHasherDefault::<DefaultHasher>::new()
            .hash_one((efa_os::ipc::user_secret(), addr.id())),
        host => u64::from(addr.connid) ^ host >> 32,
    };
    format!("efa-rs/shm/{VERSION}/{:x}/{}/{masked:x}", u128::from_be_bytes(addr.gid), addr.qpn)
}

/// The first message from the writer of a ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hello {
    pub(super) from: Addr,
    pub(super) may_sleep: bool,
    /// The writer also has a network device, so the reader may decline its ring.
    pub(super) has_network: bool,
}

#[derive(Debug)]
pub(super) enum Control {
    /// The writer's identity, and the ring.
    Hello { hello: Hello, ring: Handle },
    /// A hello whose ring could not be received, because this process is at its descriptor limit.
    HelloWithoutRing,
    /// The reader's doorbell, sent before it first stops polling the ring.
    Doorbell { bit: u8, doorbell: Handle },
    /// The ring has a packet, or has room again.
    Wake,
    /// The sender's queue pair is closing.
    Disconnect,
    /// The link has closed, or a message was malformed.
    End,
}

const HELLO: u8 = 1;
const DOORBELL: u8 = 2;
const WAKE: u8 = 3;
const DISCONNECT: u8 = 4;

pub(super) fn send_hello(link: &Link, hello: &Hello, ring: &Handle) -> io::Result<()> {
    let head = [HELLO, hello.may_sleep.into(), hello.has_network.into()];
    link.send(&[&head[..], &hello.from.to_bytes()].concat(), Some(ring))
}

pub(super) fn send_doorbell(link: &Link, bit: u8, doorbell: &Handle) -> io::Result<()> {
    link.send(&[DOORBELL, bit], Some(doorbell))
}

/// Ignores failure: a full link wakes its reader anyway, and the poller reports a broken one.
pub(super) fn send_wake(link: &Link) {
    let _ = link.send(&[WAKE], None);
}

/// Ignores failure, after which the peer treats the closing of the link as a crash.
pub(super) fn send_disconnect(link: &Link) {
    let _ = link.send(&[DISCONNECT], None);
}

pub(super) fn recv(link: &mut Link) -> Option<Control> {
    parse(|bytes| link.recv(bytes))
}

pub(super) fn peek(link: &mut Link) -> Option<Control> {
    parse(|bytes| link.peek(bytes))
}

fn parse(read: impl FnOnce(&mut [u8]) -> Message) -> Option<Control> {
    let mut bytes = [0; 64];
    let (len, handle) = match read(&mut bytes) {
        Message::None => return None,
        Message::End => return Some(Control::End),
        Message::Some(len, handle) => (len, handle),
    };
    Some(match (&bytes[..len], handle) {
        (&[HELLO, may_sleep, has_network, ref addr @ ..], Some(ring))
            if let Ok(addr) = addr.try_into() =>
        {
            let (may_sleep, has_network) = (may_sleep != 0, has_network != 0);
            Control::Hello {
                hello: Hello { from: Addr::from_bytes(addr), may_sleep, has_network },
                ring,
            }
        }
        (&[HELLO, ..], None) => Control::HelloWithoutRing,
        (&[DOORBELL, bit], Some(doorbell)) => Control::Doorbell { bit, doorbell },
        // The descriptor is lost at the limit. The link can replace the doorbell, though slowly.
        (&[WAKE] | &[DOORBELL, _], None) => Control::Wake,
        (&[DISCONNECT], None) => Control::Disconnect,
        _ => {
            tracing::warn!("dropping a local peer: its control message is malformed");
            Control::End
        }
    })
}
