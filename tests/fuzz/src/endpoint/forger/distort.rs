//! Makes the ids, lengths and offsets of a packet wrong.

use efa_device::internal::Choices;
use efa_rdm::wire::{
    AtomRsp, Body, Cts, CtsData, Ids, PeerError, ReadRsp, Receipt, Rta, Rtm, Rtr, Runt, Transfer,
};

pub(super) fn distort(mut body: Body, choices: &mut Choices<'_>) -> Body {
    let (words, longs) = fields(&mut body);
    words.into_iter().for_each(|word| *word = choices.near_word(*word));
    longs.into_iter().for_each(|long| *long = choices.near(*long));
    body
}

fn fields(body: &mut Body) -> (Vec<&mut u32>, Vec<&mut u64>) {
    match body {
        Body::Cts(Cts { send_id, recv_id, recv_length: len, .. })
        | Body::ReadRsp(ReadRsp { send_id, recv_id, seg_length: len }) => {
            (vec![send_id, recv_id], vec![len])
        }
        Body::CtsData(CtsData { recv_id, seg_length, seg_offset }) => {
            (vec![recv_id], vec![seg_length, seg_offset])
        }
        Body::AtomRsp(AtomRsp { recv_id, seg_length: len })
        | Body::Rtr(Rtr { recv_id, msg_length: len, .. }) => (vec![recv_id], vec![len]),
        Body::Eor(Ids { send_id: id, .. })
        | Body::Fetched(Ids { send_id: id, .. })
        | Body::Confirm(Ids { recv_id: id, .. })
        | Body::ReadNack(Ids { send_id: id, .. })
        | Body::Receipt(Receipt { send_id: id, .. })
        | Body::PeerError(PeerError { op_id: id, .. })
        | Body::Rta(Rta { msg_id: id, .. }) => (vec![id], vec![]),
        Body::Rtm(Rtm { msg_id, transfer, .. }) => (vec![msg_id], lengths(transfer)),
        _ => Default::default(),
    }
}

fn lengths(transfer: &mut Transfer) -> Vec<&mut u64> {
    match transfer {
        Transfer::Eager { .. } => vec![],
        Transfer::Medium { msg_length, seg_offset, .. } => vec![msg_length, seg_offset],
        Transfer::LongRead { msg_length, runt: Some(Runt { seg_offset, runt_length }), .. } => {
            vec![msg_length, seg_offset, runt_length]
        }
        Transfer::LongCts { msg_length, .. } | Transfer::LongRead { msg_length, .. } => {
            vec![msg_length]
        }
    }
}
