//! The side of the bootstrap exchange that connects.

use std::io::{self, BufReader, ErrorKind, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use super::protocol::{
    CONNECTION_TIMEOUT, Deadline, Hello, OK, REFUSED, RETRY_DELAY, Timed, read_line, unexpected,
};

/// Returns each rank's text. It tries each of `addrs` until a server answers.
pub(super) fn exchange(
    addrs: &[SocketAddr],
    ours: &Hello,
    deadline: Deadline,
) -> io::Result<Vec<String>> {
    let mut why = "nobody answered".to_owned();
    for addr in addrs.iter().cycle() {
        let Ok(left) = deadline.left() else { break };
        let answer =
            connect(addr, left.min(CONNECTION_TIMEOUT)).map(|stream| ask(&stream, ours, deadline));
        match answer {
            Ok(Ok(texts)) => return Ok(texts),
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => return Err(error),
            // A tunnel takes the connection, and closes it, while nobody listens behind it.
            Ok(Err(error)) => why = format!("connected, but had no answer ({error})"),
            Err(error) => why = format!("nobody listens there, or a firewall is between ({error})"),
        }
        thread::sleep(RETRY_DELAY);
    }
    Err(io::Error::new(ErrorKind::TimedOut, format!("gave up after {:?}: {why}", deadline.timeout)))
}

fn connect(addr: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let stream = TcpStream::connect_timeout(addr, timeout)?;
    // Retrying a free port of this host ends in a TCP self-connection, from that same port.
    if stream.local_addr()? == *addr {
        // Reset it, because TIME_WAIT would keep the port from the server for a minute.
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

fn ask(mut stream: &TcpStream, ours: &Hello, deadline: Deadline) -> io::Result<Vec<String>> {
    stream.set_write_timeout(Some(deadline.left()?))?;
    stream.write_all(ours.to_string().as_bytes())?;
    let mut reader = BufReader::new(Timed(stream, deadline));
    let answer = read_line(&mut reader)?.replace(char::is_control, "");
    match answer.strip_prefix(REFUSED) {
        Some(why) => Err(unexpected(format!("the listener gave up: {why}"))),
        None if answer == OK => (0..ours.size).map(|_| read_line(&mut reader)).collect(),
        None => {
            Err(unexpected(format!("another program listens there, and said \"{answer:.60}\"")))
        }
    }
}
