//! The side of a rendezvous that listens.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::line::{Deadline, Greeting, Lines, OK, PATIENCE, PAUSE, REFUSED, unexpected};

/// Those who wait for the answer, each with its text, by rank.
type Guests = BTreeMap<usize, (TcpStream, String)>;

/// Waits for all other ranks, and lets `read` judge everybody's texts. The guests then get those
/// texts, or else the reason why not.
pub(super) fn receive<T>(
    listener: &TcpListener,
    ours: &Greeting,
    deadline: Deadline,
    read: impl FnOnce(&[String]) -> io::Result<T>,
) -> io::Result<T> {
    let mut guests = Guests::new();
    let outcome = admit_all(listener, ours.size, deadline, &mut guests).and_then(|()| {
        let theirs = guests.values().map(|(_, text)| text);
        let texts: Vec<_> = [&ours.text].into_iter().chain(theirs).cloned().collect();
        Ok((read(&texts)?, format!("{OK}\n{}\n", texts.join("\n"))))
    });
    let (value, answer) =
        outcome.inspect_err(|why| guests.values().for_each(|(guest, _)| refuse(guest, why)))?;
    let mut outcome = Ok(value);
    for (rank, (mut guest, _)) in guests {
        if let Err(error) = guest.write_all(answer.as_bytes()) {
            outcome = Err(io::Error::new(error.kind(), format!("rank {rank} has left: {error}")));
        }
    }
    outcome
}

fn admit_all(
    listener: &TcpListener,
    size: usize,
    deadline: Deadline,
    guests: &mut Guests,
) -> io::Result<()> {
    while guests.len() + 1 < size {
        let left = deadline.left().map_err(|_| missing(guests, size, deadline))?;
        let stream = match listener.accept() {
            Ok((stream, _)) => stream,
            Err(error) if is_passing(&error) => {
                thread::sleep(PAUSE.min(left));
                continue;
            }
            Err(error) => return Err(error),
        };
        // A health check or a port scan is no reason to fail, and nor is a guest that gave up.
        let line = first_line(&stream, Deadline::after(PATIENCE.min(left)));
        let greeting = line.ok().and_then(|line| Greeting::parse(&line));
        if let Some(greeting) = greeting.filter(|_| is_waiting(&stream)) {
            let checked = greeting.and_then(|greeting| check(greeting, size, guests));
            let Greeting { rank, text, .. } = checked.inspect_err(|why| refuse(&stream, why))?;
            guests.insert(rank, (stream, text));
        }
        // Nobody is to get the address of a process that has left meanwhile.
        if guests.len() + 1 == size {
            guests.retain(|_, (guest, _)| is_waiting(guest));
        }
    }
    Ok(())
}

fn is_passing(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionAborted, ConnectionReset, WouldBlock};
    matches!(error.kind(), WouldBlock | ConnectionAborted | ConnectionReset)
}

fn first_line(stream: &TcpStream, deadline: Deadline) -> io::Result<String> {
    // Some systems pass on the listener's mode.
    stream.set_nonblocking(false)?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Lines::new(stream, deadline).read()
}

/// After its greeting a guest is silent, so anything to read is the end of the connection.
fn is_waiting(guest: &TcpStream) -> bool {
    let peeked = guest.set_nonblocking(true).and_then(|()| guest.peek(&mut [0]));
    let is_silent = peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    is_silent && guest.set_nonblocking(false).is_ok()
}

/// A rank that has been started again takes the place of its predecessor.
fn check(greeting: Greeting, our_size: usize, guests: &Guests) -> io::Result<Greeting> {
    let Greeting { rank, size, .. } = greeting;
    if size != our_size {
        Err(unexpected(format!("rank {rank} expects {size} processes, and rank 0 {our_size}")))
    } else if rank == 0 || guests.get(&rank).is_some_and(|(guest, _)| is_waiting(guest)) {
        Err(unexpected(format!("two processes have rank {rank}")))
    } else {
        Ok(greeting)
    }
}

fn refuse(mut guest: &TcpStream, why: &io::Error) {
    _ = guest.write_all(format!("{REFUSED}{why}\n").as_bytes());
}

fn missing(guests: &Guests, size: usize, deadline: Deadline) -> io::Error {
    let ranks: Vec<_> = (1..size).filter(|rank| !guests.contains_key(rank)).take(8).collect();
    let why = match size - 1 - guests.len() {
        _ if size == 2 => "nobody connected".to_owned(),
        count if count == ranks.len() => format!("ranks {ranks:?} of {size} did not connect"),
        count => format!("{count} ranks of {size} did not connect, among them {ranks:?}"),
    };
    io::Error::new(ErrorKind::TimedOut, format!("{why} within {:?}", deadline.timeout))
}
