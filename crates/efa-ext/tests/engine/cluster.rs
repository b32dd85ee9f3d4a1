//! Engines on a simulated network, and an executor that polls a future only when it has been woken.

use std::cell::{Cell, RefCell};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use efa_ext::device::Gid;
use efa_ext::device::sim::{SimAttr, SimNet};
use efa_ext::*;

pub const BOTH: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);
pub const SECOND: Duration = Duration::from_secs(1);
pub const PEER_TIMEOUT: Duration = Duration::from_secs(3);
/// In virtual time.
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Node {
    pub engine: Engine,
    pub gids: Vec<Gid>,
    pub driver: RefCell<Option<Driver>>,
    /// As after SIGSTOP: its adapters still work.
    pub is_stopped: Cell<bool>,
}

pub struct Cluster {
    pub net: SimNet,
    pub nodes: Vec<Node>,
    idle: Cell<Duration>,
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub fn adapter(seed: u64) -> SimAttr {
    SimAttr::default()
        .seed(seed)
        .max_delay(Duration::from_micros(50))
        .rdma_read(true)
        .rdma_write(true)
}

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn bytes(region: &Region, range: std::ops::Range<usize>) -> Vec<u8> {
    let mut bytes = vec![0; range.len()];
    region.part(range).unwrap().read(0, &mut bytes).unwrap();
    bytes
}

pub fn all(region: &Region) -> Vec<u8> {
    bytes(region, 0..region.size())
}

pub fn fault<T: std::fmt::Debug>(result: Result<T, Error>) -> Fault {
    match result {
        Err(Error::Peer(error)) => error.fault,
        other => panic!("{other:?} is no peer's failure"),
    }
}

#[track_caller]
pub fn says<T: std::fmt::Debug, E: std::fmt::Display>(result: Result<T, E>, words: &str) {
    let text = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(text.contains(words), "{text}");
}

/// Polls all of `futures` until they are done.
pub async fn join(mut futures: Vec<Pin<Box<dyn Future<Output = ()> + '_>>>) {
    std::future::poll_fn(|context| {
        futures.retain_mut(|future| future.as_mut().poll(context).is_pending());
        if futures.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}

impl Cluster {
    /// `rails` has the number of rails of each node.
    pub fn open(attr: SimAttr, rails: &[usize]) -> Self {
        let mut cluster =
            Self { net: SimNet::open(attr), nodes: Vec::new(), idle: Cell::default() };
        rails.iter().for_each(|&count| cluster.add(count));
        cluster
    }

    pub fn add(&mut self, rails: usize) {
        let open =
            |_| Domain::open(&Fabric::from_device(self.net.device(), Settings::default()), None);
        let domains = Vec::from_iter((0..rails).map(|rail| open(rail).unwrap()));
        let attr = EngineAttr::default().peer_timeout(PEER_TIMEOUT);
        let (engine, driver) = Engine::open_with_driver(&domains, &attr).unwrap();
        let gids = engine.addr().rails().iter().map(|addr| addr.gid).collect();
        self.nodes.push(Node {
            engine,
            gids,
            driver: Some(driver).into(),
            is_stopped: false.into(),
        });
    }

    pub fn engine(&self, node: usize) -> &Engine {
        &self.nodes[node].engine
    }

    pub fn peer(&self, from: usize, to: usize) -> Peer {
        self.engine(from).connect(self.engine(to).addr()).unwrap()
    }

    pub fn register(&self, node: usize, bytes: Vec<u8>) -> Region {
        self.run(self.engine(node).register(bytes, BOTH)).unwrap()
    }

    pub fn stats(&self, node: usize) -> EngineStats {
        self.run(self.engine(node).stats()).unwrap()
    }

    pub fn cut_off(&self, node: usize, rail: usize, is_cut_off: bool) {
        self.net.cut_off(self.nodes[node].gids[rail], is_cut_off);
    }

    /// Ends a node's process. With `is_silent`, its host goes too.
    pub fn kill(&self, node: usize, is_silent: bool) {
        let Node { gids, driver, engine, .. } = &self.nodes[node];
        // So that closing delivers nothing, and takes no time.
        gids.iter().for_each(|&gid| self.net.cut_off(gid, true));
        engine.addr().rails().iter().filter(|_| is_silent).for_each(|addr| self.net.kill(addr));
        drop(driver.take());
        gids.iter().for_each(|&gid| self.net.cut_off(gid, is_silent));
    }

    pub fn step(&self) {
        let running = self.nodes.iter().filter(|node| !node.is_stopped.get());
        let progress =
            |node: &Node| node.driver.borrow_mut().as_mut().is_some_and(Driver::progress);
        let has_worked = running.fold(false, |has_worked, node| progress(node) | has_worked);
        let idle = (self.idle.get() * 2 + Duration::from_micros(1)).min(Duration::from_millis(10));
        self.idle.set(if has_worked { Duration::ZERO } else { idle });
        self.net.advance(self.idle.get());
    }

    pub fn pass(&self, time: Duration) {
        assert!(self.run_for(time, std::future::pending::<()>(), || {}).is_none());
    }

    #[track_caller]
    pub fn run<T>(&self, future: impl IntoFuture<Output = T>) -> T {
        self.run_with(future, || {})
    }

    /// Calls `each_step` between the rounds of the drivers.
    #[track_caller]
    pub fn run_with<T>(&self, future: impl IntoFuture<Output = T>, each_step: impl FnMut()) -> T {
        self.run_for(DEADLINE, future, each_step).expect("it hangs")
    }

    pub fn run_for<T>(
        &self,
        time: Duration,
        future: impl IntoFuture<Output = T>,
        mut each_step: impl FnMut(),
    ) -> Option<T> {
        let (woken, mut future) = (Arc::new(Woken(true.into())), pin!(future.into_future()));
        let (waker, end) = (Waker::from(Arc::clone(&woken)), self.net.now() + time);
        while self.net.now() < end {
            if woken.0.swap(false, Relaxed)
                && let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return Some(output);
            }
            each_step();
            self.step();
        }
        None
    }
}

/// Node 0 has a source, and node 1 a target of zeros that it has granted to node 0.
pub struct Pair {
    pub cluster: Cluster,
    pub source: Region,
    pub target: Region,
    pub to_target: Peer,
    pub to_source: Peer,
    pub grant: Grant,
}

impl Pair {
    pub fn open(attr: SimAttr, rails: &[usize], len: usize) -> Self {
        let cluster = Cluster::open(attr, rails);
        let (source, target) =
            (cluster.register(0, pattern(1, len)), cluster.register(1, vec![0; len]));
        let (to_target, to_source) = (cluster.peer(0, 1), cluster.peer(1, 0));
        let grant = to_source.grant(&target).unwrap();
        Self { cluster, source, target, to_target, to_source, grant }
    }

    pub fn write(&self, layout: &Layout) -> Request {
        Request::write(&self.to_target, &self.source, self.grant.descriptor(), layout)
    }

    pub fn write_all(&self) -> Request {
        self.write(&Layout::whole(self.source.size()))
    }

    pub fn start(&self, request: Request) -> Transfer {
        self.cluster.engine(0).start(&request).unwrap()
    }

    /// Makes every rail of the source take a second for `bytes`.
    pub fn slow_down(&self, bytes: u64) {
        self.cluster.nodes[0].gids.iter().for_each(|&gid| self.cluster.net.set_speed(gid, bytes));
    }

    /// Returns the bytes that each rail of the source has written.
    pub fn written(&self) -> Vec<u64> {
        self.cluster.stats(0).rails.iter().map(|rail| rail.counters.bytes_written).collect()
    }
}
