//! See [`efa_fuzz::ring`].

#![cfg_attr(fuzzing, no_main)]

efa_fuzz::target!(efa_fuzz::ring);
