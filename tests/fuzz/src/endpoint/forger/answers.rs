//! What a correct peer would answer.

use efa_rdm::wire::{
    AtomRsp, AtomicKind, Body, Cts, CtsData, Ids, ReadRsp, Receipt, Rta, Rtm, Rtr, Rtw, Transfer,
    WriteTransfer,
};

use super::{Forger, SEGMENT, segments};

impl Forger {
    /// Hears a packet with `payload` bytes.
    pub(in crate::endpoint) fn hear(&mut self, body: Body, payload: u64) {
        match body {
            Body::Rtm(Rtm { transfer, .. }) => match transfer {
                Transfer::Eager { receipt } | Transfer::Medium { receipt, .. } => {
                    self.owe_receipt(receipt)
                }
                Transfer::LongCts { msg_length, send_id, receipt, .. } => {
                    self.owe_grants(send_id, msg_length - payload, false);
                    self.owe_receipt(receipt.then_some(send_id));
                }
                Transfer::LongRead { send_id, confirms, .. } => {
                    self.owe_end_of_read(send_id, confirms)
                }
            },
            Body::Rtw(Rtw { transfer, .. }) => match transfer {
                WriteTransfer::Eager { receipt } => self.owe_receipt(receipt),
                WriteTransfer::LongCts { msg_length, send_id, receipt, .. } => {
                    self.owe_grants(send_id, msg_length - payload, false);
                    self.owe_receipt(receipt.then_some(send_id));
                }
                WriteTransfer::LongRead { send_id, confirms, .. } => {
                    self.owe_end_of_read(send_id, confirms)
                }
            },
            Body::Rtr(Rtr { msg_length, recv_id, recv_length, .. }) => {
                let seg_length = msg_length.min(SEGMENT);
                let send_id = self.begin(msg_length, seg_length);
                self.owed
                    .push((Body::ReadRsp(ReadRsp { recv_id, send_id, seg_length }), seg_length));
                self.owe_data(send_id, recv_id, u64::from(recv_length).saturating_sub(seg_length));
            }
            Body::Rta(Rta { kind: AtomicKind::Write(receipt), .. }) => self.owe_receipt(receipt),
            Body::Rta(Rta { kind: AtomicKind::Fetch(recv_id), .. }) => {
                self.their_ids.push(recv_id);
                self.owed.push((Body::AtomRsp(AtomRsp { recv_id, seg_length: payload }), payload));
            }
            Body::Cts(Cts { send_id, recv_id, recv_length, .. }) => {
                self.owe_data(send_id, recv_id, recv_length)
            }
            Body::ReadRsp(ReadRsp { recv_id, send_id, .. }) => {
                let (len, granted) =
                    self.transfers.get(recv_id as usize).copied().unwrap_or_default();
                self.owe_grants(send_id, len.saturating_sub(granted), true);
            }
            Body::Fetched(ids) => {
                self.their_ids.push(ids.recv_id);
                self.owed.push((Body::Confirm(ids), 0));
            }
            _ => {}
        }
    }

    fn owe_receipt(&mut self, send_id: Option<u32>) {
        self.their_ids.extend(send_id);
        self.owed.extend(send_id.map(|send_id| (Body::Receipt(Receipt { send_id, msg_id: 0 }), 0)));
    }

    fn owe_end_of_read(&mut self, send_id: u32, confirms: bool) {
        self.their_ids.push(send_id);
        let end = if confirms { Body::Fetched } else { Body::Eor };
        self.owed.push((end(Ids { send_id, recv_id: 0 }), 0));
    }

    fn owe_grants(&mut self, send_id: u32, len: u64, for_read: bool) {
        self.their_ids.push(send_id);
        let grants = [len / 2, len - len / 2].into_iter().filter(|&it| it > 0);
        self.owed.extend(
            grants.map(|recv_length| {
                (Body::Cts(Cts { send_id, recv_id: 0, recv_length, for_read }), 0)
            }),
        );
    }

    fn owe_data(&mut self, send_id: u32, recv_id: u32, granted: u64) {
        self.their_ids.push(recv_id);
        let Some((len, done)) = self.transfers.get_mut(send_id as usize) else { return };
        let start = std::mem::replace(done, done.saturating_add(granted).min(*len).max(*done));
        self.owed.extend(segments(start, *done).map(|(seg_offset, seg_length)| {
            (Body::CtsData(CtsData { recv_id, seg_length, seg_offset }), seg_length)
        }));
    }
}
