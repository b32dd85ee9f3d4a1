//! `efa perf`, on one host and through a listener.

use std::io::Write;
use std::net::TcpStream;

use crate::rig::{finish, listen, run};

#[test]
fn sizes_and_times_are_read_as_people_type_them() {
    let args = ["perf", "--json", "--sizes", "1, 9 ,5 KB,64k,64K,65KiB", "--time", " 5 MS"];
    let report = run(&args, &[]).quietly().json();
    let rows = report["results"].as_array().unwrap();
    let sizes = Vec::from_iter(rows.iter().map(|row| row["size"].clone()));
    assert_eq!(sizes, [1, 9, 5120, 65536, 65536, 66560]);
    for figure in ["latency_ns", "messages_per_second", "bytes_per_second"] {
        assert!(rows.iter().all(|row| row[figure].as_f64().unwrap() > 0.0), "{report}");
    }
}

#[test]
fn sizes_are_listed_as_people_list_them() {
    for (typed, time) in [("8 64 1 k", ".002s"), ("8, 64,,1k,", "0.002"), ("8;0x40\n1 KiB", "2e-3")]
    {
        let report =
            run(&["perf", "--json", "--sizes", typed, "--time", time], &[]).quietly().json();
        let rows = report["results"].as_array().unwrap();
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row["size"].clone())), [8, 64, 1024]);
    }
}

#[test]
fn a_table_is_printed_even_when_sends_are_refused() {
    let args = ["perf", "--sizes=8,128k", "--time=1ms"];
    let text = run(&args, &[("FI_EFA_TX_SIZE", "1")]).quietly().out;
    assert!(text.contains(" 8 B ") && text.contains(" 128 KiB "), "{text}");
    assert!(text.contains("Every byte was checked"), "{text}");
}

#[test]
fn what_is_out_of_range_is_refused() {
    let sizes = ["--sizes=0", "--sizes=1t", "--sizes=,", "--sizes=-1", "--sizes=big"];
    for arg in
        sizes.into_iter().chain(["--time=0s", "--time=1h", "--time=1 5s", "--sizes=1,024", "64k"])
    {
        let ended = run(&["perf", arg], &[]);
        assert_eq!((ended.code(), ended.out.as_str()), (2, ""), "{arg}");
        assert!(ended.errors.contains("expected"), "{ended:?}");
    }
}

#[test]
fn the_failure_of_the_other_process_is_reported() {
    let ended = run(&["perf", "--sizes=8", "--time=1ms"], &[("FI_EFA_RX_SIZE", "2")]);
    assert_eq!(ended.code(), 1);
    assert!(ended.errors.contains("the other process failed: FI_EFA_RX_SIZE=2"), "{ended:?}");
}

#[test]
fn a_listener_serves_one_client_on_any_device() {
    for backend in ["udp", "shm"] {
        let settings = [("FI_EFA_BACKEND", backend), ("FI_EFA_ENABLE_SHM_TRANSFER", "no")];
        let (listener, place) = listen(&["perf"], &settings);
        let client = run(&["perf", &place, "--sizes=8,128k", "--time=1ms"], &settings);
        assert_eq!([client.code(), finish(listener).code()], [0, 0], "{client:?}");
        let path = format!("over {backend} between two processes on this host and on {place}");
        assert!(client.out.contains(&path), "{client:?}");
    }
}

#[test]
fn a_listener_ends_when_it_is_not_spoken_to_by_a_client() {
    let (listener, place) = listen(&["perf"], &[]);
    let mut other = TcpStream::connect(place).unwrap();
    other.write_all(b"GET / HTTP/1.1\r\n").unwrap();
    let ended = finish(listener);
    assert!(ended.code() == 1 && ended.errors.contains("cannot be parsed"), "{ended:?}");
}

#[test]
fn the_device_that_is_named_is_the_one_that_carries_the_messages() {
    for (shm, used, info) in [
        ("yes", "shm", "Using shm within this host, and udp between hosts: "),
        ("no", "udp", "Using udp: "),
    ] {
        let settings = [("FI_EFA_BACKEND", "udp"), ("FI_EFA_ENABLE_SHM_TRANSFER", shm)];
        let text = run(&["perf", "--sizes=8", "--time=1ms"], &settings).quietly().out;
        assert!(text.starts_with(&format!("Using {used}: ")), "{text}");
        assert!(text.contains(&format!("Tagged messages over {used} ")), "{text}");
        assert!(run(&["info"], &settings).quietly().out.starts_with(info));
    }
}
