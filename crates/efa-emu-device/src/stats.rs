//! What `--stats` prints.

use std::fmt;

macro_rules! stats {
    ($($count:ident),*) => {
        #[derive(Default)]
        pub struct Stats {
            $(pub $count: u64,)*
        }

        impl fmt::Display for Stats {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("stats")?;
                $(write!(f, " {}={}", stringify!($count), self.$count)?;)*
                Ok(())
            }
        }
    };
}

stats!(
    registrations,
    deregistrations,
    registered_bytes,
    address_handles,
    doorbells,
    sends,
    reads,
    writes,
    bytes,
    receives_posted,
    rnr,
    errors,
    inline,
    high_pps,
    low_latency_qps
);
