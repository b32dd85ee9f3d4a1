//! The extensions, on a simulated network and on the software devices.

mod futures;
mod gda;
mod immediates;
mod inspection;
mod names;
mod rails;
mod requests;
mod rig;
mod safe;
