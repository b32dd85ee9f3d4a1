//! Answers the RDMA netlink requests of libibverbs and UCX (`rdma/rdma_netlink.h`).
//!
//! libibverbs could find adapters in sysfs alone. But it would list them in the order of a directory, skip
//! those that are newer than itself, and take `fork` to be unsafe.

use efa_emu::{adapter_name, node_guid};
use rustix::io::Errno;

use crate::Result;
use crate::sysfs::{ABI_VERSION, NODE_TYPE, device_numbers, uverbs_name};

const NLDEV: u16 = 5 << 10;
const CMD_GET: u16 = NLDEV | 1;
const CMD_SYS_GET: u16 = NLDEV | 6;
const CMD_GET_CHARDEV: u16 = NLDEV | 15;

const ATTR_DEV_INDEX: u16 = 1;
const ATTR_DEV_NAME: u16 = 2;
/// In a device's description, how many ports it has.
const ATTR_PORT_INDEX: u16 = 3;
const ATTR_NODE_GUID: u16 = 6;
const ATTR_DEV_NODE_TYPE: u16 = 14;
const ATTR_CHARDEV_NAME: u16 = 70;
const ATTR_CHARDEV_ABI: u16 = 71;
const ATTR_CHARDEV: u16 = 72;
const ATTR_UVERBS_DRIVER_ID: u16 = 73;
const ATTR_COPY_ON_FORK: u16 = 93;

const RDMA_DRIVER_EFA: u32 = 17;

/// A `nlmsghdr`: length, type, flags, sequence number and port.
type Header = [u8; 16];

/// Returns the messages that answer `request`.
pub fn answer(request: &[u8]) -> Result<Vec<u8>> {
    let header: &Header = request.first_chunk().ok_or(Errno::INVAL)?;
    let field = |at: usize| u16::from_ne_bytes([header[at], header[at + 1]]);
    let (kind, is_dump) = (field(4), field(6) & libc::NLM_F_DUMP as u16 != 0);
    Ok(match kind {
        CMD_GET if is_dump => {
            let options = crate::options()?;
            let part = |kind, body: &[u8]| message(header, kind, libc::NLM_F_MULTI as u16, body);
            let devices = (0..options.adapters).map(|it| part(kind, &device(options.host, it)));
            devices.chain([part(libc::NLMSG_DONE as u16, &[0; 4])]).flatten().collect()
        }
        CMD_SYS_GET => message(header, kind, 0, &attribute(ATTR_COPY_ON_FORK, &[1])),
        CMD_GET | CMD_GET_CHARDEV => match adapter(&request[header.len()..]) {
            Some(it) if kind == CMD_GET => {
                message(header, kind, 0, &device(crate::options()?.host, it))
            }
            Some(it) => message(header, kind, 0, &character_device(it)),
            None => refusal(header, Errno::INVAL),
        },
        _ => refusal(header, Errno::OPNOTSUPP),
    })
}

fn device(host: u32, adapter: u8) -> Vec<u8> {
    [
        index(adapter),
        attribute(ATTR_DEV_NAME, (adapter_name(adapter) + "\0").as_bytes()),
        attribute(ATTR_PORT_INDEX, &1u32.to_ne_bytes()),
        attribute(ATTR_NODE_GUID, &node_guid(host, adapter).to_ne_bytes()),
        attribute(ATTR_DEV_NODE_TYPE, &[NODE_TYPE]),
    ]
    .concat()
}

fn character_device(adapter: u8) -> Vec<u8> {
    let (major, minor) = device_numbers(adapter);
    [
        attribute(ATTR_CHARDEV, &u64::from(major << 8 | minor).to_ne_bytes()),
        attribute(ATTR_CHARDEV_ABI, &ABI_VERSION.to_ne_bytes()),
        attribute(ATTR_CHARDEV_NAME, (uverbs_name(adapter) + "\0").as_bytes()),
        attribute(ATTR_UVERBS_DRIVER_ID, &RDMA_DRIVER_EFA.to_ne_bytes()),
    ]
    .concat()
}

/// The adapter that a request names. Its senders put it first.
fn adapter(attributes: &[u8]) -> Option<u8> {
    let mut adapters = 0..crate::options().ok()?.adapters;
    adapters.find(|&it| attributes.starts_with(&index(it)))
}

fn index(adapter: u8) -> Vec<u8> {
    attribute(ATTR_DEV_INDEX, &u32::from(adapter).to_ne_bytes())
}

fn refusal(request: &Header, error: Errno) -> Vec<u8> {
    let body = [&(-error.raw_os_error()).to_ne_bytes()[..], request].concat();
    message(request, libc::NLMSG_ERROR as u16, 0, &body)
}

fn message(request: &Header, kind: u16, flags: u16, body: &[u8]) -> Vec<u8> {
    let len = (size_of::<Header>() + body.len()) as u32;
    [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &request[8..], body]
        .concat()
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let len = 4 + value.len() as u16;
    let mut bytes = [&len.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}
