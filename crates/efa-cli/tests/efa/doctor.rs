//! `efa doctor`, on made-up machines. `cargo xtask fabtest tool` adds libfabric and the emulator.

use std::fs;
use std::io::{self, Write};
use std::net::{TcpListener, UdpSocket};
use std::thread;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::{Ended, finish, listen, run};

const UDP: (&str, &str) = ("FI_EFA_BACKEND", "udp");

fn sysfs(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }
    root
}

fn at(sysfs: &TempDir) -> (&str, &str) {
    ("SYSFS_PATH", sysfs.path().to_str().unwrap())
}

/// Asserts that the exit status follows the findings, and that each problem has advice.
#[track_caller]
fn findings(ended: &Ended) -> Vec<Value> {
    let report = ended.json();
    let findings = report["findings"].as_array().unwrap().clone();
    let is_healthy = findings.iter().all(|it| it["status"] != "fail");
    assert_eq!((&report["healthy"], ended.code()), (&json!(is_healthy), i32::from(!is_healthy)));
    assert!(findings.iter().all(|it| (it["status"] == "ok") == it["advice"].is_null()), "{report}");
    findings
}

#[track_caller]
fn assert_finds(ended: &Ended, check: &str, status: &str, says: &str) {
    let fits = |it: &Value| it["check"] == check && it["status"] == status;
    let is_found = findings(ended).iter().any(|it| fits(it) && it.to_string().contains(says));
    assert!(is_found, "no {check} is {status} and says {says:?}: {}", ended.out);
}

#[test]
fn a_machine_without_an_adapter_is_healthy() {
    let sysfs = sysfs(&[]);
    let text = run(&["doctor"], &[at(&sysfs), ("FI_EFA_BACKEND", "")]).quietly().out;
    assert!(text.contains("ok    device         udp carries messages"), "{text}");
    assert!(text.contains("ok    shared memory") && text.contains("\n0 failures, "), "{text}");
}

#[test]
fn each_bad_setting_is_named() {
    let ended = run(&["doctor", "--json"], &[("FI_EFA_FORK_SAFE", "2")]);
    assert_finds(&ended, "settings", "warn", "It counts as unset");
    let set = [("FI_EFA_PEER_TIMEOUT", "lots"), ("FI_EFA_RX_SZIE", "1k"), ("FI_EFA_USE_SM2", "1")];
    let ended = run(&["doctor", "--json"], &set);
    assert_finds(&ended, "settings", "fail", "FI_EFA_PEER_TIMEOUT");
    assert_finds(&ended, "settings", "warn", "Did you mean FI_EFA_RX_SIZE?");
    assert_finds(&ended, "settings", "warn", "FI_EFA_USE_SM2 has no effect");
}

#[test]
#[cfg(target_os = "linux")]
fn an_adapter_without_a_driver_is_a_failure_unless_it_is_done_without() {
    let function = "bus/pci/devices/0000:00:06.0";
    let sysfs = sysfs(&[
        (&format!("{function}/vendor"), "0x1d0f"),
        (&format!("{function}/device"), "0xefa1"),
    ]);
    let advice = "No program can start";
    for (backend, driver, device, says) in [("", "fail", "fail", advice), ("udp", "warn", "ok", "")]
    {
        let ended = run(&["doctor", "--json"], &[at(&sysfs), ("FI_EFA_BACKEND", backend)]);
        assert_finds(&ended, "driver", driver, "modprobe efa");
        assert_finds(&ended, "device", device, says);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_libfabric_that_is_not_there_is_told_how_to_get() {
    let ended = run(&["doctor", "--json", "--libfabric", "absent/libfabric.so.1"], &[]);
    assert_finds(&ended, "libfabric", "fail", "Install libfabric1");
}

#[test]
fn both_ends_of_a_good_path_say_so() {
    // A send is then refused until the last is done with.
    let settings = [UDP, ("FI_EFA_TX_SIZE", "1")];
    let (listener, place) = listen(&["doctor", "--json"], &settings);
    for ended in [run(&["doctor", &place, "--json"], &settings), finish(listener)] {
        assert_finds(&ended, "path", "ok", "8 B over udp went each way");
        assert_finds(&ended, "path", "ok", "2 MiB over udp went each way");
        assert_eq!(ended.code(), 0);
    }
}

#[test]
fn both_ends_hear_why_they_cannot_talk() {
    let (listener, place) = listen(&["doctor", "--json"], &[UDP]);
    let caller = run(&["doctor", &place, "--json"], &[]);
    assert_finds(&caller, "peer", "fail", "it uses udp, and this host shm");
    assert_finds(&finish(listener), "peer", "fail", "it uses shm, and this host udp");

    let (listener, place) = listen(&["doctor", "--json"], &[("FI_EFA_PEER_TIMEOUT", "lots")]);
    assert_finds(&run(&["doctor", &place, "--json"], &[]), "peer", "fail", "FI_EFA_PEER_TIMEOUT");
    assert_finds(&finish(listener), "peer", "fail", "this host has no endpoint");

    let (listener, place) = listen(&["perf"], &[]);
    assert_finds(&run(&["doctor", &place, "--json"], &[]), "peer", "fail", "is `efa perf`");
    assert!(finish(listener).errors.contains("is `efa doctor`"));
}

/// A host whose control connection works, and whose endpoint is behind a filter. Returns its place.
fn filtered_host() -> String {
    let control = TcpListener::bind("127.0.0.1:0").unwrap();
    let hole = UdpSocket::bind("127.0.0.1:0").unwrap();
    let place = control.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let addr = format!("[::ffff:127.0.0.1]:{}:7", hole.local_addr()?.port());
        let hello = json!({ "Hello": { "command": "doctor", "version": 1 } });
        let side =
            json!({ "addr": addr, "device": "udp", "backend": "udp", "unsolicited_writes": false });
        let (mut caller, _) = control.accept()?;
        writeln!(caller, "{hello}\n{}", json!({ "Note": { "Ready": side } }))?;
        io::copy(&mut caller, &mut io::sink())
    });
    place
}

#[test]
fn a_silent_peer_points_at_the_security_group_on_ec2_alone() {
    for (vendor, advice) in [("Amazon EC2", "security group"), ("QEMU", "Firewalls must let UDP")] {
        let sysfs = sysfs(&[("class/dmi/id/sys_vendor", vendor)]);
        let ended =
            run(&["doctor", &filtered_host(), "--json", "--timeout=1s"], &[UDP, at(&sysfs)]);
        assert_finds(&ended, "control", "ok", "");
        assert_finds(&ended, "path", "fail", "8 B over udp: nothing arrived either way");
        assert_finds(&ended, "path", "fail", advice);
    }
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = taken.local_addr().unwrap().to_string();
    let ended = run(&["doctor", "--listen", &place, "--json"], &[]);
    assert_finds(&ended, "control", "fail", &format!("cannot listen on {place}"));
}
