//! Makes up packets. It knows what a correct peer would send next, so that a choice of zeros goes
//! on with the protocol, and each field can then be off by a little or a lot.

mod answers;
mod distort;

use efa_device::internal::Choices;
use efa_rdm::wire::{
    AtomRsp, AtomicKind, Body, Cts, CtsData, Features, Handshake, Ids, PeerError, ReadRsp, Receipt,
    ResyncHeader, RmaIovs, Rta, Rtm, Rtr, Rtw, Runt, Throttle, Transfer, WriteTransfer,
};
use efa_rdm::{AtomicOp, Datatype, RmaIov};

use self::distort::distort;
use super::LENS;

/// The payload of a full packet. It fits beside any header but those with many ranges.
const SEGMENT: u64 = 96;
/// How many packets one grant or message may make it owe.
const MAX_SEGMENTS: usize = 32;

/// A header, and the length of its payload.
type Packet = (Body, u64);

pub(super) struct Forger {
    memory: RmaIov,
    next_msg_id: u32,
    /// By our id for a transfer: its length, and how much of it is sent or granted.
    transfers: Vec<(u64, u64)>,
    /// What a correct peer would still send, in any order.
    owed: Vec<Packet>,
    /// The ids that the endpoint has used, latest last.
    their_ids: Vec<u32>,
}

impl Forger {
    pub(super) fn new(memory: RmaIov) -> Self {
        Self { memory, next_msg_id: 0, transfers: Vec::new(), owed: Vec::new(), their_ids: vec![0] }
    }

    pub(super) fn next(&mut self, windows: &[RmaIov], choices: &mut Choices<'_>) -> Packet {
        let len = choices.one_of(&LENS) as u64;
        let (body, payload) = match choices.up_to(15) {
            0..8 if !self.owed.is_empty() => {
                let at = choices.up_to(self.owed.len() - 1);
                if choices.up_to(7) == 7 { self.owed[at] } else { self.owed.remove(at) }
            }
            0..10 => self.message(len, choices),
            10 => self.write(ranges(choices.one_of(windows), len, choices), choices),
            11 => self.read(ranges(choices.one_of(windows), len, choices), choices),
            12 => self.atomic(ranges(choices.one_of(windows), len % 96, choices), choices),
            13 => (handshake(choices), 0),
            _ => (self.surprise(choices), 0),
        };
        (if choices.up_to(3) == 3 { distort(body, choices) } else { body }, payload)
    }

    fn begin(&mut self, len: u64, done: u64) -> u32 {
        self.transfers.push((len, done));
        self.transfers.len() as u32 - 1
    }

    fn take_msg_id(&mut self) -> u32 {
        self.next_msg_id += 1;
        self.next_msg_id - 1
    }

    /// Owes all of `packets` but the first, or all of them so that later ones overtake.
    fn first_of(&mut self, packets: Vec<Packet>, choices: &mut Choices<'_>) -> Packet {
        let is_late = choices.up_to(7) == 7;
        self.owed.extend(&packets[usize::from(!is_late)..]);
        if is_late { (Body::Throttle(Throttle { epoch: 0 }), 0) } else { packets[0] }
    }

    fn message(&mut self, msg_length: u64, choices: &mut Choices<'_>) -> Packet {
        let (msg_id, first, bits) =
            (self.take_msg_id(), msg_length.min(SEGMENT), choices.any::<u8>());
        let (tag, cq_data) = ((bits & 1 != 0).then_some(1), (bits & 2 != 0).then_some(9));
        let rtm = |transfer, len| (Body::Rtm(Rtm { msg_id, tag, cq_data, transfer }), len);
        let send_id = self.begin(msg_length, first);
        let (receipt, source) =
            ((bits & 4 != 0).then_some(send_id), ranges(self.memory, msg_length, choices));
        let long = |after_read_nack| {
            let (credit_request, receipt) = (1, receipt.is_some());
            Transfer::LongCts {
                msg_length,
                send_id,
                credit_request,
                receipt,
                after_read_nack,
                source: None,
            }
        };
        let confirms = bits & 8 != 0;
        let fetched = |runt| Transfer::LongRead { msg_length, send_id, source, runt, confirms };
        let packets = match choices.up_to(5) {
            0 => vec![rtm(Transfer::Eager { receipt }, first)],
            1 => Vec::from_iter(segments(0, msg_length).map(|(seg_offset, len)| {
                rtm(Transfer::Medium { msg_length, seg_offset, receipt }, len)
            })),
            2 => vec![rtm(long(false), first)],
            3 => vec![rtm(fetched(None), 0)],
            4 => vec![rtm(fetched(None), 0), rtm(long(true), first)],
            _ => Vec::from_iter(segments(0, msg_length / 4).map(|(seg_offset, len)| {
                rtm(fetched(Some(Runt { seg_offset, runt_length: msg_length / 4 })), len)
            })),
        };
        self.first_of(packets, choices)
    }

    fn write(&mut self, target: RmaIovs, choices: &mut Choices<'_>) -> Packet {
        let (msg_length, receipt) = (RmaIov::total(&target), choices.any::<bool>());
        let first = msg_length.min(SEGMENT);
        let send_id = self.begin(msg_length, first);
        let transfer = match choices.up_to(2) {
            0 => WriteTransfer::Eager { receipt: receipt.then_some(send_id) },
            1 => WriteTransfer::LongCts { msg_length, send_id, credit_request: 1, receipt },
            _ => {
                let source = ranges(self.memory, msg_length, choices);
                WriteTransfer::LongRead { msg_length, send_id, source, confirms: receipt }
            }
        };
        (Body::Rtw(Rtw { target, cq_data: choices.any::<bool>().then_some(9), transfer }), first)
    }

    fn read(&mut self, source: RmaIovs, choices: &mut Choices<'_>) -> Packet {
        let (msg_length, is_long) = (RmaIov::total(&source), choices.any());
        let (recv_id, recv_length) = (self.begin(msg_length, 300), choices.near_word(300));
        (Body::Rtr(Rtr { source, msg_length, recv_id, recv_length, is_long, cq_data: None }), 0)
    }

    fn atomic(&mut self, target: RmaIovs, choices: &mut Choices<'_>) -> Packet {
        let (msg_id, len, id) = (self.take_msg_id(), RmaIov::total(&target), self.begin(0, 0));
        let datatype = choices.up_to(Datatype::ALL.len()) as u32;
        let (op, cq_data) =
            (choices.up_to(AtomicOp::ALL.len()) as u32, choices.any::<bool>().then_some(9));
        let (kind, len) = choices.one_of(&[
            (AtomicKind::Write(None), len),
            (AtomicKind::Write(Some(id)), len),
            (AtomicKind::Fetch(id), len),
            (AtomicKind::Compare(id), len.saturating_mul(2)),
        ]);
        self.first_of(
            vec![(Body::Rta(Rta { msg_id, target, datatype, op, kind, cq_data }), len)],
            choices,
        )
    }

    /// An answer that nothing may have asked for, with ids that are in use.
    fn surprise(&mut self, choices: &mut Choices<'_>) -> Body {
        let latest = &self.their_ids[self.their_ids.len().saturating_sub(4)..];
        let (theirs, ours) = (choices.one_of(latest), choices.up_to(self.transfers.len()) as u32);
        let error = |op_id, ref_kind| Body::PeerError(PeerError { op_id, ref_kind, prov_errno: 7 });
        let (ids, seg_length) = (Ids { send_id: theirs, recv_id: ours }, 0);
        match choices.up_to(13) {
            0 => Body::Cts(Cts {
                send_id: theirs,
                recv_id: ours,
                recv_length: 300,
                for_read: choices.any(),
            }),
            1 => Body::CtsData(CtsData { recv_id: theirs, seg_length, seg_offset: 0 }),
            2 => Body::ReadRsp(ReadRsp { recv_id: theirs, send_id: ours, seg_length }),
            3 => Body::AtomRsp(AtomRsp { recv_id: theirs, seg_length }),
            4 => Body::Receipt(Receipt { send_id: theirs, msg_id: 0 }),
            5 => Body::Eor(ids),
            6 => Body::ReadNack(ids),
            7 => error(theirs, PeerError::OPERATION),
            8 => error(self.next_msg_id.wrapping_sub(choices.up_to(3) as u32), PeerError::MESSAGE),
            9 => error(self.take_msg_id(), PeerError::SKIP),
            10 => {
                let [epoch, next_msg_id, seen] = [(); 3].map(|()| choices.up_to(3) as u32);
                let (has_lost, prov_errno) = (choices.any(), choices.up_to(8) as u32 / 8);
                let resync = Some(ResyncHeader { epoch, next_msg_id, seen, has_lost, prov_errno });
                Body::Handshake(Handshake {
                    features: Features::all() - Features::USER_RECV_QP,
                    resync,
                    ..Handshake::default()
                })
            }
            11 => Body::Fetched(ids),
            12 => Body::Confirm(Ids { send_id: ours, recv_id: theirs }),
            _ => Body::Throttle(Throttle { epoch: choices.up_to(3) as u32 }),
        }
    }
}

/// The offsets and lengths of the packets that carry these bytes. There is at least one.
fn segments(start: u64, end: u64) -> impl Iterator<Item = (u64, u64)> {
    let offsets = (start..end.max(start.saturating_add(1))).step_by(SEGMENT as usize);
    offsets.take(MAX_SEGMENTS).map(move |offset| (offset, (end - offset).min(SEGMENT)))
}

/// About `len` bytes at one end of `memory`, in one range or several.
fn ranges(memory: RmaIov, len: u64, choices: &mut Choices<'_>) -> RmaIovs {
    let (count, len) = (choices.one_of(&[1, 1, 2, 1, 4, 1, 1, 0]), len.min(memory.len));
    let start = memory.addr + choices.one_of(&[0, memory.len - len]);
    let range = |index| RmaIov {
        addr: choices.near(start + index * (len / count)),
        len: choices.near(len / count),
        key: choices.near(memory.key),
    };
    RmaIovs::new((0..count).map(range)).unwrap()
}

fn handshake(choices: &mut Choices<'_>) -> Body {
    let usual = Features::all() - Features::USER_RECV_QP - Features::CONSTANT_HEADER_LENGTH;
    let missing =
        u64::from(choices.any::<u16>()).rotate_right(4) * u64::from(choices.any::<bool>());
    let features = usual ^ Features::from_bits_retain(missing);
    let device_version = choices.one_of(&[Some(0), None, Some(0xefa0)]);
    Body::Handshake(Handshake { features, device_version, ..Handshake::default() })
}
