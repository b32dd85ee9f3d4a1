//! One end of a message-mode named pipe, with at most one overlapped connect or read in progress.

use std::cell::UnsafeCell;
use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, AsRawHandle, HandleOrInvalid, OwnedHandle};
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::{
    ERROR_IO_INCOMPLETE, ERROR_IO_PENDING, ERROR_OPERATION_ABORTED, ERROR_PIPE_BUSY, HANDLE,
};
use windows_sys::Win32::Security::SECURITY_ATTRIBUTES;
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, PIPE_ACCESS_DUPLEX, ReadFile,
    SECURITY_ANONYMOUS, WriteFile,
};
use windows_sys::Win32::System::IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED};
use windows_sys::Win32::System::Pipes::{
    ConnectNamedPipe, CreateNamedPipeW, GetNamedPipeClientProcessId, GetNamedPipeServerProcessId,
    PIPE_READMODE_MESSAGE, PIPE_REJECT_REMOTE_CLIENTS, PIPE_TYPE_MESSAGE, PIPE_UNLIMITED_INSTANCES,
    SetNamedPipeHandleState, WaitNamedPipeW,
};

use super::{Event, WaitHandle, check, is, wide};

const MAX_MESSAGE: usize = 128;
/// How many bytes may be unread, each way.
const CAPACITY: u32 = 4096;
/// How many milliseconds a client waits for the listener to create another instance.
const CONNECT_TIMEOUT_MS: u32 = 1000;

#[derive(Debug)]
pub struct Pipe {
    handle: OwnedHandle,
    is_server: bool,
    /// Set once the request has ended.
    event: Event,
    /// The kernel owns this while `outcome` is `None`, so it cannot be a `Box`, which is unaliased.
    request: *mut Request,
    /// The length that was read, or the code of the error.
    outcome: Option<Result<usize, i32>>,
}

struct Request {
    overlapped: OVERLAPPED,
    message: UnsafeCell<[u8; MAX_MESSAGE]>,
}

// SAFETY: any thread may finish or cancel a request.
unsafe impl Send for Pipe {}
// SAFETY: a shared reference reads the request only once it has ended.
unsafe impl Sync for Pipe {}

impl Pipe {
    /// Makes an instance of the pipe `name`, and starts to wait for its client.
    pub fn serve(name: &str, is_first: bool, access: &SECURITY_ATTRIBUTES) -> io::Result<Self> {
        let first = if is_first { FILE_FLAG_FIRST_PIPE_INSTANCE } else { 0 };
        let (path, flags) = (wide(&path(name)), PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | first);
        let mode = PIPE_TYPE_MESSAGE | PIPE_READMODE_MESSAGE | PIPE_REJECT_REMOTE_CLIENTS;
        let (count, size) = (PIPE_UNLIMITED_INSTANCES, CAPACITY);
        // SAFETY: the path ends with a zero, and the handle is new.
        let handle = unsafe {
            let handle = CreateNamedPipeW(path.as_ptr(), flags, mode, count, size, size, 0, access);
            HandleOrInvalid::from_raw_handle(handle)
        };
        let mut pipe =
            Self::construct(handle.try_into().map_err(|_| io::Error::last_os_error())?, true)?;
        pipe.start_listening();
        Ok(pipe)
    }

    /// Connects to an instance of the pipe `name`. The server may not impersonate this user.
    pub fn connect(name: &str) -> io::Result<Self> {
        let (path, mut options) = (path(name), File::options());
        options.read(true).write(true).custom_flags(FILE_FLAG_OVERLAPPED);
        options.security_qos_flags(SECURITY_ANONYMOUS);
        // SAFETY: the path ends with a zero.
        let await_instance =
            || unsafe { WaitNamedPipeW(wide(&path).as_ptr(), CONNECT_TIMEOUT_MS) } != 0;
        let mut may_retry = true;
        let file = loop {
            match options.open(&path) {
                Err(error) if !is(&error, ERROR_PIPE_BUSY) => return Err(error),
                Err(_) if may_retry => may_retry = await_instance(),
                Err(_) => return Err(io::ErrorKind::WouldBlock.into()),
                Ok(file) => break file,
            }
        };
        let (handle, none) = (file.as_raw_handle(), null_mut());
        // SAFETY: the handle is open.
        check(unsafe { SetNamedPipeHandleState(handle, &PIPE_READMODE_MESSAGE, none, none) })?;
        Self::construct(file.into(), false)
    }

    fn construct(handle: OwnedHandle, is_server: bool) -> io::Result<Self> {
        let (event, message) = (Event::construct()?, [0; MAX_MESSAGE].into());
        let request = Box::into_raw(Box::new(Request { overlapped: overlapped(&event), message }));
        Ok(Self { handle, is_server, event, request, outcome: Some(Ok(0)) })
    }

    pub fn start_listening(&mut self) {
        // SAFETY: the pipe is open, and `start` keeps the request's memory alive until it ends.
        self.start(|pipe, _, overlapped| unsafe { ConnectNamedPipe(pipe, overlapped) });
    }

    pub fn start_reading(&mut self) {
        // SAFETY: the pipe is open, and `start` keeps the request's memory alive until it ends.
        self.start(|pipe, message, overlapped| unsafe {
            ReadFile(pipe, message, MAX_MESSAGE as u32, null_mut(), overlapped)
        });
    }

    /// Starts a request. The pointers that `call` gets stay valid and unaliased until it has ended.
    fn start(&mut self, call: impl FnOnce(HANDLE, *mut u8, *mut OVERLAPPED) -> i32) {
        assert!(self.outcome.is_some(), "one request at a time");
        // SAFETY: the assertion shows that the last request has ended, so the kernel is done with
        // this memory.
        let message = unsafe { (*self.request).message.get().cast() };
        self.event.reset();
        self.outcome = match check(call(self.handle.as_raw_handle(), message, self.overlapped())) {
            Err(error) if !is(&error, ERROR_IO_PENDING) => {
                self.event.set();
                error.raw_os_error().map(Err)
            }
            _ => None,
        };
    }

    /// Returns the result of the request once it has ended. A read yields its message.
    pub fn outcome(&mut self) -> Option<io::Result<&[u8]>> {
        if self.outcome.is_none() {
            self.outcome = self.finish(self.overlapped(), false);
        }
        // SAFETY: the request has ended, and the next one needs `self` again.
        let message = |len| unsafe { &(&*(*self.request).message.get())[..len] };
        Some(self.outcome?.map(message).map_err(io::Error::from_raw_os_error))
    }

    /// Sends a message if there is room for it.
    pub fn write(&self, message: &[u8]) -> io::Result<()> {
        let event = Event::construct()?;
        let (pipe, mut overlapped) = (self.handle.as_raw_handle(), overlapped(&event));
        let (bytes, len, overlapped) =
            (message.as_ptr(), message.len() as u32, &raw mut overlapped);
        // SAFETY: the request ends before this function does.
        match check(unsafe { WriteFile(pipe, bytes, len, null_mut(), overlapped) }) {
            Err(error) if is(&error, ERROR_IO_PENDING) => match self.abort(overlapped) {
                Some(Ok(_)) => Ok(()),
                Some(Err(code)) if code as u32 != ERROR_OPERATION_ABORTED => {
                    Err(io::Error::from_raw_os_error(code))
                }
                _ => Err(io::ErrorKind::WouldBlock.into()),
            },
            result => result,
        }
    }

    /// Returns the id of the process at the other end.
    pub fn peer(&self) -> io::Result<u32> {
        let query =
            if self.is_server { GetNamedPipeClientProcessId } else { GetNamedPipeServerProcessId };
        let mut id = 0;
        // SAFETY: the handle is open, and `id` outlives the call.
        check(unsafe { query(self.handle.as_raw_handle(), &mut id) }).map(|()| id)
    }

    /// Returns the pipe's own handle, which cannot be waited on.
    pub fn object(&self) -> WaitHandle<'_> {
        self.handle.as_handle()
    }

    /// Returns a handle that is ready once the request has ended.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.event.wait_handle()
    }

    fn overlapped(&self) -> *mut OVERLAPPED {
        // SAFETY: it only computes an address inside the request.
        unsafe { &raw mut (*self.request).overlapped }
    }

    fn abort(&self, started: *mut OVERLAPPED) -> Option<Result<usize, i32>> {
        // SAFETY: `started` belongs to a request on this pipe, and lives until that request ends.
        unsafe { CancelIoEx(self.handle.as_raw_handle(), started) };
        self.finish(started, true)
    }

    fn finish(&self, started: *mut OVERLAPPED, waits: bool) -> Option<Result<usize, i32>> {
        let (pipe, mut len) = (self.handle.as_raw_handle(), 0);
        // SAFETY: `started` belongs to a request on this pipe, and lives until that request ends.
        match check(unsafe { GetOverlappedResult(pipe, started, &mut len, waits.into()) }) {
            Ok(()) => Some(Ok(len as usize)),
            Err(error) if is(&error, ERROR_IO_INCOMPLETE) => None,
            Err(error) => error.raw_os_error().map(Err),
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.outcome.or_else(|| self.abort(self.overlapped()));
        // SAFETY: `request` came from `Box::into_raw`, and the kernel has finished with it.
        drop(unsafe { Box::from_raw(self.request) });
    }
}

fn path(name: &str) -> String {
    format!(r"\\.\pipe\{}", name.replace(['/', '\\'], "_"))
}

fn overlapped(event: &Event) -> OVERLAPPED {
    OVERLAPPED { hEvent: event.wait_handle().as_raw_handle(), ..OVERLAPPED::default() }
}
