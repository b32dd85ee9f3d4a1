//! A packet's fields, under the names in the protocol document.

use std::fmt;

use efa_rdm::device::Reader;
use efa_rdm::wire::{
    AtomicKind, Body, Handshake, Header, Malformed, Push, RmaIovs, Rta, Rtm, Rtw, Transfer,
    WriteTransfer,
};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// The names of consecutive packet types, by the number of the first.
const NAMES: &[(u8, &str)] = &[
    (3, "CTS CTSDATA READRSP"),
    (7, "EOR ATOMRSP HANDSHAKE RECEIPT READ_NACK PEER_ERROR"),
    (58, "PUSH PUSHED ACCESSED FETCHED CONFIRM THROTTLE"),
    (64, "EAGER_MSGRTM EAGER_TAGRTM MEDIUM_MSGRTM MEDIUM_TAGRTM LONGCTS_MSGRTM LONGCTS_TAGRTM"),
    (70, "EAGER_RTW LONGCTS_RTW SHORT_RTR LONGCTS_RTR WRITE_RTA FETCH_RTA COMPARE_RTA"),
    (128, "LONGREAD_MSGRTM LONGREAD_TAGRTM LONGREAD_RTW"),
    (133, "DC_EAGER_MSGRTM DC_EAGER_TAGRTM DC_MEDIUM_MSGRTM DC_MEDIUM_TAGRTM"),
    (137, "DC_LONGCTS_MSGRTM DC_LONGCTS_TAGRTM DC_EAGER_RTW DC_LONGCTS_RTW DC_WRITE_RTA"),
    (145, "RUNTREAD_MSGRTM RUNTREAD_TAGRTM"),
];

pub struct Packet {
    pub kind: &'static str,
    pub fields: Fields,
    /// How many bytes follow the header.
    pub payload: usize,
}

impl Packet {
    /// Parses `start`, the captured prefix of a packet of `len` bytes.
    pub fn parse(start: &[u8], len: usize) -> Self {
        let (mut rest, mut fields) = (Reader::from(start), Fields::default());
        match Header::parse(&mut rest) {
            Ok(Header { body, sender }) => {
                fields.body(&body);
                fields.flag("raw_addr", sender.raw_addr.is_some());
                let kind = name(start[0]).unwrap_or("UNNAMED");
                Self { kind, fields, payload: len - (start.len() - rest.len()) }
            }
            Err(why) => {
                let is_truncated = why == Malformed::Short && start.len() < len;
                let truncated = || "the capture ends inside the header".to_owned();
                fields.put("why", if is_truncated { truncated() } else { why.to_string() });
                fields.put("start", hex::encode(&start[..start.len().min(16)]));
                Self { kind: "UNPARSED", fields, payload: len }
            }
        }
    }
}

fn name(kind: u8) -> Option<&'static str> {
    NAMES.iter().find_map(|(first, names)| names.split(' ').nth(kind.checked_sub(*first)?.into()))
}

/// Named values, in the order in which they are printed.
#[derive(Default)]
pub struct Fields(Vec<(&'static str, Value)>);

/// Puts each of these fields of `$from` under its own name.
macro_rules! put {
    ($fields:ident, $from:ident: $($name:ident)*) => {{
        $($fields.put(stringify!($name), $from.$name);)*
    }};
    ($fields:ident, $($name:ident)*) => {{
        $($fields.put(stringify!($name), $name);)*
    }};
}

impl Fields {
    /// Leaves out a value that is `None`.
    fn put(&mut self, name: &'static str, value: impl Into<Value>) {
        self.0.extend(Some((name, value.into())).filter(|(_, value)| !value.is_null()));
    }

    fn flag(&mut self, name: &'static str, is_set: bool) {
        self.put(name, is_set.then_some(true));
    }

    /// Adds a value as hexadecimal text, even in JSON, where many readers round 64-bit numbers.
    pub fn hex(&mut self, name: &'static str, value: Option<u64>) {
        self.put(name, value.map(|value| format!("{value:#x}")));
    }

    fn ranges(&mut self, name: &'static str, iovs: &RmaIovs) {
        let ranges = iovs.iter().map(|iov| format!("{:#x}+{}/{:#x}", iov.addr, iov.len, iov.key));
        self.put(name, (!iovs.is_empty()).then(|| ranges.collect::<Vec<_>>().join(",")));
    }

    fn body(&mut self, body: &Body) {
        match body {
            Body::Cts(cts) => {
                put!(self, cts: send_id recv_id recv_length);
                self.flag("for_read", cts.for_read);
            }
            Body::CtsData(data) => put!(self, data: recv_id seg_offset),
            Body::ReadRsp(response) => put!(self, response: send_id recv_id),
            Body::Eor(ids) | Body::ReadNack(ids) | Body::Fetched(ids) | Body::Confirm(ids) => {
                put!(self, ids: send_id recv_id)
            }
            Body::AtomRsp(response) => put!(self, response: recv_id),
            Body::Handshake(handshake) => self.handshake(handshake),
            Body::Receipt(receipt) => put!(self, receipt: send_id msg_id),
            Body::PeerError(error) => put!(self, error: op_id ref_kind prov_errno),
            Body::Throttle(throttle) => put!(self, throttle: epoch),
            Body::Accessed(accessed) => {
                put!(self, accessed: is_write len);
                self.hex("cq_data", accessed.cq_data);
            }
            Body::Push(Push { ids, offset, .. }) => {
                put!(self, ids: send_id recv_id);
                self.put("offset", *offset);
            }
            Body::Pushed(pushed) => put!(self, pushed: recv_id is_done),
            Body::Rtm(rtm) => self.rtm(rtm),
            Body::Rtw(rtw) => self.rtw(rtw),
            Body::Rtr(rtr) => {
                put!(self, rtr: msg_length recv_id recv_length);
                self.ranges("source", &rtr.source);
            }
            Body::Rta(rta) => self.rta(rta),
            _ => {}
        }
    }

    fn handshake(
        &mut self,
        Handshake { features, host_id, device_version, hmem_p2p, resync, .. }: &Handshake,
    ) {
        let known = features.iter_names().map(|(name, _)| name.to_lowercase());
        self.put("features", known.collect::<Vec<_>>().join(","));
        self.hex("extra_info", Some(features.bits()));
        self.hex("device_version", device_version.map(u64::from));
        self.hex("host_id", *host_id);
        self.flag("no_hmem_p2p", *hmem_p2p == Some(false));
        if let Some(resync) = resync {
            put!(self, resync: epoch next_msg_id seen has_lost prov_errno);
        }
    }

    fn rtm(&mut self, rtm: &Rtm) {
        put!(self, rtm: msg_id);
        self.hex("tag", rtm.tag);
        self.hex("cq_data", rtm.cq_data);
        match rtm.transfer {
            Transfer::Eager { receipt: send_id } => put!(self, send_id),
            Transfer::Medium { msg_length, seg_offset, receipt: send_id } => {
                put!(self, msg_length seg_offset send_id);
            }
            Transfer::LongCts { msg_length, send_id, after_read_nack, .. } => {
                put!(self, msg_length send_id);
                self.flag("after_read_nack", after_read_nack);
            }
            Transfer::LongRead { msg_length, send_id, source, runt, confirms } => {
                put!(self, msg_length send_id);
                self.flag("confirms", confirms);
                runt.into_iter().for_each(|runt| put!(self, runt: runt_length seg_offset));
                self.ranges("source", &source);
            }
        }
    }

    fn rtw(&mut self, rtw: &Rtw) {
        self.flag("asks_for_handshake", rtw.target.is_empty());
        self.ranges("target", &rtw.target);
        self.hex("cq_data", rtw.cq_data);
        match rtw.transfer {
            WriteTransfer::Eager { receipt: send_id } => put!(self, send_id),
            WriteTransfer::LongCts { msg_length, send_id, .. } => put!(self, msg_length send_id),
            WriteTransfer::LongRead { msg_length, send_id, source, confirms } => {
                put!(self, msg_length send_id);
                self.flag("confirms", confirms);
                self.ranges("source", &source);
            }
        }
    }

    fn rta(&mut self, rta: &Rta) {
        put!(self, rta: msg_id datatype op);
        self.ranges("target", &rta.target);
        match rta.kind {
            AtomicKind::Write(send_id) => put!(self, send_id),
            AtomicKind::Fetch(recv_id) | AtomicKind::Compare(recv_id) => put!(self, recv_id),
        }
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, value)| match value {
            Value::Bool(_) => write!(f, "  {name}"),
            Value::String(text) if !text.contains(' ') => write!(f, "  {name}={text}"),
            _ => write!(f, "  {name}={value}"),
        })
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

#[test]
fn exactly_the_types_that_parse_have_names() {
    for kind in 0..=u8::MAX {
        let bytes = [&[kind, 4, 0, 0, 3][..], &[0; 200]].concat();
        assert_eq!(Packet::parse(&bytes, bytes.len()).kind, name(kind).unwrap_or("UNPARSED"));
    }
}
