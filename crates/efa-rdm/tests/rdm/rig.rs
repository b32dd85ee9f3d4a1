//! Endpoints on a simulated network, and a record of their packets.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use efa_device::Reader;
use efa_device::sim::{SimAttr, SimNet, Verdict};
use efa_rdm::wire::Header;
use efa_rdm::*;

pub const PACKET_SIZE: usize = 256;
pub const EAGER: usize = 100;
pub const MEDIUM: usize = 1000;
pub const LONG: usize = 5000;
pub const WINDOW: usize = 4 * PACKET_SIZE;
/// Each poll takes a virtual microsecond, so this is every test's deadline.
const MAX_STEPS: usize = 200_000;

pub fn sim_attr() -> SimAttr {
    SimAttr::default().packet_size(PACKET_SIZE)
}

pub fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.max_medium_size = MEDIUM;
    settings.max_memcpy_size = 64;
    settings.rx_window_size = WINDOW / PACKET_SIZE;
    settings
}

/// Bytes that differ from those of other seeds and offsets.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub const BOTH: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

pub fn content(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; window.size()];
    window.read(0, &mut bytes).unwrap();
    bytes
}

pub fn encode(header: &Header) -> Vec<u8> {
    let mut bytes = vec![0xff; header.size()];
    header.write(&mut bytes.as_mut_slice().into());
    bytes
}

pub fn decode(bytes: &[u8]) -> (Header, Vec<u8>) {
    let mut reader = Reader::from(bytes);
    (Header::parse(&mut reader).unwrap(), reader.to_vec())
}

pub fn unhex(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).unwrap()
}

/// A packet, as it was about to arrive.
#[derive(Clone, Debug)]
pub struct Seen {
    pub time: Duration,
    pub from: Addr,
    pub to: Addr,
    pub kind: u8,
    pub header: Header,
}

#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<Seen>>>);

impl Log {
    pub fn take(&self) -> Vec<Seen> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// Endpoint `i` is on a host of its own, and is `FiAddr(i)` to those that know it.
pub struct Rig {
    pub net: SimNet,
    pub eps: Vec<Ep>,
    /// The completions that each endpoint has given, and that the test has not taken.
    pub done: Vec<Vec<Completion>>,
}

impl Rig {
    pub fn open(count: usize) -> Self {
        Self::open_with(count, count, sim_attr(), &settings())
    }

    /// Only the first `known` endpoints are put in the address vectors. If `settings` names
    /// a backend they use that, and the simulated network stays empty.
    pub fn open_with(count: usize, known: usize, attr: SimAttr, settings: &Settings) -> Self {
        Self::open_as(count, known, attr, settings, &EpAttr::default())
    }

    pub fn open_as(
        count: usize,
        known: usize,
        attr: SimAttr,
        settings: &Settings,
        ep_attr: &EpAttr,
    ) -> Self {
        let net = SimNet::open(attr);
        let open = |_| {
            let fabric = match settings.backend {
                Some(_) => Fabric::open(settings.clone()).unwrap(),
                None => Fabric::from_device(net.device(), settings.clone()),
            };
            Ep::open(&Av::open(&Domain::open(&fabric, None).unwrap()), ep_attr).unwrap()
        };
        let eps: Vec<_> = (0..count).map(open).collect();
        for ep in &eps {
            eps[..known].iter().for_each(|peer| _ = ep.av().insert(peer.addr()).unwrap());
        }
        Self { net, eps, done: (0..count).map(|_| Vec::new()).collect() }
    }

    /// Records every packet from now on, and lets `judge` decide what becomes of it.
    pub fn watch(&self, mut judge: impl FnMut(&Seen) -> Verdict + Send + 'static) -> Log {
        let (log, net) = (Log::default(), self.net.clone());
        let packets = log.0.clone();
        self.net.set_filter(move |&from, &to, bytes| {
            let seen = Seen { time: net.now(), from, to, kind: bytes[0], header: decode(bytes).0 };
            packets.lock().unwrap().push(seen.clone());
            judge(&seen)
        });
        log
    }

    pub fn buf(&self, at: usize, bytes: &[u8]) -> Buf {
        Buf::copy_of(self.eps[at].av().domain(), bytes).unwrap()
    }

    /// Opens a copy of `bytes` to peers.
    pub fn window(&self, at: usize, bytes: &[u8], access: Access) -> Window {
        Window::open(self.eps[at].av().domain(), self.buf(at, bytes), access).unwrap()
    }

    /// The cause of an operation's failure.
    #[track_caller]
    pub fn fault(&mut self, at: usize, context: u64) -> Fault {
        match self.completion(at, context).result {
            Err(Error::Peer(error)) => error.fault,
            other => panic!("{other:?}"),
        }
    }

    /// Sends the pattern of `context`.
    pub fn send(&mut self, at: usize, len: usize, msg: Msg, context: u64) {
        let buf = self.buf(at, &pattern(context, len));
        self.eps[at].send(buf, msg, context).unwrap();
    }

    pub fn recv(&mut self, at: usize, len: usize, wanted: Match, context: u64) {
        let buf = self.buf(at, &vec![0; len]);
        self.eps[at].recv(buf, wanted, context).unwrap();
    }

    pub fn poll(&mut self, at: usize) {
        self.done[at].extend(std::iter::from_fn(|| self.eps[at].poll()));
    }

    pub fn steps(&mut self, count: usize) {
        (0..count * self.eps.len()).for_each(|turn| self.poll(turn % self.eps.len()));
    }

    #[track_caller]
    pub fn run_until(&mut self, mut is_over: impl FnMut(&mut Self) -> bool) {
        for _ in 0..MAX_STEPS {
            if is_over(self) {
                return;
            }
            self.steps(1);
        }
        panic!("it hangs with {:?}", self.eps.iter().map(Ep::usage).collect::<Vec<_>>());
    }

    #[track_caller]
    pub fn completion(&mut self, at: usize, context: u64) -> Completion {
        let find = |rig: &Self| rig.done[at].iter().position(|done| done.context == context);
        self.run_until(|rig| find(rig).is_some());
        let index = find(self).unwrap();
        self.done[at].remove(index)
    }

    /// Waits for a success with the `len` bytes of the pattern of `context`.
    #[track_caller]
    pub fn expect(&mut self, at: usize, len: usize, context: u64) -> Option<FiAddr> {
        let done = self.completion(at, context);
        assert!(!done.is_recv() || done.len == len, "{done:?}");
        let source = done.source;
        assert!(done.into_buf().unwrap()[..] == pattern(context, len), "wrong bytes in {context}");
        source
    }

    /// Moves one untagged message, and returns its source as the receiver saw it.
    #[track_caller]
    pub fn transfer(&mut self, from: usize, to: usize, len: usize, msg: Msg) -> Option<FiAddr> {
        let context = self.net.now().as_micros() as u64;
        self.recv(to, len, Match::untagged(), context);
        self.send(from, len, msg, context);
        self.expect(from, len, context);
        self.expect(to, len, context)
    }

    /// Runs until nothing is held anywhere. No completion may be left over.
    #[track_caller]
    pub fn finish(&mut self) {
        self.run_until(|rig| rig.net.is_quiet() && rig.eps.iter().all(is_idle));
        self.steps(2);
        assert!(self.done.iter().all(Vec::is_empty), "left over: {:?}", self.done);
        assert_eq!(self.net.violations(), [""; 0]);
    }
}

/// The packet types so far, each once, in order of first use.
pub fn kinds(rig: &mut Rig, log: &Log) -> Vec<u8> {
    rig.finish();
    let mut kinds = Vec::new();
    for seen in log.take() {
        kinds.extend(Some(seen.kind).filter(|kind| !kinds.contains(kind)));
    }
    kinds
}

pub fn is_idle(ep: &Ep) -> bool {
    let Usage { txes, rxes, pkes, requests, posted, unexpected, .. } = ep.usage();
    [txes, rxes, pkes, requests, posted, unexpected] == [0; 6]
}

impl Drop for Rig {
    /// The filter holds the network, and may refuse what closing waits for.
    fn drop(&mut self) {
        self.net.set_filter(|_, _, _| Verdict::Fail(Fault::FLUSHED));
    }
}

pub fn to(peer: u64) -> Msg {
    Msg::to(FiAddr(peer))
}

/// Runs `test` for each seed below `count`, and says which one failed.
pub fn for_each_seed(count: u64, test: impl Fn(u64) + std::panic::RefUnwindSafe) {
    for seed in 0..count {
        assert!(std::panic::catch_unwind(|| test(seed)).is_ok(), "seed {seed} failed");
    }
}
