//! Requests to message: the first packets of every two-sided transfer.

use efa_device::Reader;

use super::fields::{Base, Emit, HAS_CONNID, In, Out, Parsed, flag};
use super::{Malformed, RmaIovs, Sender, req};

// The untagged types. Each tagged one is the next number.
const EAGER: u8 = 64;
const MEDIUM: u8 = 66;
const LONGCTS: u8 = 68;
const LONGREAD: u8 = 128;
const DC_EAGER: u8 = 133;
const DC_MEDIUM: u8 = 135;
const DC_LONGCTS: u8 = 137;
const RUNTREAD: u8 = 145;

/// Set on every RTM, tagged ones too.
const IS_MSG: u16 = 4;
const IS_TAGGED: u16 = 8;
/// Not in the document.
const AFTER_READ_NACK: u16 = 0x2000;

/// A request to message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rtm {
    /// Its place among the sender's messages and atomics to this receiver.
    pub msg_id: u32,
    /// Its tag.
    pub tag: Option<u64>,
    /// Data for the receiver's completion.
    pub cq_data: Option<u64>,
    /// How the payload moves.
    pub transfer: Transfer,
}

/// A message's subprotocol. With a `receipt` it is the delivery-complete form (section 4.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// All of it is in this packet (section 3.2).
    Eager {
        /// The `send_id` to put in a RECEIPT.
        receipt: Option<u32>,
    },
    /// It is in several such packets, sent at once (section 3.2).
    Medium {
        /// The length of the whole message, not of the segment as table 3.4 says.
        msg_length: u64,
        /// Where this packet's bytes belong.
        seg_offset: u64,
        /// The `send_id` to put in a RECEIPT.
        receipt: Option<u32>,
    },
    /// Its first bytes are here, and the rest waits for CTS (section 3.2).
    LongCts {
        /// The length of the whole message.
        msg_length: u64,
        /// The sender's name for it.
        send_id: u32,
        /// How many packets the sender would like granted. Nobody heeds it.
        credit_request: u32,
        /// Whether to answer with RECEIPT.
        receipt: bool,
        /// It answers a READ_NACK, and continues a message that has begun (section 4.7).
        after_read_nack: bool,
    },
    /// The receiver fetches it with RDMA read (sections 4.1 and 4.5).
    LongRead {
        /// The length of the whole message.
        msg_length: u64,
        /// The sender's name for it.
        send_id: u32,
        /// All of the message, from byte 0.
        source: RmaIovs,
        /// Its first bytes come in packets like this one.
        runt: Option<Runt>,
        /// Ours: it ends with FETCHED and CONFIRM, in place of EOR.
        confirms: bool,
    },
}

/// The part of a runting-read message that is sent without being asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Runt {
    /// Where this packet's bytes belong.
    pub seg_offset: u64,
    /// How many bytes all such packets carry together, not this one's share as table 4.4 says.
    pub runt_length: u64,
}

/// An eager message without receipt or raw address, which is nearly every packet.
/// Knowing that much, the compiler reduces the code of [`Rtm`] to a few loads or stores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PlainEager {
    pub(crate) msg_id: u32,
    pub(crate) tag: Option<u64>,
    pub(crate) cq_data: Option<u64>,
}

impl PlainEager {
    /// Its first word, which fixes its layout.
    #[inline(always)]
    pub(crate) const fn base(is_tagged: bool, has_data: bool, has_connid: bool) -> u32 {
        let (kind, flags) = (EAGER + is_tagged as u8, IS_MSG | flag(IS_TAGGED, is_tagged));
        let flags = flags | flag(req::HAS_CQ_DATA, has_data) | flag(HAS_CONNID, has_connid);
        Base { kind, flags }.to_word()
    }

    /// Parses what follows such a word. Where that is a constant, so are all offsets.
    #[inline(always)]
    pub(crate) fn parse_after(word: u32, packet: &mut Reader<'_>) -> Option<(Self, Option<u32>)> {
        let base = Base { kind: word as u8, flags: (word >> 16) as u16 };
        let (Rtm { msg_id, tag, cq_data, .. }, sender) = Rtm::parse(base, packet).ok()?;
        Some((Self { msg_id, tag, cq_data }, sender.connid))
    }

    /// Returns it with its sender's connid. `None` for any other packet.
    #[inline(always)]
    pub(crate) fn parse(packet: &mut Reader<'_>) -> Option<(Self, Option<u32>)> {
        let base = Base::parse(packet).ok().filter(|base| !base.has(req::HAS_RAW_ADDR))?;
        let flags = base.flags & !req::HAS_RAW_ADDR;
        let (Rtm { msg_id, tag, cq_data, .. }, sender) = match base.kind.wrapping_sub(EAGER) {
            0 => Rtm::parse(Base { kind: EAGER, flags }, packet).ok()?,
            1 => Rtm::parse(Base { kind: EAGER + 1, flags }, packet).ok()?,
            _ => return None,
        };
        Some((Self { msg_id, tag, cq_data }, sender.connid))
    }
}

impl Emit for PlainEager {
    #[inline(always)]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let Self { msg_id, tag, cq_data } = *self;
        Rtm { msg_id, tag, cq_data, transfer: Transfer::Eager { receipt: None } }.emit(sender, out);
    }
}

impl Rtm {
    #[inline(always)]
    pub(super) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        // Tagged types are odd up to LONGREAD and even after it.
        let tagged = (base.kind & 1 == 1) == (base.kind <= LONGREAD + 1);
        let kind = base.kind - u8::from(tagged);
        let msg_id = packet.word()?;
        let mut source_count = 0;
        let mut transfer = match kind {
            EAGER => Transfer::Eager { receipt: None },
            DC_EAGER => Transfer::Eager { receipt: Some(packet.padded_word()?) },
            MEDIUM | DC_MEDIUM => Transfer::Medium {
                receipt: if kind == DC_MEDIUM { Some(packet.padded_word()?) } else { None },
                msg_length: packet.long()?,
                seg_offset: packet.long()?,
            },
            LONGCTS | DC_LONGCTS => Transfer::LongCts {
                msg_length: packet.long()?,
                send_id: packet.word()?,
                credit_request: packet.word()?,
                receipt: kind == DC_LONGCTS,
                after_read_nack: base.has(AFTER_READ_NACK),
            },
            LONGREAD | RUNTREAD => {
                let (msg_length, send_id) = (packet.long()?, packet.word()?);
                source_count = packet.word()?;
                let runt = match kind {
                    RUNTREAD => {
                        Some(Runt { seg_offset: packet.long()?, runt_length: packet.long()? })
                    }
                    _ => None,
                };
                let (source, confirms) = (RmaIovs::default(), base.has(req::CONFIRMS));
                Transfer::LongRead { msg_length, send_id, source, runt, confirms }
            }
            _ => return Err(Malformed::Type(base.kind)),
        };
        let tag = if tagged { Some(packet.long()?) } else { None };
        let (cq_data, sender) = req::parse_options(base, packet)?;
        if let Transfer::LongRead { source, .. } = &mut transfer {
            *source = RmaIovs::parse(source_count, packet)?;
        }
        Ok((Self { msg_id, tag, cq_data, transfer }, sender))
    }
}

impl Transfer {
    #[inline(always)]
    fn kind(&self) -> u8 {
        match self {
            Self::Eager { receipt: None } => EAGER,
            Self::Eager { receipt: Some(_) } => DC_EAGER,
            Self::Medium { receipt: None, .. } => MEDIUM,
            Self::Medium { receipt: Some(_), .. } => DC_MEDIUM,
            Self::LongCts { receipt: false, .. } => LONGCTS,
            Self::LongCts { receipt: true, .. } => DC_LONGCTS,
            Self::LongRead { runt: None, .. } => LONGREAD,
            Self::LongRead { runt: Some(_), .. } => RUNTREAD,
        }
    }

    #[inline(always)]
    fn emit(&self, out: &mut impl Out) {
        if let Self::Eager { receipt: Some(id) } | Self::Medium { receipt: Some(id), .. } = *self {
            out.padded_word(id);
        }
        match *self {
            Self::Eager { .. } => {}
            Self::Medium { msg_length, seg_offset, .. } => {
                out.long(msg_length);
                out.long(seg_offset);
            }
            Self::LongCts { msg_length, send_id, credit_request, .. } => {
                out.long(msg_length);
                out.word(send_id);
                out.word(credit_request);
            }
            Self::LongRead { msg_length, send_id, ref source, runt, .. } => {
                out.long(msg_length);
                out.word(send_id);
                out.word(source.count());
                if let Some(Runt { seg_offset, runt_length }) = runt {
                    out.long(seg_offset);
                    out.long(runt_length);
                }
            }
        }
    }
}

impl Emit for Rtm {
    #[inline(always)]
    fn emit(&self, sender: &Sender, out: &mut impl Out) {
        let tagged = self.tag.is_some();
        let after_nack = matches!(self.transfer, Transfer::LongCts { after_read_nack: true, .. });
        let confirms = matches!(self.transfer, Transfer::LongRead { confirms: true, .. });
        let flags = IS_MSG
            | flag(IS_TAGGED, tagged)
            | flag(AFTER_READ_NACK, after_nack)
            | flag(req::CONFIRMS, confirms);
        req::emit_base(self.transfer.kind() + u8::from(tagged), flags, self.cq_data, sender, out);
        out.word(self.msg_id);
        self.transfer.emit(out);
        if let Some(tag) = self.tag {
            out.long(tag);
        }
        req::emit_options(self.cq_data, sender, out);
        if let Transfer::LongRead { source, .. } = &self.transfer {
            source.emit(out);
        }
    }
}
