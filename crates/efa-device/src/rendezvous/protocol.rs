//! The bootstrap protocol: lines of text, under a deadline.
//!
//! A client says `efa-rs-rendezvous 1 RANK SIZE TEXT`, where 1 is the version. The server answers
//! `efa-rs-rendezvous ok` and each rank's text on a line, or `efa-rs-rendezvous refused WHY`.

use std::fmt::{self, Display};
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::net::TcpStream;
use std::str::FromStr;
use std::time::{Duration, Instant};

const HELLO: &str = "efa-rs-rendezvous ";
const VERSION: &str = "1";
pub(super) const OK: &str = "efa-rs-rendezvous ok";
pub(super) const REFUSED: &str = "efa-rs-rendezvous refused ";

const MAX_TEXT: usize = 64 << 10;
const MAX_LINE: u64 = MAX_TEXT as u64 + 128;

/// How long one connection may delay the others.
pub(super) const CONNECTION_TIMEOUT: Duration = Duration::from_secs(3);
/// The delay between two attempts to accept or to connect.
pub(super) const RETRY_DELAY: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    start: Instant,
    pub(super) timeout: Duration,
}

impl Deadline {
    pub(super) fn after(timeout: Duration) -> Self {
        Self { start: Instant::now(), timeout }
    }

    /// Returns the time left, which is never zero: sockets reject a zero timeout.
    pub(super) fn left(self) -> io::Result<Duration> {
        let left = self.timeout.saturating_sub(self.start.elapsed());
        if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
    }
}

/// A client's first line: its rank, and the text that it gives to the others.
pub(super) struct Hello {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) text: String,
}

impl Hello {
    pub(super) fn new(rank: usize, size: usize, text: impl Display) -> io::Result<Self> {
        let text = text.to_string();
        let why = if rank >= size {
            format!("there is no rank {rank} among {size}: they count from 0")
        } else if text.len() > MAX_TEXT || text.contains('\n') {
            format!("what is exchanged must print as one line of at most {MAX_TEXT} bytes")
        } else {
            return Ok(Self { rank, size, text });
        };
        Err(io::Error::new(ErrorKind::InvalidInput, why))
    }

    /// Returns `None` for a line of another protocol.
    pub(super) fn parse(line: &str) -> Option<io::Result<Self>> {
        let (version, rest) = line.strip_prefix(HELLO)?.split_once(' ')?;
        if version != VERSION {
            let why = format!("a process speaks version {version:?}, and the listener {VERSION}");
            return Some(Err(unexpected(why)));
        }
        let (rank, rest) = rest.split_once(' ')?;
        let (size, text) = rest.split_once(' ')?;
        Some(Self::new(rank.parse().ok()?, size.parse().ok()?, text))
    }
}

impl Display for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HELLO}{VERSION} {} {} {}", self.rank, self.size, self.text)
    }
}

pub(super) fn read_line(reader: &mut BufReader<Timed<'_>>) -> io::Result<String> {
    let mut line = Vec::new();
    reader.take(MAX_LINE).read_until(b'\n', &mut line)?;
    match line.strip_suffix(b"\n") {
        Some(line) => Ok(String::from_utf8_lossy(line).into_owned()),
        None => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
    }
}

/// Reads under a deadline. A socket's own timeout would start again with each byte.
pub(super) struct Timed<'a>(pub(super) &'a TcpStream, pub(super) Deadline);

impl Read for Timed<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(Some(self.1.left()?))?;
        self.0.read(buf).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => ErrorKind::TimedOut.into(),
            _ => error,
        })
    }
}

pub(super) fn parse<T: FromStr<Err: Display>>(rank: usize, text: &str) -> io::Result<T> {
    text.parse().map_err(|why| unexpected(format!("rank {rank} gave something else: {why}")))
}

pub(super) fn parse_all<T: FromStr<Err: Display>>(texts: &[String]) -> io::Result<Vec<T>> {
    texts.iter().enumerate().map(|(rank, text)| parse(rank, text)).collect()
}

/// Returns the error for a bad message from the other side, which a retry cannot fix.
pub(super) fn unexpected(why: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why.into())
}
