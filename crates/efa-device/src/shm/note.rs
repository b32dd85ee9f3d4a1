//! What the two ends of a ring tell each other over their link.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use efa_os::ipc::{Handle, Link, Message};

use crate::Addr;

/// The version of these notes and of the shared layouts. It is part of a listener's name, so that
/// processes which would misread each other never meet.
const VERSION: u32 = 2;

/// The name on which the queue pair at `addr` listens.
///
/// Every user can list it, and the connid is all that a stranger needs to send through the network
/// device. So that is masked: with random bits that only holders of the address have, or for an
/// adapter, whose address has no room for those, with the user's secret.
pub(super) fn listener_name(addr: &Addr) -> String {
    let masked = match addr.host {
        0 => BuildHasherDefault::<DefaultHasher>::new()
            .hash_one((efa_os::ipc::user_secret(), addr.id())),
        host => u64::from(addr.connid) ^ host >> 32,
    };
    format!("efa-rs/shm/{VERSION}/{:x}/{}/{masked:x}", u128::from_be_bytes(addr.gid), addr.qpn)
}

/// What the writer of a ring says of itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hello {
    pub(super) from: Addr,
    pub(super) may_sleep: bool,
    /// It has a network device too, so its ring may be declined.
    pub(super) has_network: bool,
}

#[derive(Debug)]
pub(super) enum Note {
    /// The writer's first: who it is, and the ring.
    Hello { hello: Hello, ring: Handle },
    /// The same at the descriptor limit.
    HelloWithoutRing,
    /// The reader's doorbell, sent before it first stops watching the ring.
    Doorbell { button: u8, doorbell: Handle },
    /// Look at the ring.
    Wake,
    /// Its queue pair is closing.
    Bye,
    /// The link has ended, or its other end has said something that makes no sense.
    End,
}

const HELLO: u8 = 1;
const DOORBELL: u8 = 2;
const WAKE: u8 = 3;
const BYE: u8 = 4;

pub(super) fn send_hello(link: &Link, hello: &Hello, ring: &Handle) -> io::Result<()> {
    let head = [HELLO, hello.may_sleep.into(), hello.has_network.into()];
    link.send(&[&head[..], &hello.from.to_bytes()].concat(), Some(ring))
}

pub(super) fn send_doorbell(link: &Link, button: u8, doorbell: &Handle) -> io::Result<()> {
    link.send(&[DOORBELL, button], Some(doorbell))
}

/// A failure needs no handling: a full link wakes its reader anyway, and a broken one is polled.
pub(super) fn send_wake(link: &Link) {
    let _ = link.send(&[WAKE], None);
}

/// If it fails, the peer takes the end of the link for a death.
pub(super) fn send_bye(link: &Link) {
    let _ = link.send(&[BYE], None);
}

pub(super) fn recv(link: &mut Link) -> Option<Note> {
    parse(|bytes| link.recv(bytes))
}

pub(super) fn peek(link: &mut Link) -> Option<Note> {
    parse(|bytes| link.peek(bytes))
}

fn parse(read: impl FnOnce(&mut [u8]) -> Message) -> Option<Note> {
    let mut bytes = [0; 64];
    let (len, handle) = match read(&mut bytes) {
        Message::None => return None,
        Message::End => return Some(Note::End),
        Message::Some(len, handle) => (len, handle),
    };
    Some(match (&bytes[..len], handle) {
        (&[HELLO, may_sleep, has_network, ref addr @ ..], Some(ring))
            if let Ok(addr) = addr.try_into() =>
        {
            let (may_sleep, has_network) = (may_sleep != 0, has_network != 0);
            Note::Hello {
                hello: Hello { from: Addr::from_bytes(addr), may_sleep, has_network },
                ring,
            }
        }
        (&[HELLO, ..], None) => Note::HelloWithoutRing,
        (&[DOORBELL, button], Some(doorbell)) => Note::Doorbell { button, doorbell },
        // The handle is lost at the descriptor limit. The link can do a doorbell's work, slowly.
        (&[WAKE] | &[DOORBELL, _], None) => Note::Wake,
        (&[BYE], None) => Note::Bye,
        _ => {
            tracing::warn!("dropping a local peer: its note is malformed");
            Note::End
        }
    })
}
