use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::{self, JoinHandle};

use super::*;
use crate::Addr;

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(100);

fn addr(rank: usize) -> Addr {
    Addr { gid: [1; 16], qpn: rank as u16, connid: 7, host: 9 }
}

fn open() -> Rendezvous {
    Rendezvous::open(" 127.0.0.1:0\r\n").unwrap()
}

fn connect(place: SocketAddr, ours: impl Display + Send + 'static) -> Client<Addr> {
    thread::spawn(move || Rendezvous::connect(place, ours, LONG))
}

type Client<T> = JoinHandle<Result<T, Error>>;

fn join(server: &Rendezvous, rank: usize, size: usize) -> Client<Vec<Addr>> {
    let place = server.addr();
    thread::spawn(move || Rendezvous::all_gather(place, rank, size, addr(rank), LONG))
}

fn gather(server: &Rendezvous, size: usize, timeout: Duration) -> Result<Vec<Addr>, Error> {
    server.gather(&Hello::new(0, size, addr(0)).unwrap(), Deadline::after(timeout))
}

/// A client whose hello is there before the server looks.
fn say_hello(server: &Rendezvous, line: impl Display) -> TcpStream {
    let mut stream = TcpStream::connect(server.addr()).unwrap();
    stream.set_read_timeout(Some(LONG)).unwrap();
    stream.write_all(line.to_string().as_bytes()).unwrap();
    stream
}

#[track_caller]
fn fails<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert!(
        matches!(&error, Error::Rendezvous { source, .. } if source.kind() == kind),
        "{error:?}"
    );
}

#[test]
fn one_peer_after_another_is_met() {
    let server = open();
    for rank in 1..3 {
        let client = connect(server.addr(), addr(rank));
        assert_eq!(server.accept::<Addr>(addr(0), LONG).unwrap(), addr(rank));
        assert_eq!(client.join().unwrap().unwrap(), addr(0));
    }
}

#[test]
fn a_client_tries_until_the_listener_is_there() {
    let server = open();
    let client = connect(server.addr(), addr(1));
    // As a tunnel does that has nothing behind it.
    let deadline = Deadline::after(LONG);
    while server.listener.accept().is_err() {
        thread::sleep(deadline.left().unwrap().min(protocol::RETRY_DELAY));
    }
    assert_eq!(server.accept::<Addr>(addr(0), LONG).unwrap(), addr(1));
    assert_eq!(client.join().unwrap().unwrap(), addr(0));
}

#[test]
fn all_ranks_get_all_addresses_in_order() {
    let (server, all) = (open(), Vec::from_iter((0..5).map(addr)));
    let clients = [3, 1, 4, 2].map(|rank| join(&server, rank, 5));
    assert_eq!(gather(&server, 5, LONG).unwrap(), all);
    clients.into_iter().for_each(|client| assert_eq!(client.join().unwrap().unwrap(), all));
    assert_eq!(Rendezvous::all_gather("127.0.0.1:0", 0, 1, addr(0), LONG).unwrap(), [addr(0)]);
}

#[test]
fn other_protocols_and_clients_that_gave_up_are_passed_over() {
    let server = open();
    let _non_client = say_hello(&server, "GET / HTTP/1.1\r\n\r\n");
    drop(say_hello(&server, ""));
    fails(Rendezvous::connect::<Addr>(server.addr(), addr(2), SHORT), ErrorKind::TimedOut, "100ms");
    let client = connect(server.addr(), addr(1));
    assert_eq!(server.accept::<Addr>(addr(0), LONG).unwrap(), addr(1));
    assert_eq!(client.join().unwrap().unwrap(), addr(0));
}

#[test]
fn a_rank_that_leaves_is_waited_for_again() {
    let server = open();
    let first = say_hello(&server, Hello::new(1, 3, addr(9)).unwrap());
    let mut non_client = say_hello(&server, "\n");
    thread::scope(|scope| {
        let all = scope.spawn(|| gather(&server, 3, LONG));
        assert_eq!(non_client.read(&mut [0]).unwrap(), 0, "the server has got past `first`");
        drop(first);
        let _second = say_hello(&server, Hello::new(2, 3, addr(2)).unwrap());
        let again = join(&server, 1, 3);
        assert_eq!(all.join().unwrap().unwrap(), [0, 1, 2].map(addr));
        assert_eq!(again.join().unwrap().unwrap(), [0, 1, 2].map(addr));
    });
}

#[test]
fn a_deadline_says_who_is_missing_to_all_who_came() {
    fails(Rendezvous::listen::<Addr>("127.0.0.1:0", 0, SHORT), ErrorKind::TimedOut, "nobody");
    // Bound, so that it stays ours, but not listening.
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let place = socket.local_addr().unwrap().as_socket().unwrap();
    fails(Rendezvous::connect::<Addr>(place, 0, SHORT), ErrorKind::TimedOut, &place.to_string());

    let (server, mut answer) = (open(), String::new());
    let mut client = say_hello(&server, Hello::new(2, 4, addr(2)).unwrap());
    fails(gather(&server, 4, 10 * SHORT), ErrorKind::TimedOut, "ranks [1, 3] of 4");
    client.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("ranks [1, 3] of 4"), "{answer}");
}

#[test]
fn both_sides_hear_of_a_disagreement() {
    let server = open();
    for (ranks, size, cause) in [(&[1][..], 4, "expects 4"), (&[2, 2], 3, "two processes")] {
        let clients: Vec<_> = ranks.iter().map(|&rank| join(&server, rank, size)).collect();
        fails(gather(&server, 3, LONG), ErrorKind::InvalidData, cause);
        for client in clients {
            fails(client.join().unwrap(), ErrorKind::InvalidData, cause);
        }
    }
    let client = connect(server.addr(), "hello");
    fails(server.accept::<Addr>(addr(0), LONG), ErrorKind::InvalidData, "\"hello\" is not");
    fails(client.join().unwrap(), ErrorKind::InvalidData, "\"hello\" is not");

    let _newer = say_hello(&server, "efa-rs-rendezvous 2 anything\n");
    fails(server.accept::<Addr>(addr(0), LONG), ErrorKind::InvalidData, "version \"2\"");
}

#[test]
fn bad_arguments_are_named() {
    let (server, invalid) = (open(), ErrorKind::InvalidInput);
    for place in ["", "7471", "127.0.0.1", "127.0.0.1:port"] {
        fails(Rendezvous::open(place), invalid, "expected HOST:PORT");
    }
    fails(Rendezvous::all_gather(server.addr(), 2, 2, 0, LONG), invalid, "no rank 2 among 2");
    fails(server.accept::<Addr>("two\nlines", LONG), invalid, "one line");
    fails(Rendezvous::open(server.addr()), ErrorKind::AddrInUse, &server.addr().to_string());
}
