//! The memory of an async receive. A message that a dropped receive has matched moves to the next one's.

use std::borrow::Cow;

use crate::{Buf, Completion, Error, PartMut, Payload, PostFailed};

/// What [`AsyncEp::recv`](crate::AsyncEp::recv) receives into.
#[derive(Debug)]
#[non_exhaustive]
pub enum Room {
    /// Memory of the library's.
    Buf(Buf),
    /// Memory of the application's. The processor cannot move a message into or out of an
    /// accelerator's, so there a receive that would take over a dropped one fails.
    Part(PartMut),
}

impl Room {
    pub(super) fn take(payload: &mut Payload) -> Option<Self> {
        match std::mem::take(payload) {
            Payload::Buf(buf) => Some(buf.into()),
            Payload::PartMut(part) => Some(part.into()),
            _ => None,
        }
    }

    /// Copies the message of a dropped receive, truncating it if it does not fit.
    pub(super) fn fill_from(mut self, mut done: Completion) -> Completion {
        let room = match &self {
            Self::Buf(buf) => buf.len(),
            Self::Part(part) => part.size(),
        };
        let len = done.len.min(room);
        let message = match &done.payload {
            Payload::Buf(other) => Ok(Cow::from(&other[..len])),
            Payload::PartMut(other) => {
                let mut bytes = vec![0; len];
                other.read(0, &mut bytes).map(|()| bytes.into())
            }
            _ => Ok(Cow::default()),
        };
        let copied = message.and_then(|bytes| match &mut self {
            Self::Buf(buf) => {
                buf[..bytes.len()].copy_from_slice(&bytes);
                Ok(())
            }
            Self::Part(part) => part.write(0, &bytes),
        });
        done.result = copied.and(match done.result {
            Ok(()) if len < done.len => Err(Error::Truncated { overflow: done.len - len }),
            Err(Error::Truncated { overflow }) => {
                Err(Error::Truncated { overflow: overflow + done.len - len })
            }
            other => other,
        });
        (done.len, done.payload) = (len, self.into());
        done
    }
}

/// Returns the failure of a post, with its memory as a `Room` again.
pub(super) fn failed<B: Into<Room>>(PostFailed { buf, error }: PostFailed<B>) -> PostFailed<Room> {
    PostFailed { buf: buf.into(), error }
}

impl From<Buf> for Room {
    fn from(buf: Buf) -> Self {
        Self::Buf(buf)
    }
}

impl From<PartMut> for Room {
    fn from(part: PartMut) -> Self {
        Self::Part(part)
    }
}

impl From<Room> for Payload {
    fn from(room: Room) -> Self {
        match room {
            Room::Buf(buf) => buf.into(),
            Room::Part(part) => part.into(),
        }
    }
}
