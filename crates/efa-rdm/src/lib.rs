//! The `efa-rdm` layer.
