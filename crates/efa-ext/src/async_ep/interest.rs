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
        self.ticket = None;
        done
    }
}

impl<E: Driven> Drop for Interest<'_, E> {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket.take() else { return };
        let mut state = self.hub.lock();
        if ticket.reply.is_empty() && state.endpoint().cancel(ticket.context) {
            return;
        }
        match self.wish {
            Wish::Message(wanted) => {
                state.orphan(wanted, ticket);
                // An equal receive may be waiting for room.
                self.hub.wake();
            }
            Wish::Writes { immediate, count } => state.endpoint().add_landed(immediate, count),
        }
    }
}
