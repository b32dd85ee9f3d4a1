//! Posting a connection's shares in batches, each on the link that would finish it first.

use std::ops::Range;

use efa_rdm::internal::RailEp;

use super::{Connection, Context};
use crate::engine::link::Class;
use crate::{Error, Fault, Flags};

/// How many bytes of a class a connection posts before other work gets a turn. On one host, posting
/// is copying.
const TURN: usize = 1 << 20;
/// How many shares that find no link may be overtaken.
const MAX_BLOCKED: usize = 1024;

/// Consecutive pieces of one leg, in flight on one link.
#[derive(Debug)]
pub(in crate::engine) struct Batch {
    pub(in crate::engine) connection: u64,
    /// How many completions are still to come, and the first error among them.
    pub(in crate::engine) completions: usize,
    pub(in crate::engine) error: Option<Error>,
    share: u64,
    link: usize,
    leg: usize,
    pieces: Range<usize>,
    bytes: usize,
    is_native: bool,
}

impl Connection {
    /// Returns whether more could be posted at once.
    pub(super) fn post(&mut self, cx: &mut Context) -> bool {
        let mut has_more = false;
        for class in [Class::Short, Class::Long] {
            // The sets of links that have had no room in this turn.
            let (mut bytes, mut blocked, mut full) = (0, 0, Vec::new());
            while bytes < TURN
                && blocked < MAX_BLOCKED
                && let Some(&id) = self.queues[class as usize].get(blocked)
            {
                if let Some(share) = self.shares.get(&id).filter(|share| share.can_post()) {
                    let is_full = |links: &Vec<_>| share.next_links().eq(links.iter().copied());
                    let is_full = full.iter().any(is_full);
                    let posted = if is_full { 0 } else { self.post_batch(id, class, cx) };
                    if posted == 0 && !is_full {
                        full.extend(self.shares.get(&id).map(|share| share.next_links().collect()));
                    }
                    (bytes, blocked) = (bytes + posted, blocked + usize::from(posted == 0));
                } else {
                    self.queues[class as usize].remove(blocked);
                    self.shares.entry(id).and_modify(|share| share.is_queued = false);
                }
            }
            has_more |= bytes >= TURN;
        }
        has_more
    }

    /// Returns how many bytes it has posted.
    fn post_batch(&mut self, id: u64, class: Class, cx: &mut Context) -> usize {
        let Self { shares, links, .. } = self;
        let Some(share) = shares.get_mut(&id) else { return 0 };
        let Some((leg, range)) = share.next_batch() else { return 0 };
        let (paths, pieces, now) = (&share.legs[leg].paths, &share.pieces[range.clone()], cx.now);
        let fastest = paths.iter().map(|path| links[path.link].speed()).fold(0.0, f64::max);
        let times = paths.iter().filter_map(|path| {
            let link = &mut links[path.link];
            let time = link.finish_time(pieces.len() * pieces[0].len, fastest, now);
            link.is_up(cx.rail(link.rail)).then_some((path, time))
        });
        let Some((path, _)) = times.min_by(|one, other| one.1.total_cmp(&other.1)) else {
            return 0;
        };
        let (index, link) = (path.link, &mut links[path.link]);
        if !link.has_room(class) {
            return 0;
        }

        let how = (if share.is_read { Flags::READ } else { Flags::WRITE }, share.immediate);
        let (key, rail) = (cx.batches.vacant_key(), cx.rail(link.rail));
        rail.ep.avoid_kernel_copies(matches!(class, Class::Long));
        let posted = rail.ep.post_pieces(how, (path.local, path.remote), pieces, (link.to, key));
        let bytes = posted.bytes;
        if posted.pieces > 0 {
            rail.counters.queue_depth += posted.pieces as u64;
            link.on_post(class, (bytes, posted.pieces), now);
            share.on_post(posted.pieces);
            cx.batches.insert(Batch {
                connection: self.peer.number,
                completions: posted.completions,
                error: None,
                share: id,
                link: index,
                leg,
                pieces: range.start..range.start + posted.pieces,
                bytes,
                is_native: posted.is_native,
            });
        }
        if let Some(error) = posted.error {
            self.stop_share(id, &error, cx);
        }
        bytes
    }

    /// Handles a batch whose completions have all come.
    pub(in crate::engine) fn on_batch(&mut self, batch: Batch, cx: &mut Context) {
        let share = self.shares.get_mut(&batch.share).expect("a share outlives its batches");
        let (link, count) = (&mut self.links[batch.link], batch.pieces.len());
        link.on_completion(share.class(), (batch.bytes, count), cx.now);
        share.in_flight -= 1;
        let counters = &mut cx.rail(link.rail).counters;
        counters.queue_depth -= count as u64;
        let Some(error) = batch.error else {
            counters.add_bytes(share.is_read, batch.bytes);
            (counters.operations, share.retries) = (counters.operations + count as u64, 0);
            return self.advance(batch.share, cx);
        };

        counters.errors += 1;
        let fault = match &error {
            Error::Peer(error) => error.fault,
            Error::Device(_) => Fault::UNREACHABLE,
            _ => Fault::UNSUPPORTED,
        };
        // Packets that have reached the target's queue may still be carried out there.
        share.needs_fence |= !batch.is_native && !share.is_read && fault != Fault::BAD_REMOTE_KEY;
        match fault {
            _ if self.failure.is_some() => return self.advance(batch.share, cx),
            Fault::BAD_LOCAL_KEY | Fault::COPY_FAILED | Fault::TOO_LONG | Fault::UNSUPPORTED => {
                return self.stop_share(batch.share, &error, cx);
            }
            // The target has new keys, or was slow to take the immediates.
            Fault::BAD_REMOTE_KEY | Fault::RNR => {}
            _ => link.mark_down(&error),
        }
        counters.retries += count as u64;
        self.stats.counters.retries += count as u64;
        share.unposted.push_front((batch.leg, batch.pieces));
        share.setback = Some(error);
        self.advance(batch.share, cx);
    }
}
