//! Readiness of many handles, through the system's thread pool.

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};

use super::pool_wait::PoolWait;
use super::wait::is_ready;
use super::{Event, WaitHandle, lock};

#[derive(Debug)]
pub struct Poller {
    /// The sources, by handle value. Each is either armed or in `fired`.
    sources: Mutex<FxHashMap<usize, (u64, PoolWait)>>,
    fired: Arc<Fired>,
}

#[derive(Debug)]
struct Fired {
    sources: Mutex<FxHashSet<usize>>,
    /// Set while `sources` is not empty.
    event: Event,
}

impl Poller {
    pub fn construct() -> io::Result<Self> {
        let fired = Arc::new(Fired { sources: Mutex::default(), event: Event::construct()? });
        Ok(Self { sources: Mutex::default(), fired })
    }

    pub fn watch(&self, source: impl AsHandle, key: u64) -> io::Result<()> {
        let (id, fired) = (id(&source), self.fired.clone());
        let wait = PoolWait::construct(source.as_handle(), move || {
            let mut sources = lock(&fired.sources);
            sources.insert(id);
            fired.event.set();
        })?;
        lock(&self.sources).entry(id).insert_entry((key, wait)).get().1.arm();
        Ok(())
    }

    pub fn unwatch(&self, source: impl AsHandle) {
        lock(&self.sources).remove(&id(&source));
    }

    pub fn ready(&self, keys: &mut Vec<u64>) {
        self.rearm(|key| keys.push(key));
    }

    pub fn refresh(&self) {
        self.rearm(drop);
    }

    /// The handle stays ready until `ready` or `refresh` finds that no source is.
    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.fired.event.wait_handle()
    }

    fn rearm(&self, mut report: impl FnMut(u64)) {
        let (sources, mut fired) = (lock(&self.sources), lock(&self.fired.sources));
        let had_any = !fired.is_empty();
        fired.retain(|id| {
            let Some((key, wait)) = sources.get(id) else { return false };
            let is_ready = is_ready(wait.wait_handle());
            if is_ready {
                report(*key)
            } else {
                wait.arm()
            }
            is_ready
        });
        if had_any && fired.is_empty() {
            self.fired.event.reset();
        }
    }
}

fn id(source: &impl AsHandle) -> usize {
    source.as_handle().as_raw_handle().addr()
}
