//! Closing the socket (*link*) of a ring once both ends can do without it, and finding the ends of
//! such rings. `channel.rs` describes the steps.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;

use efa_os::ipc::{Link, handle_number};
use efa_os::process::{ExitWatch, Process};

use super::ShmQp;
use super::connections::Source;
use super::polled_set::bit;
use crate::shm::channel::{Bypass, Channel};
use crate::shm::control::{self, Contact};
use crate::shm::exit_watches::WatchId;
use crate::shm::ring::{ENDED, Ring, UNLINKED};

impl ShmQp {
    pub(super) fn contact(&self) -> Contact {
        Contact {
            exit_pipe: self.exit_pipe.id(),
            doorbell: handle_number(&self.doorbell_handle),
            wake_socket: self.wake_socket.id(),
        }
    }

    /// The reader's step, for the writer with this `contact`.
    pub(super) fn offer_to_unlink(&mut self, index: usize, contact: Contact) -> io::Result<()> {
        let inbound = &self.inbound[index];
        let (from, Some(link)) = (inbound.from, &inbound.channel.link) else { return Ok(()) };
        let doorbell = contact.map_doorbell(Process::of(link)?, &from)?;
        let bypass = self.bypass(self.reach(link, contact)?, contact)?;
        let own = self.contact();
        let channel = &mut self.inbound[index].channel;
        (channel.doorbell, channel.bypass) = (Some(doorbell), Some(bypass));
        channel.link.iter().for_each(|link| control::send_unlink(link, bit(index), own));
        if let Some(&route) = self.routes.get(&from.id()) {
            self.drop_pid_fd(route);
        }
        Ok(())
    }

    /// The writer's step, once the reader with this `contact` has offered it.
    pub(super) fn unlink(&mut self, index: usize, contact: Contact) -> io::Result<()> {
        let Some(Channel { link: Some(link), doorbell: Some(_), .. }) =
            self.outbound[index].as_ref().map(|out| &out.channel)
        else {
            return Err(io::Error::other("its doorbell cannot be mapped"));
        };
        let bypass = self.bypass(self.reach(link, contact)?, contact)?;
        self.drop_pid_fd(index);
        let out = self.outbound[index].as_mut().expect("it was found above");
        out.ring.state.0.fetch_or(UNLINKED, Release);
        // This still goes over the link, which a forked child may keep open.
        out.channel.wake();
        out.channel.bypass = Some(bypass);
        out.channel.unlink(&self.poller);
        Ok(())
    }

    /// Returns the watch on a peer's process, if that peer can also be woken. A security policy may
    /// allow a link and forbid a datagram.
    fn reach(&self, link: &Link, contact: Contact) -> io::Result<Arc<ExitWatch>> {
        let watch = ExitWatch::construct(link, contact.exit_pipe)?;
        self.wake_socket.try_wake(contact.wake_socket).map(|()| watch)
    }

    fn bypass(&mut self, watch: Arc<ExitWatch>, contact: Contact) -> io::Result<Bypass> {
        let key = |id| Source::Exit(id).into();
        let watch = self.exit_watches.watch_alloc(watch, &self.poller, key)?;
        Ok(Bypass { from: self.wake_socket.clone(), to: contact.wake_socket, watch })
    }

    /// Closes the pidfd of an outbound ring, whose peer has ended or is watched in another way.
    pub(super) fn drop_pid_fd(&mut self, index: usize) {
        let pid_fd = self.outbound[index].as_mut().and_then(|out| out.pid_fd.take());
        pid_fd.iter().for_each(|pid_fd| pid_fd.unwatch(&self.poller));
    }

    /// Finds the peers that were in a process which has exited.
    pub(super) fn on_exit(&mut self, watch: WatchId) {
        self.find_dead_peers(|channel, _| channel.watch() == Some(watch));
    }

    /// Finds the peers that have ended a ring, if the doorbell says that there are any.
    pub(super) fn find_ended_rings(&mut self) {
        if self.doorbell.take_end() {
            self.find_dead_peers(|_, ring| ring.is(ENDED));
        }
    }

    fn find_dead_peers(&mut self, is_dead: impl Fn(&Channel, &Ring) -> bool) {
        let inbound = self.inbound.iter().map(|(_, it)| (&*it.channel, &it.ring, it.from));
        let outbound = self.outbound.iter().filter_map(|(_, out)| out.as_ref());
        let all = inbound.chain(outbound.map(|out| (&out.channel, &out.ring, out.to)));
        let dead = all.filter(|(channel, ring, _)| is_dead(channel, ring));
        self.dead_peers.extend(dead.map(|(.., peer)| peer));
    }
}
