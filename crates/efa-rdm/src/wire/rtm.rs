//! RTM (request to message, section 3.2): the first packets of every two-sided transfer.

use efa_device::Reader;

use super::header::{self, Base, Emit, HAS_CONNID, In, Out, Parsed, flag};
use super::{Malformed, RmaIov, RmaIovArray, RmaIovs, Sender};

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
/// Marks the LONGCTS_RTM that follows a READ_NACK. The document does not have this flag.
const AFTER_READ_NACK: u16 = 0x2000;

/// Marks a LONGCTS_RTM that has the range of its payload. An addition of efa-rs.
const HAS_SOURCE: u16 = 0x0800;

/// A request to message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rtm {
    /// The message's place among the sender's messages and atomics to this receiver.
    pub msg_id: u32,
    /// The tag, if the message is tagged.
    pub tag: Option<u64>,
    /// Data for the receiver's completion.
    pub cq_data: Option<u64>,
    /// How the payload moves.
    pub transfer: Transfer,
}

/// A message's subprotocol. With a `receipt` it is the delivery-complete form (section 4.2).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// The whole payload is in this packet (section 3.2).
    Eager {
        /// The `send_id` to put in a RECEIPT.
        receipt: Option<u32>,
    },
    /// The payload is in several RTM packets, which are sent at once (section 3.2).
    Medium {
        /// The length of the whole message, not of the segment as table 3.4 says.
        msg_length: u64,
        /// Where this packet's bytes belong.
        seg_offset: u64,
        /// The `send_id` to put in a RECEIPT.
        receipt: Option<u32>,
    },
    /// The first bytes are in this packet, and the rest waits for CTS (section 3.2).
    LongCts {
        /// The length of the whole message.
        msg_length: u64,
        /// The sender's id for the transfer.
        send_id: u32,
        /// How many packets the sender would like granted. Nobody heeds it.
        credit_request: u32,
        /// Whether to answer with RECEIPT.
        receipt: bool,
        /// The packet answers a READ_NACK, and continues a message that has begun (section 4.7).
        after_read_nack: bool,
        /// An addition of efa-rs, on shared memory: the receiver may copy the message from here.
        source: Option<RmaIov>,
    },
    /// The receiver reads the payload by RDMA (sections 4.1 and 4.5).
    LongRead {
        /// The length of the whole message.
        msg_length: u64,
        /// The sender's id for the transfer.
        send_id: u32,
        /// The sender's registered buffer, from the first byte of the message.
        source: RmaIovs,
        /// Present in a runting read, whose first bytes come in RTM packets.
        runt: Option<Runt>,
        /// An addition of efa-rs: the transfer ends with FETCHED and CONFIRM, in place of EOR.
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

impl Rtm {
    /// Whether `kind` is EAGER_MSGRTM or EAGER_TAGRTM.
    #[inline]
    pub(crate) fn is_eager(kind: u8) -> bool {
        kind == EAGER || kind == EAGER + 1
    }

    /// Returns the base header of an eager message that has no raw address and asks for no receipt.
    #[inline]
    pub(crate) fn eager_base(is_tagged: bool, has_data: bool, has_connid: bool) -> Base {
        let options = flag(header::HAS_CQ_DATA, has_data) | flag(HAS_CONNID, has_connid);
        Base {
            kind: EAGER + u8::from(is_tagged),
            flags: IS_MSG | flag(IS_TAGGED, is_tagged) | options,
        }
    }

    #[inline(always)]
    pub(crate) fn parse(base: Base, packet: &mut Reader<'_>) -> Parsed<Self> {
        // Tagged types are odd up to LONGREAD and even after it.
        let tagged = (base.kind & 1 == 1) == (base.kind <= LONGREAD + 1);
        let kind = base.kind - u8::from(tagged);
        let msg_id = packet.get_u32()?;
        let mut source_count = 0;
        let mut transfer = match kind {
            EAGER => Transfer::Eager { receipt: None },
            DC_EAGER => Transfer::Eager { receipt: Some(packet.get_padded_u32()?) },
            MEDIUM | DC_MEDIUM => Transfer::Medium {
                receipt: if kind == DC_MEDIUM { Some(packet.get_padded_u32()?) } else { None },
                msg_length: packet.get_u64()?,
                seg_offset: packet.get_u64()?,
            },
            LONGCTS | DC_LONGCTS => Transfer::LongCts {
                msg_length: packet.get_u64()?,
                send_id: packet.get_u32()?,
                credit_request: packet.get_u32()?,
                receipt: kind == DC_LONGCTS,
                after_read_nack: base.has(AFTER_READ_NACK),
                source: if base.has(HAS_SOURCE) {
                    Some(<[RmaIov; 1]>::parse(1, packet)?[0])
                } else {
                    None
                },
            },
            LONGREAD | RUNTREAD => {
                let (msg_length, send_id) = (packet.get_u64()?, packet.get_u32()?);
                source_count = packet.get_u32()?;
                let runt = match kind {
                    RUNTREAD => {
                        Some(Runt { seg_offset: packet.get_u64()?, runt_length: packet.get_u64()? })
                    }
                    _ => None,
                };
                let (source, confirms) = (RmaIovs::default(), base.has(header::CONFIRMS));
                Transfer::LongRead { msg_length, send_id, source, runt, confirms }
            }
            _ => return Err(Malformed::Type(base.kind)),
        };
        let tag = if tagged { Some(packet.get_u64()?) } else { None };
        let (cq_data, sender) = header::parse_options(base, packet)?;
        if let Transfer::LongRead { source, .. } = &mut transfer {
            *source = RmaIovs::parse(source_count, packet)?;
        }
        Ok((Self { msg_id, tag, cq_data, transfer }, sender))
    }
}

impl Transfer {
    #[inline]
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
            out.put_padded_u32(id);
        }
        match *self {
            Self::Eager { .. } => {}
            Self::Medium { msg_length, seg_offset, .. } => {
                out.put_u64(msg_length);
                out.put_u64(seg_offset);
            }
            Self::LongCts { msg_length, send_id, credit_request, source, .. } => {
                out.put_u64(msg_length);
                out.put_u32(send_id);
                out.put_u32(credit_request);
                if let Some(source) = source {
                    [source].emit(out);
                }
            }
            Self::LongRead { msg_length, send_id, ref source, runt, .. } => {
                out.put_u64(msg_length);
                out.put_u32(send_id);
                out.put_u32(source.count());
                if let Some(Runt { seg_offset, runt_length }) = runt {
                    out.put_u64(seg_offset);
                    out.put_u64(runt_length);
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
        let has_source = matches!(self.transfer, Transfer::LongCts { source: Some(_), .. });
        let flags = IS_MSG
            | flag(HAS_SOURCE, has_source)
            | flag(IS_TAGGED, tagged)
            | flag(AFTER_READ_NACK, after_nack)
            | flag(header::CONFIRMS, confirms);
        header::emit_req_base(
            self.transfer.kind() + u8::from(tagged),
            flags,
            self.cq_data,
            sender,
            out,
        );
        out.put_u32(self.msg_id);
        self.transfer.emit(out);
        if let Some(tag) = self.tag {
            out.put_u64(tag);
        }
        header::emit_options(self.cq_data, sender, out);
        if let Transfer::LongRead { source, .. } = &self.transfer {
            source.emit(out);
        }
    }
}
