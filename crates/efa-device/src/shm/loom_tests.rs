//! Models of the ring and the doorbell, checked by loom.
