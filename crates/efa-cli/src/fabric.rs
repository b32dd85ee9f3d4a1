//! The fabric that the environment selects.

use efa_rdm::{Error, Fabric, Settings};
use tracing_subscriber::util::SubscriberInitExt;

/// Opens the fabric without logging the library's fallback warning: the caller prints the choice.
pub fn select() -> Result<Fabric, Error> {
    select_with(Settings::from_env()?)
}

pub fn select_with(settings: Settings) -> Result<Fabric, Error> {
    let _quiet = tracing_subscriber::registry().set_default();
    Fabric::open(settings)
}
