//! The codec, against what libfabric really sent.

use efa_device::{Addr, Reader};
use efa_rdm::wire::*;
use proptest::prelude::*;
use serde_json::Value;

use crate::rig::{encode, unhex};

struct Recorded {
    name: String,
    bytes: Vec<u8>,
    header_len: usize,
    header: Header,
    padding: Vec<(usize, usize)>,
}

fn recorded() -> Vec<Recorded> {
    let read = |(index, line)| {
        let json: Value = serde_json::from_str(line).unwrap();
        Recorded {
            name: format!("line {}, {}", index + 1, json["name"]),
            bytes: unhex(json["hex"].as_str().unwrap()),
            header_len: json["header_len"].as_u64().unwrap() as usize,
            header: Fields(&json["fields"]).header(json["name"].as_str().unwrap()),
            padding: serde_json::from_value(json["dont_care"].clone()).unwrap(),
        }
    };
    let all: Vec<_> = include_str!("../data/packets.jsonl").lines().enumerate().map(read).collect();
    assert_eq!(all.len(), 189);
    all
}

/// Builds a header from recorded fields and the type's name, with no help from the parser.
struct Fields<'a>(&'a Value);

impl Fields<'_> {
    fn optional(&self, key: &str) -> Option<u64> {
        self.0[key].as_u64()
    }

    fn long(&self, key: &str) -> u64 {
        self.optional(key).unwrap_or_else(|| panic!("no {key} in {}", self.0))
    }

    fn word(&self, key: &str) -> u32 {
        self.long(key).try_into().unwrap()
    }

    fn has_flag(&self, bit: u64) -> bool {
        self.long("flags") & bit != 0
    }

    fn iovs(&self, key: &str) -> RmaIovs {
        let iovs = self.0[key].as_array().into_iter().flatten().map(Fields);
        let read =
            |f: Fields| RmaIov { addr: f.long("addr"), len: f.long("len"), key: f.long("key") };
        RmaIovs::new(iovs.map(read)).unwrap()
    }

    fn header(&self, name: &str) -> Header {
        let raw_addr = self.0.get("raw_addr").map(Fields).map(|raw| Addr {
            gid: unhex(raw.0["gid"].as_str().unwrap()).try_into().unwrap(),
            qpn: raw.long("qpn") as u16,
            connid: raw.word("connid"),
            host: 0,
        });
        let connid = self.has_flag(0x8000).then(|| self.word("connid"));
        Header { body: self.body(name), sender: Sender { raw_addr, connid } }
    }

    fn body(&self, name: &str) -> Body {
        let (long, word) = (|key| self.long(key), |key| self.word(key));
        let ids = || Ids { send_id: word("send_id"), recv_id: word("recv_id") };
        let cq_data = self.optional("cq_data");
        let receipt = name.starts_with("DC_").then(|| word("send_id"));
        let name = name.trim_start_matches("DC_");
        match name {
            "CTS" => Body::Cts(Cts {
                send_id: word("send_id"),
                recv_id: word("recv_id"),
                recv_length: long("recv_length"),
                for_read: self.has_flag(0x80),
            }),
            "CTSDATA" => Body::CtsData(CtsData {
                recv_id: word("recv_id"),
                seg_length: long("seg_length"),
                seg_offset: long("seg_offset"),
            }),
            "READRSP" => Body::ReadRsp(ReadRsp {
                recv_id: word("recv_id"),
                send_id: word("send_id"),
                seg_length: long("seg_length"),
            }),
            "EOR" => Body::Eor(ids()),
            "READ_NACK" => Body::ReadNack(ids()),
            "ATOMRSP" => {
                Body::AtomRsp(AtomRsp { recv_id: word("recv_id"), seg_length: long("seg_length") })
            }
            "RECEIPT" => {
                Body::Receipt(Receipt { send_id: word("send_id"), msg_id: word("msg_id") })
            }
            "HANDSHAKE" => Body::Handshake(Handshake {
                features: Features::from_bits_retain(self.0["extra_info"][0].as_u64().unwrap()),
                host_id: self.optional("host_id"),
                device_version: Some(word("device_version")),
                user_recv_qp: None,
                hmem_p2p: None,
                resync: None,
            }),
            "SHORT_RTR" | "LONGCTS_RTR" => Body::Rtr(Rtr {
                source: self.iovs("rma_iov"),
                msg_length: long("msg_length"),
                recv_id: word("recv_id"),
                recv_length: word("recv_length"),
                is_long: name == "LONGCTS_RTR",
                cq_data,
            }),
            "WRITE_RTA" => self.atomic(AtomicKind::Write(receipt)),
            "FETCH_RTA" => self.atomic(AtomicKind::Fetch(word("recv_id"))),
            "COMPARE_RTA" => self.atomic(AtomicKind::Compare(word("recv_id"))),
            _ if name.ends_with("_RTW") => {
                let transfer = self.write_transfer(name, receipt);
                Body::Rtw(Rtw { target: self.iovs("rma_iov"), cq_data, transfer })
            }
            _ => {
                let (tag, transfer) = (self.optional("tag"), self.transfer(name, receipt));
                Body::Rtm(Rtm { msg_id: word("msg_id"), tag, cq_data, transfer })
            }
        }
    }

    fn atomic(&self, kind: AtomicKind) -> Body {
        Body::Rta(Rta {
            msg_id: self.word("msg_id"),
            target: self.iovs("rma_iov"),
            datatype: self.word("atomic_datatype"),
            op: self.word("atomic_op"),
            kind,
            cq_data: self.optional("cq_data"),
        })
    }

    fn transfer(&self, name: &str, receipt: Option<u32>) -> Transfer {
        let (long, word) = (|key| self.long(key), |key| self.word(key));
        match name.split_once('_').unwrap().0 {
            "EAGER" => Transfer::Eager { receipt },
            "MEDIUM" => Transfer::Medium {
                msg_length: long("msg_length"),
                seg_offset: long("seg_offset"),
                receipt,
            },
            "LONGCTS" => Transfer::LongCts {
                source: None,
                msg_length: long("msg_length"),
                send_id: word("send_id"),
                credit_request: word("credit_request"),
                receipt: receipt.is_some(),
                after_read_nack: self.has_flag(0x2000),
            },
            kind => Transfer::LongRead {
                msg_length: long("msg_length"),
                send_id: word("send_id"),
                source: self.iovs("read_iov"),
                confirms: false,
                runt: (kind == "RUNTREAD").then(|| Runt {
                    seg_offset: long("seg_offset"),
                    runt_length: long("runt_length"),
                }),
            },
        }
    }

    fn write_transfer(&self, name: &str, receipt: Option<u32>) -> WriteTransfer {
        match self.transfer(name, receipt) {
            Transfer::LongCts { msg_length, send_id, credit_request, receipt, .. } => {
                WriteTransfer::LongCts { msg_length, send_id, credit_request, receipt }
            }
            Transfer::LongRead { msg_length, send_id, source, confirms, .. } => {
                WriteTransfer::LongRead { msg_length, send_id, source, confirms }
            }
            _ => WriteTransfer::Eager { receipt },
        }
    }
}

/// The header and its length.
fn parse(bytes: &[u8]) -> Result<(Header, usize), Malformed> {
    let mut reader = Reader::from(bytes);
    Header::parse(&mut reader).map(|header| (header, bytes.len() - reader.len()))
}

#[test]
fn recorded_packets_parse_to_their_fields() {
    for Recorded { name, bytes, header_len, header, .. } in recorded() {
        assert_eq!(parse(&bytes), Ok((header, header_len)), "{name}");
    }
}

#[test]
fn recorded_fields_write_their_packets() {
    for Recorded { name, mut bytes, header_len, header, padding } in recorded() {
        padding.into_iter().for_each(|(at, len)| bytes[at..at + len].fill(0));
        assert_eq!(hex::encode(encode(&header)), hex::encode(&bytes[..header_len]), "{name}");
    }
}

#[test]
fn every_truncated_header_is_an_error() {
    for Recorded { name, bytes, header_len, .. } in recorded() {
        for len in 0..header_len {
            assert_eq!(parse(&bytes[..len]), Err(Malformed::Short), "{name}, cut to {len}");
        }
    }
}

#[test]
fn packets_that_libfabric_never_sent_follow_their_layouts() {
    let handshake = Handshake {
        features: Features::USER_RECV_QP,
        host_id: None,
        device_version: Some(0xefa1),
        user_recv_qp: Some((2, 3)),
        hmem_p2p: Some(true),
        resync: None,
    };
    let error = PeerError { op_id: 1, ref_kind: 2, prov_errno: 3 };
    let data = CtsData { recv_id: 1, seg_length: 2, seg_offset: 3 };
    for (body, connid, text) in [
        (Body::PeerError(error), Some(9), "0c040080 01000000 02000000 03000000 09000000"),
        (Body::CtsData(data), None, "04040000 01000000 0200000000000000 0300000000000000"),
        (
            Body::Handshake(handshake),
            None,
            "09040e00 04000000 8000000000000000 a1ef000000000000 02000000 03000000 0100000000000000",
        ),
    ] {
        let (header, bytes) =
            (Header { body, sender: Sender { raw_addr: None, connid } }, unhex(text));
        assert_eq!(encode(&header), bytes);
        assert_eq!(parse(&bytes), Ok((header, bytes.len())));
    }
}

#[test]
fn malformed_packets_say_what_is_wrong() {
    let error = |text| parse(&[unhex(text), vec![0; 200]].concat()).unwrap_err();
    assert_eq!(error("40030400"), Malformed::Version(3));
    assert_eq!(error("46040000 05000000"), Malformed::Field("iov count"));
    assert_eq!(error("09040000 02000000"), Malformed::Field("nextra_p3"));
    assert_eq!(error("40040500 00000000 1f000000"), Malformed::Field("raw address size"));
    let known: Vec<u8> = recorded()
        .iter()
        .map(|packet| packet.bytes[0])
        .chain([12, 58, 59, 60, 61, 62, 63])
        .collect();
    for kind in (0..=255).filter(|kind| !known.contains(kind)) {
        assert_eq!(parse(&[kind, 4, 0, 0, 0, 0, 0, 0]), Err(Malformed::Type(kind)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, failure_persistence: None, ..Default::default() })]

    /// The words are mostly small, so that counts and sizes often pass their checks.
    #[test]
    fn any_bytes_are_an_error_or_survive_being_written(
        kind in prop_oneof![0..13_u8, 61..77_u8, 128..148_u8, any::<u8>()],
        flags: [u8; 2],
        words in prop::collection::vec(prop_oneof![4 => 0..5_u32, 1 => 30..40_u32, 1 => any::<u32>()], 0..60),
    ) {
        let mut bytes = vec![kind, VERSION, flags[0], flags[1]];
        bytes.extend(words.into_iter().flat_map(u32::to_le_bytes));
        if let Ok((header, _)) = parse(&bytes) {
            prop_assert_eq!(parse(&encode(&header)), Ok((header, header.size())));
        }
    }
}
