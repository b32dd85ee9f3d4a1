//! What all requests share: the optional headers, and lists of remote ranges (section 3.1).

use std::ops::Deref;

use efa_core::{IOV_LIMIT, RmaIov};
use efa_device::{Addr, Reader};

use super::fields::{Base, HAS_CONNID, In, Out, Parsed, flag};
use super::{Malformed, Sender};

pub(super) const HAS_RAW_ADDR: u16 = 1;
pub(super) const HAS_CQ_DATA: u16 = 2;
/// Ours, on a request that offers a buffer.
pub(super) const CONFIRMS: u16 = 0x1000;
/// The address and the padding that keeps the next header aligned.
const RAW_ADDR_SIZE: u32 = Addr::LEN as u32 + 4;

#[inline(always)]
pub(super) fn emit_base(
    kind: u8,
    flags: u16,
    cq_data: Option<u64>,
    sender: &Sender,
    out: &mut impl Out,
) {
    let options = flag(HAS_RAW_ADDR, sender.raw_addr.is_some())
        | flag(HAS_CQ_DATA, cq_data.is_some())
        | flag(HAS_CONNID, sender.connid.is_some());
    Base { kind, flags: flags | options }.emit(out);
}

/// The connid header has 4 bytes here, not the 8 of section 4.8.
#[inline(always)]
pub(super) fn emit_options(cq_data: Option<u64>, sender: &Sender, out: &mut impl Out) {
    if let Some(addr) = &sender.raw_addr {
        out.word(RAW_ADDR_SIZE);
        out.bytes(addr.to_bytes());
        out.word(0);
    }
    if let Some(data) = cq_data {
        out.long(data);
    }
    if let Some(connid) = sender.connid {
        out.word(connid);
    }
}

/// Returns the CQ data.
#[inline(always)]
pub(super) fn parse_options(base: Base, packet: &mut Reader<'_>) -> Parsed<Option<u64>> {
    let raw_addr = if base.has(HAS_RAW_ADDR) {
        let size = packet.word()?;
        let bytes = packet.take(size as usize).ok_or(Malformed::Short)?.array();
        Some(Addr::from_bytes(bytes.ok_or(Malformed::Field("raw address size"))?))
    } else {
        None
    };
    let cq_data = if base.has(HAS_CQ_DATA) { Some(packet.long()?) } else { None };
    let connid = if base.has(HAS_CONNID) { Some(packet.word()?) } else { None };
    Ok((cq_data, Sender { raw_addr, connid }))
}

/// Up to four [`RmaIov`]s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RmaIovs {
    iovs: [RmaIov; IOV_LIMIT],
    count: u32,
}

impl RmaIovs {
    /// `None` if there are too many.
    pub fn new(iovs: impl IntoIterator<Item = RmaIov>) -> Option<Self> {
        let mut list = Self::default();
        for iov in iovs {
            *list.iovs.get_mut(list.count as usize)? = iov;
            list.count += 1;
        }
        Some(list)
    }

    /// Just `iov`.
    #[inline(always)]
    pub fn one(iov: RmaIov) -> Self {
        let mut list = Self { count: 1, ..Self::default() };
        list.iovs[0] = iov;
        list
    }

    /// How many bytes they have together. `None` if this host cannot count that far.
    pub(crate) fn size(&self) -> Option<usize> {
        self.iter().try_fold(0_usize, |total, iov| total.checked_add(iov.len.try_into().ok()?))
    }

    /// The rest of the range in which byte `offset` of them all lies.
    pub(crate) fn rest(&self, offset: usize) -> Option<RmaIov> {
        let mut offset = offset as u64;
        let iov = self
            .iter()
            .find(|iov| offset.checked_sub(iov.len).inspect(|&beyond| offset = beyond).is_none())?;
        Some(RmaIov { addr: iov.addr.wrapping_add(offset), len: iov.len - offset, key: iov.key })
    }

    #[inline(always)]
    pub(super) fn count(&self) -> u32 {
        self.count
    }

    pub(super) fn parse(count: u32, packet: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut iovs = [RmaIov::default(); IOV_LIMIT];
        for iov in iovs.get_mut(..count as usize).ok_or(Malformed::Field("iov count"))? {
            *iov = parse_iov(packet)?;
        }
        Ok(Self { iovs, count })
    }

    #[inline]
    pub(super) fn emit(&self, out: &mut impl Out) {
        self.iter().for_each(|iov| emit_iov(iov, out));
    }
}

#[inline(always)]
pub(super) fn parse_iov(packet: &mut Reader<'_>) -> Result<RmaIov, Malformed> {
    Ok(RmaIov { addr: packet.long()?, len: packet.long()?, key: packet.long()? })
}

#[inline(always)]
pub(super) fn emit_iov(iov: &RmaIov, out: &mut impl Out) {
    out.long(iov.addr);
    out.long(iov.len);
    out.long(iov.key);
}

impl Deref for RmaIovs {
    type Target = [RmaIov];

    #[inline(always)]
    fn deref(&self) -> &[RmaIov] {
        &self.iovs[..self.count as usize]
    }
}
