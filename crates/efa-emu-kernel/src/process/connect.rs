//! Reaching the device of a world, and starting it if there is none.

use std::ffi::{CStr, OsStr};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command as Program, Stdio};
use std::time::Duration;

use efa_emu_device::admin::{Channel, Command, VERSION, address};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::exchange;
use crate::{Result, cannot};

/// Others may start a device, or it may end, between any two steps.
const ATTEMPTS: u32 = 100;

pub fn connect(world: &str) -> Result<Channel> {
    for attempt in 0..ATTEMPTS {
        match try_connect(world) {
            Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE) => {
                std::thread::sleep(Duration::from_micros(200) * attempt);
            }
            Err(Errno::PROTO) => {
                report!("another version of the emulator runs the world {world:?}: use --world");
                return Err(Errno::PROTO);
            }
            result => return result.map_err(|error| cannot("reach the device", error.into())),
        }
    }
    Err(cannot("reach the device", io::Error::other("it ends as soon as it is started")))
}

fn try_connect(world: &str) -> Result<Channel> {
    let open =
        || net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None);
    let (address, listener, socket) = (address(world)?, open()?, open()?);
    let is_first = net::bind(&listener, &address).is_ok();
    if is_first {
        net::listen(&listener, libc::SOMAXCONN)?;
    }
    retry_on_intr(|| net::connect(&socket, &address))?;
    if is_first {
        start(listener).map_err(|error| cannot(&format!("start {}", efa_emu::DEVICE), error))?;
    }
    let channel = Channel::construct(socket)?;
    exchange::<()>(&channel, &Command::Version(VERSION), &[]).map(|_| channel)
}

/// The child leaves a daemon behind, and exits at once.
fn start(listener: OwnedFd) -> io::Result<()> {
    let mut program = Program::new(library()?.with_file_name(efa_emu::DEVICE));
    program.env_clear().stdin(listener).stdout(Stdio::null()).stderr(Stdio::null());
    // The program may reap its children itself, or have the kernel do that.
    _ = program.spawn()?.wait();
    Ok(())
}

/// Returns the path that this library was loaded from.
fn library() -> io::Result<&'static Path> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` fills `info` if it succeeds, and the name lasts as long as the library.
    let name = unsafe {
        let is_found = libc::dladdr(library as *const _, info.as_mut_ptr()) != 0;
        is_found.then(|| CStr::from_ptr(info.assume_init().dli_fname))
    };
    Ok(OsStr::from_bytes(name.ok_or(io::ErrorKind::NotFound)?.to_bytes()).as_ref())
}
