//! See [`efa_fuzz::endpoint`].

#![cfg_attr(fuzzing, no_main)]

efa_fuzz::target!(efa_fuzz::endpoint);
