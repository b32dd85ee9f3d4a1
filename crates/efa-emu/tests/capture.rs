//! Capture files, written and read back.

use std::time::Duration;
use std::{fs, thread};

use efa_emu::capture::{Op, Reader, Record, SNAP_LEN, Writer};

fn record(number: usize) -> Record {
    let imm = Some(number as u32);
    let ops = [Op::Send { imm: None }, Op::Send { imm }, Op::Read, Op::Write { imm }];
    Record {
        time: Duration::from_nanos(number as u64),
        from: "[fe80::1]:2:3".parse().unwrap(),
        to: "[fe80::4]:5:6".parse().unwrap(),
        op: ops[number % ops.len()],
        len: number,
        status: number as u32 % 19,
        bytes: vec![number as u8; number.min(SNAP_LEN)],
    }
}

#[test]
fn writers_that_start_together_lose_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    thread::scope(|scope| {
        for first in 0..4 {
            let path = file.path();
            scope.spawn(move || {
                let writer = Writer::open(path).unwrap();
                (first..1000).step_by(4).for_each(|n| writer.write(&record(n)).unwrap());
            });
        }
    });
    let mut records: Vec<_> = Reader::open(&file).unwrap().map(Result::unwrap).collect();
    records.sort_by_key(|record| record.time);
    assert_eq!(records, (0..1000).map(record).collect::<Vec<_>>());
}

#[test]
fn damage_is_named_and_ends_the_reading() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let writer = Writer::open(&file).unwrap();
    [8, 8].into_iter().for_each(|n| writer.write(&record(n)).unwrap());
    let good = fs::read(&file).unwrap();
    let read = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        let results = Reader::open(&file).unwrap();
        results.map(|result| result.map(drop).map_err(|e| e.to_string())).collect::<Vec<_>>()
    };
    assert_eq!(read(&good[..good.len() - 1]), [Ok(()), Err("record 2 is cut short".into())]);
    let mut bad = good.clone();
    bad[12 + 84] = 9;
    assert_eq!(read(&bad), [Err("record 1 is damaged".into())]);
}

#[test]
fn another_kind_of_file_is_refused_and_kept() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (text, why) in
        [("my notes, all of them", "not a capture"), ("EFA-CAP\n\x02\0\0\0", "version 2")]
    {
        fs::write(&file, text).unwrap();
        assert!(Reader::open(&file).unwrap_err().to_string().contains(why));
        assert!(Writer::open(&file).unwrap_err().to_string().contains(why));
        assert_eq!(fs::read_to_string(&file).unwrap(), text);
    }
}

/// The `Writer` of commit 4e94871 wrote the file, from these five records.
#[test]
fn a_file_from_an_earlier_version_opens() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/4e94871.cap");
    let records: Vec<_> = Reader::open(path).unwrap().map(Result::unwrap).collect();
    assert_eq!(records, [0, 1, 2, 3, 301].map(record));
}
