//! See [`efa_fuzz::udp`].

#![cfg_attr(fuzzing, no_main)]

efa_fuzz::target!(efa_fuzz::udp);
