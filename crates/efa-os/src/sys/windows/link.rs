//! A control channel between two processes of the same user.
//!
//! A message starts with the value of a handle, or zero. The sender has duplicated that handle into
//! the receiving process, so it outlives the sender. A process that may do so may also close any
//! handle there, so trusting the value gives it no more power.

use std::io::{self, ErrorKind};
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, RawHandle};
use std::ptr::{self, null_mut};

use windows_sys::Win32::Foundation::{
    DUPLICATE_CLOSE_SOURCE, DUPLICATE_SAME_ACCESS, DuplicateHandle, ERROR_INVALID_PARAMETER,
    ERROR_OPERATION_ABORTED,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcess, PROCESS_DUP_HANDLE};

use super::pipe::Pipe;
use super::{Handle, check, is, own, user};
use crate::ipc::Message;
use crate::sys::fallback::other_user;

#[derive(Debug)]
pub struct Link(Pipe);

impl Link {
    /// `WouldBlock` means that the listener's process has been stalled for a second.
    pub fn construct(name: &str) -> io::Result<Self> {
        let pipe = Pipe::connect(name).map_err(|error| match error.kind() {
            ErrorKind::NotFound => ErrorKind::ConnectionRefused.into(),
            _ => error,
        })?;
        if user::is_ours(pipe.object())? { Ok(Self::on(pipe)) } else { Err(other_user()) }
    }

    pub(super) fn on(mut pipe: Pipe) -> Self {
        pipe.start_reading();
        Self(pipe)
    }

    pub fn send(&self, bytes: &[u8], handle: Option<&Handle>) -> io::Result<()> {
        // Only the low 32 bits of a handle count.
        let write = |value: usize| self.0.write(&[&(value as u32).to_le_bytes(), bytes].concat());
        let Some(handle) = handle else { return write(0) };
        // SAFETY: the call takes no pointer, and nothing else owns the new handle.
        let peer = match unsafe { own(OpenProcess(PROCESS_DUP_HANDLE, 0, self.0.peer()?)) } {
            Err(error) if is(&error, ERROR_INVALID_PARAMETER) => Err(ErrorKind::BrokenPipe.into()),
            opened => opened,
        }?;
        let (peer, ours, mut theirs) = (peer.as_raw_handle(), handle.as_raw_handle(), null_mut());
        // SAFETY: the handles are open. The copy is closed only if the peer was not told of it.
        unsafe {
            let here = GetCurrentProcess();
            check(DuplicateHandle(here, ours, peer, &mut theirs, 0, 0, DUPLICATE_SAME_ACCESS))?;
            write(theirs.addr()).inspect_err(|_| {
                DuplicateHandle(peer, theirs, null_mut(), null_mut(), 0, 0, DUPLICATE_CLOSE_SOURCE);
            })
        }
    }

    pub fn recv(&mut self, bytes: &mut [u8]) -> Message {
        // SAFETY: the sender duplicated this handle into our process for us to own. The message is
        // consumed below, so the handle is taken only once.
        let message = self.read(bytes, |handle| unsafe { own(handle) }.ok());
        if matches!(message, Message::Some(..)) {
            self.0.start_reading();
        }
        message
    }

    pub fn peek(&mut self, bytes: &mut [u8]) -> Message {
        // SAFETY: the sender duplicated this handle into our process, and it stays open until
        // `recv` takes it.
        let borrow = |handle| unsafe { BorrowedHandle::borrow_raw(handle) };
        self.read(bytes, |handle| borrow(handle).try_clone_to_owned().ok())
    }

    fn read(
        &mut self,
        bytes: &mut [u8],
        take: impl FnOnce(RawHandle) -> Option<Handle>,
    ) -> Message {
        match self.0.outcome() {
            None => Message::None,
            // Windows cancelled the read because the thread that started it has exited.
            Some(Err(error)) if is(&error, ERROR_OPERATION_ABORTED) => {
                self.0.start_reading();
                self.read(bytes, take)
            }
            Some(Ok(message)) if let Some((value, rest)) = message.split_first_chunk() => {
                let (value, len) = (u32::from_le_bytes(*value), rest.len().min(bytes.len()));
                bytes[..len].copy_from_slice(&rest[..len]);
                let handle = (value != 0).then(|| ptr::without_provenance_mut(value as usize));
                Message::Some(len, handle.and_then(take))
            }
            Some(_) => Message::End,
        }
    }
}

impl Drop for Link {
    /// Closes the handles in the messages that are unread.
    fn drop(&mut self) {
        while let Message::Some(..) = self.recv(&mut []) {}
    }
}

impl AsHandle for Link {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.0.wait_handle()
    }
}
