//! Rejects the flags and fields that an operation would otherwise have to ignore.

use crate::{Error, Flags, Match, Msg};

/// The flags that every send, write and read honours.
const COMMON: Flags =
    Flags::COMPLETION.union(Flags::DELIVERY_COMPLETE).union(Flags::MORE).union(Flags::QUIET);

pub(crate) fn check_send(msg: &Msg) -> Result<(), Error> {
    let allowed = COMMON | Flags::INJECT | Flags::SEND | kind(msg.tag) | data(msg);
    check_flags("send", msg.flags, allowed)
}

/// `more` has the further flags that this kind of write honours.
pub(crate) fn check_write(msg: &Msg, more: Flags) -> Result<(), Error> {
    msg.check_write()?;
    check_flags("write", msg.flags, COMMON | more | Flags::RMA | Flags::WRITE | data(msg))
}

pub(crate) fn check_read(msg: &Msg) -> Result<(), Error> {
    msg.check_read()?;
    check_flags("read", msg.flags, COMMON | Flags::RMA | Flags::READ)
}

pub(crate) fn check_recv(wanted: &Match, flags: Flags) -> Result<(), Error> {
    let allowed = Flags::COMPLETION | Flags::MULTI_RECV | Flags::MORE | Flags::RECV;
    check_match(wanted).and_then(|()| check_flags("receive", flags, allowed | kind(wanted.tag)))
}

pub(crate) fn check_match(wanted: &Match) -> Result<(), Error> {
    let why = "untagged messages have no tag bits to ignore: `Match::any_tag` takes tagged ones";
    if wanted.tag.is_none() && wanted.ignore != 0 { Err(Error::invalid(why)) } else { Ok(()) }
}

fn kind(tag: Option<u64>) -> Flags {
    if tag.is_some() { Flags::TAGGED } else { Flags::MSG }
}

fn data(msg: &Msg) -> Flags {
    if msg.data.is_some() { Flags::REMOTE_CQ_DATA } else { Flags::empty() }
}

fn check_flags(operation: &str, flags: Flags, allowed: Flags) -> Result<(), Error> {
    match flags.difference(allowed) {
        others if others.is_empty() => Ok(()),
        others => Err(Error::invalid(format!("this {operation} cannot honour {others:?}"))),
    }
}
