//! Checks the two libraries of rdma-core that an adapter needs.

use std::path::Path;

use super::finding::Finding;
use super::loader;

const CHECK: &str = "rdma-core";
/// The oldest release that the hardware backend is written for.
const OLDEST: u32 = 44;

pub fn check() -> Finding {
    let libefa = loader::locate("libibverbs.so.1", "ibv_get_device_list")
        .and_then(|_| loader::locate("libefa.so.1", "efadv_query_device"));
    match libefa {
        Ok(libefa) => evaluate(&libefa),
        // This is only a warning: if rdma-core is needed, the check `device` fails.
        Err(error) => Finding::warn(
            CHECK,
            error,
            "Install it: libibverbs1 and ibverbs-providers on Debian and Ubuntu, libibverbs on \
             Amazon Linux.",
        ),
    }
}

/// Checks the release, which rdma-core puts in the file name, as in `libefa.so.1.2.44.0`.
fn evaluate(libefa: &Path) -> Finding {
    let name = libefa.file_name().unwrap_or_default().to_string_lossy();
    let release = name.split('.').nth(4).and_then(|release| release.parse::<u32>().ok());
    let Some(release) = release else { return Finding::ok(CHECK, libefa.display()) };
    let detail = format!("release {release}, {}", libefa.display());
    match release {
        ..OLDEST => Finding::warn(CHECK, detail, format_args!("Update it to {OLDEST} or later.")),
        _ => Finding::ok(CHECK, detail),
    }
}

#[test]
fn the_release_is_read_from_the_name() {
    use super::finding::Status;

    evaluate(Path::new("/a.b/libefa.so.1.2.44.0")).assert(Status::Ok, "release 44,");
    evaluate(Path::new("/lib/libefa.so.1.1.39.0")).assert(Status::Warn, "44 or later");
    evaluate(Path::new("/lib/libefa.so.1")).assert(Status::Ok, " /lib/libefa.so.1");
}
