//! HANDSHAKE (section 2).

use efa_device::Reader;

use super::header::{Base, Emit, HAS_CONNID, In, Out, Parsed, flag};
use super::{Malformed, Sender};

bitflags::bitflags! {
    /// The first word of `extra_info`: what an endpoint can do, and what it asks of its peers.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u64 {
        /// The endpoint supports RDMA read.
        const RDMA_READ = 1;
        /// The endpoint answers with RECEIPT.
        const DELIVERY_COMPLETE = 1 << 1;
        /// The endpoint asks for the raw address in every request.
        const CONSTANT_HEADER_LENGTH = 1 << 2;
        /// The endpoint asks for the connid in every packet.
        const CONNID_HEADER = 1 << 3;
        /// The endpoint takes runting reads.
        const RUNT = 1 << 4;
        /// The endpoint can use RDMA write.
        const RDMA_WRITE = 1 << 5;
        /// The endpoint takes READ_NACK.
        const READ_NACK = 1 << 6;
        /// The endpoint asks for untagged eager data on a second queue pair.
        const USER_RECV_QP = 1 << 7;
        /// The endpoint's queue pair takes writes with an immediate without using a receive.
        const UNSOLICITED_WRITE_RECV = 1 << 8;
        /// The endpoint takes PEER_ERROR.
        const PEER_ERROR = 1 << 9;
        /// Addition: the endpoint is a rail of a group, and takes notices.
        const NOTICE = 1 << 56;
        /// Addition: the endpoint takes a HANDSHAKE with a resync header, and answers it.
        const RESYNC = 1 << 59;
        /// Addition: the endpoint takes a long-read transfer that ends with FETCHED and CONFIRM.
        const CONFIRM = 1 << 60;
        /// Addition: the endpoint takes THROTTLE.
        const THROTTLE = 1 << 61;
        /// Addition: the endpoint takes PEER_ERROR in place of any answer to a one-sided operation.
        const RMA_ERROR = 1 << 63;
    }
}

/// What each endpoint tells each peer on first hearing from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handshake {
    /// The first word of `extra_info`. Later words have no meaning yet, and are skipped.
    pub features: Features,
    /// The id of the EC2 instance.
    pub host_id: Option<u64>,
    /// The adapter's generation. libfabric 2.6 reads it whether or not it is there: always send it.
    pub device_version: Option<u32>,
    /// The QPN and connid for [`Features::USER_RECV_QP`].
    pub user_recv_qp: Option<(u32, u32)>,
    /// Whether the adapter may access the endpoint's accelerator memory. Without the header, it may.
    pub hmem_p2p: Option<bool>,
    /// An addition of efa-rs. It comes last, where the C provider does not look.
    pub resync: Option<ResyncHeader>,
}

/// The state of a pair after a lost packet. Repeating it changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ResyncHeader {
    /// The sender's epoch. If it has grown, all unfinished operations that the sender began are void.
    pub epoch: u32,
    /// The `msg_id` that the sender uses next.
    pub next_msg_id: u32,
    /// The recipient's latest epoch that the sender knows. No answer to an earlier one follows.
    pub seen: u32,
    /// The sender has dropped part of an operation of that epoch, so the recipient must end it.
    pub has_lost: bool,
    /// If not 0, why the sender has ended all traffic with the recipient for good.
    pub prov_errno: u32,
}

const HAS_HOST_ID: u16 = 1;
const HAS_DEVICE_VERSION: u16 = 2;
const HAS_USER_RECV_QP: u16 = 4;
const HAS_HMEM_P2P: u16 = 8;
const HAS_LOST: u16 = 0x2000;
const HAS_RESYNC: u16 = 0x4000;

impl Handshake {
    pub(super) const KIND: u8 = 9;

    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        let words = packet.get_u32()?.checked_sub(3).ok_or(Malformed::Field("nextra_p3"))?;
        let extra_info = packet.take((words as usize).saturating_mul(8));
        let features = extra_info.ok_or(Malformed::Short)?.u64().unwrap_or(0);
        let mut optional = |flag| base.has(flag).then(|| packet.get_u64()).transpose();
        let connid = optional(HAS_CONNID)?.map(|value| value as u32);
        let handshake = Self {
            features: Features::from_bits_retain(features),
            host_id: optional(HAS_HOST_ID)?,
            device_version: optional(HAS_DEVICE_VERSION)?.map(|value| value as u32),
            user_recv_qp: optional(HAS_USER_RECV_QP)?
                .map(|value| (value as u32, (value >> 32) as u32)),
            hmem_p2p: optional(HAS_HMEM_P2P)?.map(|value| value as u8 != 0),
            resync: base.has(HAS_RESYNC).then(|| ResyncHeader::parse(base, packet)).transpose()?,
        };
        Ok((handshake, Sender { raw_addr: None, connid }))
    }
}

impl ResyncHeader {
    fn parse(base: Base, packet: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self {
            epoch: packet.get_u32()?,
            next_msg_id: packet.get_u32()?,
            seen: packet.get_u32()?,
            has_lost: base.has(HAS_LOST),
            prov_errno: packet.get_u32()?,
        })
    }
}

impl Emit for Handshake {
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let user_recv_qp = self.user_recv_qp.map(|(qpn, id)| u64::from(qpn) | u64::from(id) << 32);
        let optional = [
            (HAS_CONNID, sender.any_connid().map(u64::from)),
            (HAS_HOST_ID, self.host_id),
            (HAS_DEVICE_VERSION, self.device_version.map(u64::from)),
            (HAS_USER_RECV_QP, user_recv_qp),
            (HAS_HMEM_P2P, self.hmem_p2p.map(u64::from)),
        ];
        let flags =
            optional.iter().fold(0, |flags, (bit, value)| flags | flag(*bit, value.is_some()));
        let resync = self.resync.map_or(0, |resync| HAS_RESYNC | flag(HAS_LOST, resync.has_lost));
        Base { kind: Self::KIND, flags: flags | resync }.emit(out);
        out.put_u32(3 + 1);
        out.put_u64(self.features.bits());
        optional.into_iter().filter_map(|(_, value)| value).for_each(|value| out.put_u64(value));
        if let Some(ResyncHeader { epoch, next_msg_id, seen, prov_errno, .. }) = self.resync {
            [epoch, next_msg_id, seen, prov_errno].into_iter().for_each(|word| out.put_u32(word));
        }
    }
}
