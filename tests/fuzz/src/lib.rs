//! The fuzz targets, which `cargo xtask fuzz` runs. Each takes any bytes, and panics at a finding.

#![forbid(unsafe_code)]

mod endpoint;
mod packet;

pub use efa_device::internal::shm_fuzz as ring;
pub use efa_device::internal::udp_fuzz as udp;
pub use endpoint::endpoint;
pub use packet::packet;

/// Makes a program of a target: libFuzzer's, or else one that replays the files that it is given.
#[macro_export]
macro_rules! target {
    ($target:path) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| $target(bytes));

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            let mut inputs = std::env::args_os().skip(1).map(std::fs::read);
            inputs.try_for_each(|input| input.map(|bytes| $target(&bytes)))
        }
    };
}

/// Keeps the targets in working order between runs of the fuzzer.
#[cfg(test)]
mod tests {
    fn with_noise(count: u64, target: fn(&[u8])) {
        for seed in 0..count {
            println!("seed {seed}");
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = vec![0; rng.usize(..600)];
            rng.fill(&mut bytes);
            target(&bytes);
        }
    }

    #[test]
    fn endpoint() {
        with_noise(400, super::endpoint);
    }

    #[test]
    fn a_window_that_closes_under_the_read_of_a_write_is_left_alone() {
        super::endpoint(include_bytes!("../inputs/window-closes-under-a-read"));
    }

    #[test]
    fn packet() {
        with_noise(20_000, super::packet);
    }

    #[test]
    fn ring() {
        with_noise(40, super::ring);
    }

    #[test]
    fn udp() {
        with_noise(100, super::udp);
    }
}
