//! The device that a program would get, and shared memory, each tried with real messages.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use efa_rdm::{Backend, Error, Fabric, Settings};

use super::exchange::{Exchange, SIZES};
use super::finding::Finding;
use crate::units;

/// For one message, on a machine that a hung job keeps busy.
const PATIENCE: Duration = Duration::from_secs(20);

pub fn check(fabric: &Result<Fabric, Error>, has_adapter: bool) -> [Finding; 2] {
    let settings = fabric.as_ref().map(Fabric::settings).cloned().unwrap_or_default();
    [device(fabric, has_adapter), shared_memory(settings)]
}

fn device(fabric: &Result<Fabric, Error>, has_adapter: bool) -> Finding {
    const CHECK: &str = "device";
    let fabric = match fabric {
        Ok(fabric) => fabric,
        Err(error) => return Finding::fail(CHECK, error, unopened(error, has_adapter)),
    };
    let name = fabric.devices().next().map_or("", |device| &device.name);
    match loop_back(fabric.settings()) {
        Ok(()) => Finding::ok(CHECK, format_args!("{name} carries messages: {}", fabric.reason())),
        Err(error) => Finding::fail(
            CHECK,
            format_args!("{name} carries no messages within this host: {error:#}"),
            "Mend what that names. If it names nothing, look in `dmesg`.",
        ),
    }
}

fn unopened(error: &Error, has_adapter: bool) -> &'static str {
    if has_adapter && !cfg!(feature = "verbs") && matches!(error, Error::Device(_)) {
        "This `efa` cannot try an adapter, though other programs may. Use that of `cargo xtask \
         dist`, or install it again with `--features verbs` and CMAKE=true."
    } else {
        "No program can start. Mend any failure above first."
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

/// Between two endpoints of this process.
fn loop_back(settings: &Settings) -> Result<()> {
    let (mut one, mut other) = (Exchange::construct(settings)?, Exchange::construct(settings)?);
    let (to_other, to_one) = (one.meet(other.ep().addr())?, other.meet(one.ep().addr())?);
    let mut swap = |size| {
        one.start(to_other, size)?;
        other.start(to_one, size)?;
        let deadline = Instant::now() + PATIENCE;
        while [one.poll()?, other.poll()?] != [true; 2] {
            ensure!(Instant::now() < deadline, "nothing came within {PATIENCE:?}");
            thread::yield_now();
        }
        Ok(())
    };
    SIZES.into_iter().try_for_each(|size| swap(size).with_context(|| units::size(size)))
}
