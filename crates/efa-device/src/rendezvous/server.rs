//! The side of the bootstrap exchange that listens.

use std::collections::BTreeMap;
use std::io::{self, BufReader, ErrorKind, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use super::protocol::{
    CONNECTION_TIMEOUT, Deadline, Hello, OK, REFUSED, RETRY_DELAY, Timed, read_line, unexpected,
};

/// The clients that wait for the answer, each with its text, by rank.
type Clients = BTreeMap<usize, (TcpStream, String)>;

/// Waits for all other ranks, and parses all texts with `read`. The clients then get those
/// texts, or else the reason why not.
pub(super) fn exchange<T>(
    listener: &TcpListener,
    ours: &Hello,
    deadline: Deadline,
    read: impl FnOnce(&[String]) -> io::Result<T>,
) -> io::Result<T> {
    let mut clients = Clients::new();
    let outcome = accept_all(listener, ours.size, deadline, &mut clients).and_then(|()| {
        let theirs = clients.values().map(|(_, text)| text);
        let texts: Vec<_> = [&ours.text].into_iter().chain(theirs).cloned().collect();
        Ok((read(&texts)?, format!("{OK}\n{}\n", texts.join("\n"))))
    });
    let (value, answer) =
        outcome.inspect_err(|why| clients.values().for_each(|(client, _)| refuse(client, why)))?;
    let mut outcome = Ok(value);
    for (rank, (mut client, _)) in clients {
        if let Err(error) = client.write_all(answer.as_bytes()) {
            outcome = Err(io::Error::new(error.kind(), format!("rank {rank} has left: {error}")));
        }
    }
    outcome
}

fn accept_all(
    listener: &TcpListener,
    size: usize,
    deadline: Deadline,
    clients: &mut Clients,
) -> io::Result<()> {
    while clients.len() + 1 < size {
        let left = deadline.left().map_err(|_| missing(clients, size, deadline))?;
        let stream = match listener.accept() {
            Ok((stream, _)) => stream,
            Err(error) if is_transient(&error) => {
                thread::sleep(RETRY_DELAY.min(left));
                continue;
            }
            Err(error) => return Err(error),
        };
        // A health check or a port scan is no reason to fail, and nor is a client that gave up.
        let line = first_line(&stream, Deadline::after(CONNECTION_TIMEOUT.min(left)));
        let hello = line.ok().and_then(|line| Hello::parse(&line));
        if let Some(hello) = hello.filter(|_| is_waiting(&stream)) {
            let checked = hello.and_then(|hello| check(hello, size, clients));
            let Hello { rank, text, .. } = checked.inspect_err(|why| refuse(&stream, why))?;
            clients.insert(rank, (stream, text));
        }
        // Drop the clients that have disconnected, so that nobody gets a stale address.
        if clients.len() + 1 == size {
            clients.retain(|_, (client, _)| is_waiting(client));
        }
    }
    Ok(())
}

fn is_transient(error: &io::Error) -> bool {
    use ErrorKind::{ConnectionAborted, ConnectionReset, WouldBlock};
    matches!(error.kind(), WouldBlock | ConnectionAborted | ConnectionReset)
}

fn first_line(stream: &TcpStream, deadline: Deadline) -> io::Result<String> {
    // On some systems an accepted socket inherits the listener's non-blocking mode.
    stream.set_nonblocking(false)?;
    stream.set_write_timeout(Some(CONNECTION_TIMEOUT))?;
    read_line(&mut BufReader::new(Timed(stream, deadline)))
}

/// After its hello a client is silent, so anything to read is the end of the connection.
fn is_waiting(client: &TcpStream) -> bool {
    let peeked = client.set_nonblocking(true).and_then(|()| client.peek(&mut [0]));
    let is_silent = peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    is_silent && client.set_nonblocking(false).is_ok()
}

/// A rank that has been started again takes the place of its predecessor.
fn check(hello: Hello, our_size: usize, clients: &Clients) -> io::Result<Hello> {
    let Hello { rank, size, .. } = hello;
    if size != our_size {
        Err(unexpected(format!("rank {rank} expects {size} processes, and rank 0 {our_size}")))
    } else if rank == 0 || clients.get(&rank).is_some_and(|(client, _)| is_waiting(client)) {
        Err(unexpected(format!("two processes have rank {rank}")))
    } else {
        Ok(hello)
    }
}

fn refuse(mut client: &TcpStream, why: &io::Error) {
    _ = client.write_all(format!("{REFUSED}{why}\n").as_bytes());
}

fn missing(clients: &Clients, size: usize, deadline: Deadline) -> io::Error {
    let ranks: Vec<_> = (1..size).filter(|rank| !clients.contains_key(rank)).take(8).collect();
    let why = match size - 1 - clients.len() {
        _ if size == 2 => "nobody connected".to_owned(),
        count if count == ranks.len() => format!("ranks {ranks:?} of {size} did not connect"),
        count => format!("{count} ranks of {size} did not connect, among them {ranks:?}"),
    };
    io::Error::new(ErrorKind::TimedOut, format!("{why} within {:?}", deadline.timeout))
}
