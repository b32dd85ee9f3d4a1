//! Checks the default device and shared memory, by sending messages over each.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use efa_rdm::{Backend, Error, Fabric, Settings};

use super::exchange::{Exchange, SIZES};
use super::finding::Finding;
use crate::units;

/// The timeout for one message. It is long, because a hung job may be keeping the cores busy.
const TIMEOUT: Duration = Duration::from_secs(20);

pub fn check(fabric: &Result<Fabric, Error>) -> [Finding; 2] {
    let settings = fabric.as_ref().map(Fabric::settings).cloned().unwrap_or_default();
    [device(fabric), shared_memory(settings)]
}

fn device(fabric: &Result<Fabric, Error>) -> Finding {
    const CHECK: &str = "device";
    let fabric = match fabric {
        Ok(fabric) => fabric,
        Err(error) => {
            return Finding::fail(
                CHECK,
                error,
                "No program can start. Fix any failure above first.",
            );
        }
    };
    let name = fabric.devices().next().map_or("", |device| &device.name);
    match loop_back(fabric.settings()) {
        Ok(()) => Finding::ok(CHECK, format_args!("{name} carries messages: {}", fabric.reason())),
        Err(error) => Finding::fail(
            CHECK,
            format_args!("{name} carries no messages within this host: {error:#}"),
            "Fix that error. If it names no cause, look in `dmesg`.",
        ),
    }
}

fn shared_memory(mut settings: Settings) -> Finding {
    const CHECK: &str = "shared memory";
    if !settings.enable_shm_transfer && settings.backend != Some(Backend::Shm) {
        let detail = "FI_EFA_ENABLE_SHM_TRANSFER turns it off";
        return Finding::warn(CHECK, detail, "Unset that, or peers on this host are slower.");
    }
    settings.backend = Some(Backend::Shm);
    match loop_back(&settings) {
        Ok(()) => Finding::ok(CHECK, "carries messages"),
        Err(error) => Finding::fail(
            CHECK,
            error,
            "A sandbox must have /proc, and allow `memfd_create` and abstract Unix sockets. \
             FI_EFA_ENABLE_SHM_TRANSFER=no does without, more slowly.",
        ),
    }
}

/// Exchanges messages between two endpoints of this process.
fn loop_back(settings: &Settings) -> Result<()> {
    let (mut one, mut other) = (Exchange::construct(settings)?, Exchange::construct(settings)?);
    let (to_other, to_one) = (one.insert(other.ep().addr())?, other.insert(one.ep().addr())?);
    let mut swap = |size| {
        one.start(to_other, size)?;
        other.start(to_one, size)?;
        let deadline = Instant::now() + TIMEOUT;
        while [one.poll()?, other.poll()?] != [true; 2] {
            ensure!(Instant::now() < deadline, "nothing came within {TIMEOUT:?}");
            thread::yield_now();
        }
        Ok(())
    };
    SIZES.into_iter().try_for_each(|size| swap(size).with_context(|| units::size(size)))
}
