//! `efa decode`, on captures that are made here.

use std::fs;
use std::path::Path;
use std::time::Duration;

use efa_emu::capture::{Op, Record, Writer};
use efa_rdm::Addr;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::rig::{closed_pipe, complete, efa};

fn addr(host: u8) -> Addr {
    format!("[fe80::{host}]:7:99").parse().unwrap()
}

fn packet(bytes: &[u8]) -> Record {
    let (time, op) = (Duration::from_secs(1000), Op::Send { imm: None });
    Record {
        time,
        from: addr(1),
        to: addr(2),
        op,
        len: bytes.len(),
        status: 0,
        bytes: bytes.into(),
    }
}

/// EAGER_TAGRTM with id 5, tag 0xab and 1000 bytes, of which a capture keeps only the first.
fn eager() -> Record {
    packet(&[&[65, 4, 0xc, 0, 5, 0, 0, 0, 0xab, 0, 0, 0, 0, 0, 0, 0][..], &[1; 1000]].concat())
}

fn capture(records: impl IntoIterator<Item = Record>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let writer = Writer::open(&file).unwrap();
    records.into_iter().for_each(|record| writer.write(&record).unwrap());
    file
}

/// The exit code, output and error output.
fn decode(file: impl AsRef<Path>, options: &[&str]) -> (i32, String, String) {
    let ended = complete(efa(&["decode"], &[]).arg(file.as_ref()).args(options));
    (ended.code(), ended.out, ended.errors)
}

fn events(records: impl IntoIterator<Item = Record>) -> Vec<Value> {
    let (code, out, errors) = decode(capture(records), &["--json"]);
    assert_eq!((code, errors.as_str()), (0, ""));
    out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn an_exchange_reads_in_order() {
    let at = |us: u64| Duration::from_micros(1_000_000_000 + us);
    let back = Record { from: addr(2), to: addr(1), ..packet(&[]) };
    let file = capture([
        Record { status: 10, ..eager() },
        Record { time: at(1500), ..eager() },
        Record { time: at(2000), op: Op::Read, len: 1 << 20, ..back.clone() },
        Record { time: at(3000), op: Op::Write { imm: Some(17) }, len: 8, status: 14, ..back },
        Record { time: at(4000), to: addr(3), ..packet(b"hello") },
    ]);
    let expected = "\
A is fi_addr_efa://[fe80::1]:7:99
B is fi_addr_efa://[fe80::2]:7:99
     0.000 ms  A > B  EAGER_TAGRTM         1000 B  msg_id=5  tag=0xab  FAILED (10): RNR, the peer has no receive posted
     1.500 ms  A > B  EAGER_TAGRTM         1000 B  msg_id=5  tag=0xab
     2.000 ms  B > A  RDMA_READ         1048576 B
     3.000 ms  B > A  RDMA_WRITE              8 B  imm=0x11  FAILED (14): the peer has not inserted this endpoint's address, which RDMA needs
C is fi_addr_efa://[fe80::3]:7:99
     4.000 ms  A > C  UNPARSED                5 B  why=\"the packet is of protocol version 101, not 4\"  start=68656c6c6f
";
    assert_eq!(decode(file, &[]), (0, expected.into(), String::new()));
}

#[test]
fn json_has_one_object_for_each_request() {
    let earlier = Record { time: Duration::from_secs(999), ..packet(&[]) };
    let events = events([eager(), earlier]);
    let expected = json!({
        "time_ns": 0, "from": "A", "to": "B",
        "from_addr": addr(1).to_string(), "to_addr": addr(2).to_string(),
        "type": "EAGER_TAGRTM", "fields": { "msg_id": 5, "tag": "0xab" }, "payload": 1000,
        "status": 0, "failure": null,
    });
    assert_eq!((&events[0], events.len()), (&expected, 2));
    assert_eq!(
        (&events[1]["time_ns"], &events[1]["type"]),
        (&json!(-1_000_000_000), &json!("UNPARSED"))
    );
}

#[test]
fn an_empty_capture_says_so() {
    assert!(decode(capture([]), &[]).1.starts_with("The capture is empty"));
    assert!(events([]).is_empty());
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let file = capture([eager(), eager()]);
    let good = fs::read(&file).unwrap();
    let newer = [&good[..8], &[2], &good[9..]].concat();
    let cut = &good[..good.len() - 1];
    for (bytes, cause, packets) in [
        (&b""[..], "not a capture", 0),
        (b"a line of some other file", "not a capture", 0),
        (&newer, "version 2", 0),
        (cut, "record 2 is cut short", 1),
    ] {
        fs::write(&file, bytes).unwrap();
        let (code, out, errors) = decode(&file, &[]);
        let start = format!("error: cannot read {}: ", file.path().display());
        assert!(errors.starts_with(&start) && errors.contains(cause), "{errors}");
        assert_eq!((code, out.matches("EAGER_TAGRTM").count()), (1, packets));
    }
    let (code, _, errors) = decode(file.path().with_extension("gone"), &[]);
    let cause = fs::File::open(file.path().with_extension("gone")).unwrap_err();
    assert!(code == 1 && errors.contains(&format!(".gone: {cause}")), "{errors}");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let file = capture(vec![eager(); 1000]);
    for options in [&[][..], &["--json"]] {
        let mut command = efa(&["decode"], &[]);
        complete(command.arg(file.path()).args(options).stdout(closed_pipe())).quietly();
    }
}
