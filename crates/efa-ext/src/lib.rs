//! The `efa-ext` layer.
