//! See [`efa_fuzz::packet`].

#![cfg_attr(fuzzing, no_main)]

efa_fuzz::target!(efa_fuzz::packet);
