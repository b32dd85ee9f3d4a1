//! Appending to a capture file.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::reader::check_header;
use super::{MAGIC, Record, VERSION};

/// Appends records. Any number of processes may do so to one file at once.
#[derive(Debug)]
pub struct Writer(File);

impl Writer {
    /// Opens the capture file at `path`, or makes it. A file of another kind is left untouched.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // Only one of several that start together may write the header.
        file.lock()?;
        match file.metadata()?.len() {
            0 => file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?,
            _ => check_header(&mut file)?,
        }
        // Wine reports an error even as it unlocks.
        _ = file.unlock();
        Ok(Self(file))
    }

    /// Appends `record` in one system call, so that no other writer can come between its parts.
    pub fn write(&self, record: &Record) -> io::Result<()> {
        (&self.0).write_all(&record.to_bytes())
    }

    /// Closes the file, as dropping does.
    pub fn close(self) {}
}

/// Lets another process append to the capture.
impl From<Writer> for File {
    fn from(writer: Writer) -> Self {
        writer.0
    }
}

/// Takes over the file of a writer.
impl From<File> for Writer {
    fn from(file: File) -> Self {
        Self(file)
    }
}
