//! The fabric that the environment selects.

use efa_rdm::{Error, Fabric, Settings};
use tracing_subscriber::util::SubscriberInitExt;

/// Selects the devices without the library's warning about its choice: the caller prints that.
pub fn select() -> Result<Fabric, Error> {
    select_with(Settings::from_env()?)
}

pub fn select_with(settings: Settings) -> Result<Fabric, Error> {
    let _quiet = tracing_subscriber::registry().set_default();
    Fabric::open(settings)
}
