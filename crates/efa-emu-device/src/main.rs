//! The first process of a world that opens an adapter starts this, with the world's listening
//! socket as its standard input. It ends when the last such process has.

#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
#[allow(unsafe_code)]
fn main() -> std::io::Result<()> {
    use std::os::fd::AsFd;

    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use rustix::thread::{CpuSet, sched_setaffinity, set_current_timer_slack};

    if !rustix::net::sockopt::socket_acceptconn(std::io::stdin()).unwrap_or(false) {
        eprintln!("error: this program is part of `efa emu`, which starts it when it is needed");
        std::process::exit(2);
    }
    // It serves other jobs too, so it keeps no descriptor, signal or limit of its parent's.
    // SAFETY: there is one thread, and it has opened nothing yet.
    unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        if libc::daemon(0, 1) != 0 {
            return Err(std::io::Error::last_os_error());
        }
    }
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let mut cpus = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| cpus.set(cpu));
    _ = sched_setaffinity(None, &cpus);
    // The default slack is five times the shortest sleep.
    _ = set_current_timer_slack(Some(std::num::NonZero::<u64>::MIN));
    Ok(efa_emu_device::serve(std::io::stdin().as_fd())?)
}

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
fn main() -> Result<(), &'static str> {
    Err("the emulator needs 64-bit Linux")
}
