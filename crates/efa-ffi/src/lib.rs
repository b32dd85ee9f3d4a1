//! The `efa-ffi` layer.
