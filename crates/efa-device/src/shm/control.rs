//! The control messages that the two ends of a ring exchange over their socket (`Link`).

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;

use efa_os::ipc::{Handle, Link, Message, Shared};
use efa_os::process::{ExitPipeId, Process};

use super::doorbell::Doorbell;
use crate::Addr;

/// The version of these messages and of the shared layouts. It is part of a listener's name, so
/// that processes which would misread each other never connect.
pub(super) const VERSION: u32 = 3;

/// Returns the name on which the queue pair at `addr` listens.
///
/// Every user can list that name, and the connid is all that one needs to send through the network
/// device. So the connid is masked, with random bits that only holders of the address have. An
/// adapter's address has no room for those, so there the user's secret is used.
pub(super) fn listener_name(addr: &Addr) -> String {
    versioned_name(addr, VERSION)
}

/// Whether the queue pair at `addr` listens under an earlier version, or one of the next few.
pub(super) fn has_other_version(addr: &Addr) -> bool {
    let mut others = (1..VERSION + 4).filter(|&version| version != VERSION);
    others.any(|version| Link::construct(&versioned_name(addr, version)).is_ok())
}

pub(super) fn versioned_name(addr: &Addr, version: u32) -> String {
    let masked = match addr.host {
        0 => BuildHasherDefault::<DefaultHasher>::new()
            .hash_one((efa_os::ipc::user_secret(), addr.id())),
        host => u64::from(addr.connid) ^ host >> 32,
    };
    format!("efa-rs/shm/{version}/{:x}/{}/{masked:x}", u128::from_be_bytes(addr.gid), addr.qpn)
}

/// What a peer needs to signal a queue pair, and to watch its process, without a link.
#[derive(Clone, Copy, Debug)]
pub(super) struct Contact {
    pub(super) exit_pipe: ExitPipeId,
    /// The number of the doorbell's descriptor.
    pub(super) doorbell: u32,
    pub(super) wake_socket: u64,
}

impl Contact {
    /// Maps the doorbell of the queue pair at `addr`, which is in `process`.
    pub(super) fn map_doorbell(
        self,
        process: Process,
        addr: &Addr,
    ) -> io::Result<Shared<Doorbell>> {
        Shared::map(&process.shared_memory(self.doorbell, &listener_name(addr))?)
    }

    fn to_bytes(self) -> Vec<u8> {
        let numbers = u64::from(self.exit_pipe.number) | u64::from(self.doorbell) << 32;
        [numbers, self.exit_pipe.inode, self.wake_socket].map(u64::to_le_bytes).concat()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (&[numbers, inode, wake_socket], []) = bytes.as_chunks() else { return None };
        let [numbers, inode, wake_socket] = [numbers, inode, wake_socket].map(u64::from_le_bytes);
        let exit_pipe = ExitPipeId { number: numbers as u32, inode };
        Some(Self { exit_pipe, doorbell: (numbers >> 32) as u32, wake_socket })
    }
}

/// The first message from the writer of a ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Hello {
    pub(super) from: Addr,
    pub(super) may_sleep: bool,
    /// The writer also has a network device, so the reader may decline its ring.
    pub(super) has_network: bool,
    pub(super) contact: Contact,
}

#[derive(Debug)]
pub(super) enum Control {
    /// The writer's identity, and the ring.
    Hello { hello: Hello, ring: Handle },
    /// A hello whose ring could not be received, because this process is at its descriptor limit.
    HelloWithoutRing,
    /// The reader's doorbell, sent before it first stops polling the ring.
    Doorbell { bit: u8, doorbell: Handle },
    /// The reader needs the link no longer, so the writer may close it.
    Unlink { bit: u8, contact: Contact },
    /// The ring has a packet, or room again, or its writer has unlinked.
    Wake,
    /// The sender has ended the ring, the link has closed, or a message was malformed.
    End,
}

const HELLO: u8 = 1;
const DOORBELL: u8 = 2;
const WAKE: u8 = 3;
const DISCONNECT: u8 = 4;
const UNLINK: u8 = 5;

pub(super) fn send_hello(link: &Link, hello: &Hello, ring: &Handle) -> io::Result<()> {
    let head = [HELLO, hello.may_sleep.into(), hello.has_network.into()];
    link.send(&[&head[..], &hello.from.to_bytes(), &hello.contact.to_bytes()].concat(), Some(ring))
}

pub(super) fn send_doorbell(link: &Link, bit: u8, doorbell: &Handle) -> io::Result<()> {
    link.send(&[DOORBELL, bit], Some(doorbell))
}

/// Ignores failure: a full link wakes its reader anyway, and the poller reports a broken one.
pub(super) fn send_wake(link: &Link) {
    let _ = link.send(&[WAKE], None);
}

/// Ends a link that a forked child may keep open. Ignores failure, as [`send_wake`] does.
pub(super) fn send_disconnect(link: &Link) {
    let _ = link.send(&[DISCONNECT], None);
}

/// Ignores failure, after which both sides keep the link.
pub(super) fn send_unlink(link: &Link, bit: u8, contact: Contact) {
    let _ = link.send(&[&[UNLINK, bit][..], &contact.to_bytes()].concat(), None);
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
        (&[HELLO, may_sleep, has_network, ref rest @ ..], Some(ring))
            if let Some((addr, contact)) = rest.split_first_chunk()
                && let Some(contact) = Contact::parse(contact) =>
        {
            let (may_sleep, has_network) = (may_sleep != 0, has_network != 0);
            let hello = Hello { from: Addr::from_bytes(*addr), may_sleep, has_network, contact };
            Control::Hello { hello, ring }
        }
        (&[HELLO, ..], None) => Control::HelloWithoutRing,
        (&[DOORBELL, bit], Some(doorbell)) => Control::Doorbell { bit, doorbell },
        // The descriptor is lost at the limit. The link can replace the doorbell, though slowly.
        (&[WAKE] | &[DOORBELL, _], None) => Control::Wake,
        (&[DISCONNECT], None) => Control::End,
        (&[UNLINK, bit, ref contact @ ..], None) if let Some(contact) = Contact::parse(contact) => {
            Control::Unlink { bit, contact }
        }
        _ => {
            tracing::warn!("dropping a local peer: its control message is malformed");
            Control::End
        }
    })
}
