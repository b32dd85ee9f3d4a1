//! The `efa-device` layer.
