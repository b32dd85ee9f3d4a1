//! A flag to sleep on.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use super::WaitHandle;

/// Ready from when it is set until it is reset.
#[derive(Debug)]
pub struct Event {
    reader: UnixStream,
    writer: UnixStream,
}

impl Event {
    pub fn construct() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self { reader, writer })
    }

    pub fn set(&self) {
        _ = (&self.writer).write(&[1]);
    }

    pub fn reset(&self) {
        while (&self.reader).read(&mut [0; 8]).is_ok_and(|len| len == 8) {}
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.reader.as_fd()
    }
}
