//! Out-of-band bootstrap: how processes learn each other's addresses over TCP.

mod client;
mod protocol;
mod server;
#[cfg(all(test, not(loom)))]
mod tests;

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::str::FromStr;
use std::time::Duration;

use self::protocol::{Deadline, Hello};
use crate::Error;

/// Exchanges addresses over TCP, with one call in each process.
///
/// A `place` is `HOST:PORT`. The processes may start in any order. They exchange whatever prints as
/// one line and parses, such as an [`Addr`](crate::Addr). Every call blocks for its `timeout` at
/// most, apart from looking up a name, and then fails with an [`Error::Rendezvous`] that says who
/// was missing. Nothing is authenticated: like the fabric itself, this is for a private network.
/// The type is unrelated to the rendezvous protocol for long messages.
///
/// ```no_run
/// # use efa_device::{Addr, Rendezvous};
/// # let (ours, timeout, rank) = (Addr::default(), std::time::Duration::from_secs(60), 0);
/// // On node-0, and on one other host:
/// let theirs: Addr = Rendezvous::listen("0.0.0.0:7471", ours, timeout)?;
/// let theirs: Addr = Rendezvous::connect("node-0:7471", ours, timeout)?;
///
/// // Or in each of eight ranks:
/// let all: Vec<Addr> = Rendezvous::all_gather("node-0:7471", rank, 8, ours, timeout)?;
/// # Ok::<(), efa_device::Error>(())
/// ```
///
/// To let the system choose the port, or to accept one peer after another, [`open`](Self::open) one.
#[derive(Debug)]
pub struct Rendezvous {
    listener: TcpListener,
    addr: SocketAddr,
}

impl Rendezvous {
    /// Waits at `place` for one process to [`connect`](Self::connect). Gives it `ours`, and returns
    /// what it gave.
    ///
    /// # Errors
    /// [`Error::Rendezvous`] if `place` cannot be bound, nobody connects in time, or the text does
    /// not parse.
    pub fn listen<T: FromStr<Err: Display>>(
        place: impl Display,
        ours: impl Display,
        timeout: Duration,
    ) -> Result<T, Error> {
        Self::open(place)?.accept(ours, timeout)
    }

    /// Gives `ours` to the process that [listens](Self::listen) at `place`, or soon will, and
    /// returns what that gave.
    ///
    /// # Errors
    /// [`Error::Rendezvous`] if nobody answers in time, the listener refuses, or the text does not
    /// parse.
    pub fn connect<T: FromStr<Err: Display>>(
        place: impl Display,
        ours: impl Display,
        timeout: Duration,
    ) -> Result<T, Error> {
        let deadline = Deadline::after(timeout);
        at(&place, || {
            let ours = Hello::new(1, 2, ours)?;
            protocol::parse(0, &client::exchange(&resolve(&place)?, &ours, deadline)?[0])
        })
    }

    /// Gives `ours` to each of `size` processes, and returns all of theirs in the order of their
    /// ranks. Rank 0 listens at `place`, and the others connect to it.
    ///
    /// # Errors
    /// [`Error::Rendezvous`] if a rank is missing at the timeout, the ranks disagree on `size`,
    /// two have one rank, or a text does not parse.
    pub fn all_gather<T: Display + FromStr<Err: Display>>(
        place: impl Display,
        rank: usize,
        size: usize,
        ours: T,
        timeout: Duration,
    ) -> Result<Vec<T>, Error> {
        let deadline = Deadline::after(timeout);
        let ours = at(&place, || Hello::new(rank, size, ours))?;
        if rank == 0 {
            return Self::open(place)?.gather(&ours, deadline);
        }
        at(&place, || protocol::parse_all(&client::exchange(&resolve(&place)?, &ours, deadline)?))
    }

    /// Starts to listen at `place`. With port 0 the system chooses one.
    ///
    /// # Errors
    /// [`Error::Rendezvous`] if `place` cannot be resolved or bound.
    pub fn open(place: impl Display) -> Result<Self, Error> {
        at(&place, || {
            let listener = TcpListener::bind(&*resolve(&place)?)?;
            listener.set_nonblocking(true)?;
            Ok(Self { addr: listener.local_addr()?, listener })
        })
    }

    /// Stops listening, as dropping does.
    pub fn close(self) {}

    /// Returns the address that the listener is bound to.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Waits for the next process to [`connect`](Self::connect). Gives it `ours`, and returns what
    /// it gave.
    ///
    /// # Errors
    /// [`Error::Rendezvous`] if nobody connects in time, or the text does not parse.
    pub fn accept<T: FromStr<Err: Display>>(
        &self,
        ours: impl Display,
        timeout: Duration,
    ) -> Result<T, Error> {
        at(self.addr, || {
            let (ours, deadline) = (Hello::new(0, 2, ours)?, Deadline::after(timeout));
            server::exchange(&self.listener, &ours, deadline, |texts| protocol::parse(1, &texts[1]))
        })
    }

    fn gather<T: FromStr<Err: Display>>(
        &self,
        ours: &Hello,
        deadline: Deadline,
    ) -> Result<Vec<T>, Error> {
        at(self.addr, || server::exchange(&self.listener, ours, deadline, protocol::parse_all))
    }
}

/// Runs `exchange`, and adds `place` to its error.
fn at<T>(place: impl Display, exchange: impl FnOnce() -> io::Result<T>) -> Result<T, Error> {
    exchange()
        .map_err(|source| Error::Rendezvous { place: place.to_string().trim().into(), source })
}

fn resolve(place: impl Display) -> io::Result<Vec<SocketAddr>> {
    let found = place.to_string().trim().to_socket_addrs();
    found.map(Iterator::collect).map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => io::Error::new(error.kind(), "expected HOST:PORT"),
        _ => error,
    })
}
