//! What the engine's threads have to tell Python. They never take the GIL, since a thread that holds
//! it for long would stop every transfer. A Python thread takes this queue's items instead.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::task::{Wake, Waker};
use std::time::Duration;

use pyo3::prelude::*;

/// The queue that gets the warnings. A forked child makes a new one.
static g_log: Mutex<Option<mpsc::Sender<Item>>> = Mutex::new(None);

#[derive(IntoPyObject)]
enum Item {
    Token(u64),
    Warning(String),
}

#[pyclass(frozen, module = "efa._native")]
pub struct Wakeups {
    sender: mpsc::Sender<Item>,
    receiver: Mutex<mpsc::Receiver<Item>>,
}

struct TokenWaker(mpsc::Sender<Item>, u64);

impl Wake for TokenWaker {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(Item::Token(self.1));
    }
}

/// Gets each line of the log in one call.
struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let warning = Item::Warning(String::from_utf8_lossy(line).trim().into());
        _ = g_log.lock().map(|log| log.as_ref().map(|queue| queue.send(warning)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Wakeups {
    pub fn waker(&self, token: u64) -> Waker {
        Arc::new(TokenWaker(self.sender.clone(), token)).into()
    }
}

#[pymethods]
impl Wakeups {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        _ = g_log.try_lock().map(|mut log| log.replace(sender.clone()));
        let log =
            tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(|| Log);
        _ = log.without_time().with_level(false).with_target(false).try_init();
        Self { sender, receiver: Mutex::new(receiver) }
    }

    /// Waits for a token or a warning. It also returns now and then with none, because PyO3 releases
    /// the arrays of dropped regions only when it gets the GIL.
    fn next(&self, py: Python<'_>) -> Option<Item> {
        py.detach(|| {
            self.receiver
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .recv_timeout(Duration::from_millis(500))
                .ok()
        })
    }

    fn put(&self, token: u64) {
        self.waker(token).wake();
    }
}
