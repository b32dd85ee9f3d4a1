//! Counts the bytes of a transfer of several packets, and the bytes that its sender may send.

use efa_device::Caps;

/// The receiver's account of one transfer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reassembly {
    pub(crate) len: usize,
    pub(crate) received: usize,
    /// The sender may send the bytes before this offset without another CTS.
    pub(crate) granted: usize,
    /// The sender's id for the transfer.
    pub(crate) send_id: u32,
    is_cts_queued: bool,
}

impl Reassembly {
    pub(crate) fn new(len: usize, granted: usize, send_id: u32) -> Self {
        Self { len, received: 0, granted: granted.min(len), send_id, is_cts_queued: false }
    }

    /// Counts a segment, and returns its offset. Returns `None` if it lies outside what was granted.
    pub(crate) fn accept(&mut self, offset: u64, len: usize) -> Option<usize> {
        let offset = usize::try_from(offset).ok()?;
        let allowed =
            offset.checked_add(len)? <= self.granted && len <= self.granted - self.received;
        allowed.then(|| self.received += len)?;
        Some(offset)
    }

    pub(crate) fn is_complete(&self) -> bool {
        self.received >= self.len
    }

    /// Returns `true` once per grant, when all of it has arrived. The caller then queues a CTS.
    pub(crate) fn take_cts_due(&mut self) -> bool {
        self.received == self.granted && !std::mem::replace(&mut self.is_cts_queued, true)
    }

    /// Returns how many bytes the next CTS grants, with a window of so many `packets`.
    pub(crate) fn next_grant(&self, caps: &Caps, packets: usize) -> usize {
        // A device that refuses a packet for which the receiver has no room needs no window.
        let packets = if caps.finished_once_posted { usize::MAX } else { packets };
        packets.saturating_mul(caps.packet_size).min(self.len - self.granted)
    }

    /// Records that a grant was sent.
    pub(crate) fn add_grant(&mut self, grant: usize) {
        (self.granted, self.is_cts_queued) = (self.granted + grant, false);
    }
}
