//! The `efa-core` layer.
