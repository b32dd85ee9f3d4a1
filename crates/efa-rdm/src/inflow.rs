//! The receiving end of a transfer of several packets.

use efa_device::Caps;

/// How much of a transfer has come, and how much may.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Inflow {
    pub(crate) len: usize,
    pub(crate) received: usize,
    /// The sender may send up to this byte without another CTS.
    pub(crate) granted: usize,
    /// The sender's name for the transfer.
    pub(crate) send_id: u32,
    /// A CTS for it is queued.
    is_asking: bool,
}

impl Inflow {
    pub(crate) fn new(len: usize, granted: usize, send_id: u32) -> Self {
        Self { len, received: 0, granted: granted.min(len), send_id, is_asking: false }
    }

    /// Counts a segment, and returns its offset. `None` if the sender had no right to send it.
    pub(crate) fn accept(&mut self, offset: u64, len: usize) -> Option<usize> {
        let offset = usize::try_from(offset).ok()?;
        let allowed =
            offset.checked_add(len)? <= self.granted && len <= self.granted - self.received;
        allowed.then(|| self.received += len)?;
        Some(offset)
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.received >= self.len
    }

    /// Whether a CTS must be queued now: only once all of the last grant is here.
    pub(crate) fn starts_asking(&mut self) -> bool {
        self.received == self.granted && !std::mem::replace(&mut self.is_asking, true)
    }

    /// How many bytes to grant next, with a window of so many `packets`.
    pub(crate) fn next_grant(&self, caps: &Caps, packets: usize) -> usize {
        // A device that refuses what the receiver has no room for needs no window.
        let packets = if caps.finished_once_posted { usize::MAX } else { packets };
        packets.saturating_mul(caps.packet_size).min(self.len - self.granted)
    }

    pub(crate) fn note_granted(&mut self, grant: usize) {
        (self.granted, self.is_asking) = (self.granted + grant, false);
    }
}
