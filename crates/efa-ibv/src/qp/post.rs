//! Posting work requests, on either data path. A batch of them is added, and then flushed.

use std::hint::cold_path;
use std::io;

use crate::sys::ibv_sge;
use crate::{Dest, Operation, Payload, Qp, RecvWqe, Refused};

impl Qp {
    /// Adds a work request to the send queue's batch. Its CQE will have `id`.
    ///
    /// libibverbs holds a lock while it has a batch, so the batch must be flushed before the send
    /// queue's completion queue is polled.
    ///
    /// # Safety
    /// The memory of `payload` is readable now, and the device may access it until the request
    /// completes. The queue pair was created for the operation, for an inline payload of this kind
    /// and length, and for this many outstanding requests. It has not been reset.
    #[inline(always)]
    pub unsafe fn send_add(&mut self, id: u16, operation: Operation, payload: Payload, to: &Dest) {
        // SAFETY: the caller vouches for the request.
        unsafe {
            if self.send_ring.can_add() {
                self.send_ring.add(id, operation, payload, to);
            } else {
                cold_path();
                // The copies let the branch above keep the originals in registers.
                self.send_add_out_of_line(id, &{ operation }, &{ payload }, to);
            }
        }
    }

    /// Returns whether the next request can go straight to a ring of 64-byte WQEs.
    #[inline(always)]
    pub fn has_room_in_batch(&self) -> bool {
        self.send_ring.can_add()
    }

    /// Adds a work request as [`send_add`](Self::send_add) does, without any call.
    ///
    /// # Safety
    /// As for `send_add`, and [`has_room_in_batch`](Self::has_room_in_batch) is true.
    #[inline(always)]
    pub unsafe fn send_add_to_ring(
        &mut self,
        id: u16,
        operation: Operation,
        payload: Payload,
        to: &Dest,
    ) {
        // SAFETY: the caller vouches for the request and for the room.
        unsafe { self.send_ring.add(id, operation, payload, to) }
    }

    /// Adds the work requests that `next` gives, if they can go straight to a ring of 64-byte WQEs.
    /// Otherwise it never calls `next`.
    ///
    /// # Safety
    /// Each is as [`send_add`](Self::send_add) demands, and `next` does not panic.
    #[inline(always)]
    pub unsafe fn send_add_all(
        &mut self,
        to: &Dest,
        next: impl FnMut() -> Option<(u16, Operation, Payload)>,
    ) {
        // SAFETY: the caller vouches for the requests.
        unsafe { self.send_ring.add_all(to, next) }
    }

    /// # Safety
    /// As for [`send_add`](Self::send_add).
    #[inline(never)]
    unsafe fn send_add_out_of_line(
        &mut self,
        id: u16,
        operation: &Operation,
        payload: &Payload,
        to: &Dest,
    ) {
        // SAFETY: the caller vouches for the request.
        unsafe {
            if self.send_ring.exists() {
                return self.send_ring.add_any(id, *operation, *payload, to);
            }
            self.wr_add(id, operation, payload, to);
        }
        self.send_ring.pending += 1;
    }

    /// Rings the send queue's doorbell, if there is a batch.
    ///
    /// # Errors
    /// libibverbs has found a request invalid, and has posted none of the batch.
    #[inline(always)]
    pub fn send_flush(&mut self) -> Result<(), Box<Refused>> {
        if self.send_ring.pending == 0 {
            Ok(())
        } else if self.send_ring.exists() {
            // SAFETY: the ring exists.
            unsafe { self.send_ring.ring_doorbell() };
            Ok(())
        } else {
            cold_path();
            self.send_ring.pending = 0;
            self.wr_complete()
        }
    }

    /// Adds a receive into one buffer to the receive queue's batch.
    ///
    /// # Safety
    /// The device may write the buffer from the next flush until the receive completes. The queue
    /// pair was created for this many outstanding receives.
    #[inline(always)]
    pub unsafe fn recv_add(&mut self, wqe: &RecvWqe) {
        if self.recv_ring.add(wqe).is_none() {
            self.post_recv_add(wqe);
        }
        self.recv_pending += 1;
    }

    /// Adds a receive into a list of buffers to the receive queue's batch. Its CQE will have `id`.
    ///
    /// # Safety
    /// As for [`recv_add`](Self::recv_add). The list has from one to `rx_sges` elements.
    #[inline(always)]
    pub unsafe fn recv_add_list(&mut self, id: u16, sges: &[ibv_sge]) {
        for (index, &sge) in sges.iter().enumerate() {
            // SAFETY: the caller vouches for each buffer.
            unsafe { self.recv_add(&RecvWqe::part(id, sge, index == 0, index + 1 == sges.len())) }
        }
    }

    /// Returns how many buffers wait for [`recv_flush`](Self::recv_flush).
    #[inline(always)]
    pub fn recv_pending(&self) -> u32 {
        self.recv_pending
    }

    /// Rings the receive queue's doorbell, if there is a batch.
    ///
    /// # Errors
    /// The error of `ibv_post_recv`. The receives that were not posted stay in the batch.
    #[inline(always)]
    pub fn recv_flush(&mut self) -> io::Result<()> {
        if self.recv_pending == 0 {
            Ok(())
        } else if self.recv_ring.exists() {
            // SAFETY: the ring exists, and `recv_add` has counted its descriptors.
            unsafe { self.recv_ring.ring_doorbell(std::mem::take(&mut self.recv_pending)) };
            Ok(())
        } else {
            cold_path();
            self.post_recv()
        }
    }
}
