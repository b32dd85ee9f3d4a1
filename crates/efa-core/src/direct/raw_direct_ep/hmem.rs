//! Accelerator memory on a direct endpoint: the adapter accesses it wherever a WQE can name it.

use efa_device::Sge;

use super::RawDirectEp;

use crate::internal::{IovList, Iovs};
use crate::{Error, Iov};

/// The ends of a message that the adapter reads from the caller's memory. What lies between them is
/// copied. A WQE has two SGEs, so at least one of those three is missing.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Gather {
    pub(super) head: Option<Sge>,
    pub(super) tail: Option<Sge>,
}

impl Gather {
    /// Returns the offset and the length of the bytes to copy, for the `len` bytes at `offset`.
    #[inline]
    pub(super) fn copied(&self, offset: usize, len: usize) -> (usize, usize) {
        let [head, tail] = [self.head, self.tail].map(|it| it.map_or(0, |it| it.size() as usize));
        (offset + head, len - head - tail)
    }
}

impl RawDirectEp {
    /// Leaves the first and the last range of a message to the adapter, if they are on an
    /// accelerator, and checks that the rest can be copied.
    #[cold]
    pub(super) fn gather(&self, iovs: &[Iov], is_inject: bool) -> Result<Gather, Error> {
        let parts: IovList = iovs.parts(self.state.prefix, usize::MAX).collect();
        let in_place = |iov: &Iov| iov.sge().filter(|_| !is_inject && iov.desc().may_be_on_gpu());
        let (mut gather, mut copied) = (Gather::default(), &parts[..]);
        if let Some((last, rest)) = copied.split_last()
            && let Some(tail) = in_place(last)
        {
            (gather.tail, copied) = (Some(tail), rest);
        }
        if let Some((first, rest)) = copied.split_first()
            && let Some(head) = in_place(first)
            && self.port.takes_receives()
            && (rest.is_empty() || gather.tail.is_none())
        {
            (gather.head, copied) = (Some(head), rest);
        }
        self.check_copy(copied, true).map(|()| gather)
    }

    /// Fails unless this endpoint may copy `iovs` to the host, if `is_source`, or else from it.
    #[cold]
    pub(super) fn check_copy(&self, iovs: &[Iov], is_source: bool) -> Result<(), Error> {
        let cause = match is_source {
            true => "it is an inject, or has too many ranges for one request",
            false => "one request cannot name all its ranges, or the endpoint is not zero-copy",
        };
        self.hmem.check_copy(iovs, is_source, cause)
    }
}
