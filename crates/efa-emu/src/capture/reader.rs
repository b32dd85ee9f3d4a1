//! Reading a capture file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use super::{HEAD_LEN, MAGIC, Record, VERSION};

/// Yields the records of a file in the order in which they were written, and ends after an error.
#[derive(Debug)]
pub struct Reader {
    file: Option<BufReader<File>>,
    count: u64,
}

impl Reader {
    /// Opens the capture file at `path`.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let mut file = BufReader::new(File::open(path)?);
        check_header(&mut file)?;
        Ok(Self { file: Some(file), count: 0 })
    }

    /// Closes the file, as dropping does.
    pub fn close(self) {}
}

impl Iterator for Reader {
    type Item = io::Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.count += 1;
        let record = read_record(self.file.as_mut()?, self.count).transpose()?;
        Some(record.inspect_err(|_| self.file = None))
    }
}

pub(super) fn check_header(file: &mut impl Read) -> io::Result<()> {
    let (mut magic, mut version) = ([0; MAGIC.len()], [0; 4]);
    let foreign = || "it is not a capture file of `efa emu`".to_owned();
    fill(file, &mut magic, foreign)?;
    if magic != MAGIC {
        return Err(invalid(foreign()));
    }
    fill(file, &mut version, foreign)?;
    match u32::from_le_bytes(version) {
        VERSION => Ok(()),
        other => Err(invalid(format!("its format is version {other}, not {VERSION}"))),
    }
}

fn read_record(file: &mut impl BufRead, number: u64) -> io::Result<Option<Record>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let cut = || format!("record {number} is cut short");
    let mut head = [0; HEAD_LEN];
    fill(file, &mut head, cut)?;
    let damaged = || invalid(format!("record {number} is damaged"));
    let mut record = Record::from_head(&head).ok_or_else(damaged)?;
    fill(file, &mut record.bytes, cut)?;
    Ok(Some(record))
}

fn fill(file: &mut impl Read, bytes: &mut [u8], short: impl Fn() -> String) -> io::Result<()> {
    file.read_exact(bytes).map_err(|error| match error.kind() {
        ErrorKind::UnexpectedEof => invalid(short()),
        _ => error,
    })
}

fn invalid(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}
