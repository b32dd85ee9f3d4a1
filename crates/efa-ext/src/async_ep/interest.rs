//! Waiting for something that peers bring, such that giving up loses none of it.

use super::Driven;
use super::hub::{Hub, Ticket};
use crate::{Completion, Match};

#[derive(Clone, Copy)]
pub(super) enum Wish {
    Message(Match),
    Writes { immediate: u64, count: u64 },
}

pub(super) struct Interest<'a, E: Driven> {
    hub: &'a Hub<E>,
    /// Until its completion has been taken.
    ticket: Option<Ticket>,
    wish: Wish,
}

impl<'a, E: Driven> Interest<'a, E> {
    pub(super) fn construct(hub: &'a Hub<E>, ticket: Ticket, wish: Wish) -> Self {
        Self { hub, ticket: Some(ticket), wish }
    }

    pub(super) async fn completion(mut self) -> Completion {
        let done = self.ticket.as_mut().expect("only this takes it").completion().await;
        if let (Some(ticket), Wish::Writes { .. }) = (self.ticket.take(), self.wish) {
            self.hub.lock().take_met(&ticket);
        }
        done
    }
}

impl<E: Driven> Drop for Interest<'_, E> {
    fn drop(&mut self) {
        let Some(mut ticket) = self.ticket.take() else { return };
        let mut state = self.hub.lock();
        let is_undelivered = ticket.reply.is_empty();
        if is_undelivered && state.endpoint().cancel(ticket.context) {
            return;
        }
        match self.wish {
            Wish::Message(wanted) => {
                state.orphan(wanted, ticket);
                // Another receive may be waiting for room.
                self.hub.wake();
            }
            Wish::Writes { immediate, count } => {
                ticket.reply.close();
                if is_undelivered || state.take_met(&ticket) {
                    state.endpoint().add_landed(immediate, count);
                }
            }
        }
    }
}
