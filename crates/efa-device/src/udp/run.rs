//! A *run* is consecutive datagrams that carry consecutive bytes of one stream. Offload sends and
//! receives dozens of them at once, and the protocol does its work once for them all.

use super::header::{Flags, Header};

/// A run that one read has returned.
#[derive(Debug)]
pub(super) struct Run<'a> {
    /// The first datagram's header, with the `MORE` and `IMMEDIATE` of the last one.
    pub(super) header: Header,
    /// How many datagrams there are, and how many bytes of payload.
    pub(super) count: u64,
    pub(super) len: usize,
    datagrams: &'a [u8],
    /// The length of each datagram but the last.
    stride: usize,
}

impl<'a> Run<'a> {
    /// Takes the first datagram from `datagrams`, and those that continue it.
    #[inline]
    pub(super) fn parse(datagrams: &mut &'a [u8]) -> Option<Self> {
        let all = *datagrams;
        let (header, payload) = Header::parse(datagrams)?;
        let stride = all.len() - datagrams.len();
        let mut run = Self { header, count: 1, len: payload.len(), datagrams: all, stride };
        // Offload joins datagrams of one length, so no header has to be loaded to find the next.
        for mut datagram in datagrams.chunks(stride) {
            let len = datagram.len();
            let next = Header::parse(&mut datagram).filter(|_| datagram.is_empty());
            let Some((next, payload)) = next.filter(|next| run.is_continued_by(&next.0)) else {
                break;
            };
            run.header.flags = (run.header.flags & Flags::SKIP) | next.flags;
            (run.count, run.len) = (run.count + 1, run.len + payload.len());
            *datagrams = &datagrams[len..];
        }
        run.datagrams = &all[..all.len() - datagrams.len()];
        Some(run)
    }

    #[inline]
    fn is_continued_by(&self, next: &Header) -> bool {
        let Header { flags, to, from, epoch, serial, offset, .. } = self.header;
        flags - Flags::SKIP == Flags::MORE
            && (next.to, next.from, next.epoch) == (to, from, epoch)
            && (next.serial, next.offset) == (serial + self.count, offset + self.len as u64)
            && (Flags::MORE | Flags::IMMEDIATE).contains(next.flags)
            && next.ack.is_none()
    }

    /// Returns the stream offset and the payload of each datagram.
    #[inline]
    pub(super) fn segments(&self) -> impl Iterator<Item = (u64, &'a [u8])> {
        let parsed = self.datagrams.chunks(self.stride).map_while(|mut it| Header::parse(&mut it));
        parsed.map(|(header, payload)| (header.offset, payload))
    }
}

#[test]
fn a_run_ends_where_the_next_datagram_needs_work_of_its_own() {
    let counts = |change: fn(&mut Header)| {
        let mut bytes = Vec::new();
        for serial in 1..=5 {
            let (flags, offset) = (Flags::MORE, 2 * serial);
            let mut header = Header { flags, len: 2, serial, offset, ..Header::default() };
            (serial == 3).then(|| change(&mut header));
            header.emit(&mut bytes);
            bytes.extend([serial as u8; 2]);
        }
        let mut rest = &bytes[..];
        let runs = Vec::from_iter(std::iter::from_fn(|| Run::parse(&mut rest)));
        assert!(runs.iter().flat_map(Run::segments).map(|(_, bytes)| bytes[0]).eq(1..=5));
        Vec::from_iter(runs.iter().map(|run| run.count))
    };
    assert_eq!(counts(|_| {}), [5]);
    assert_eq!(counts(|it| it.flags = Flags::empty()), [3, 2]);
    assert_eq!(counts(|it| it.flags |= Flags::IMMEDIATE), [3, 2]);
    assert_eq!(counts(|it| it.flags |= Flags::SKIP), [2, 3]);
    assert_eq!(counts(|it| it.ack = Some(Default::default())), [2, 1, 2]);
    let alone: [fn(&mut Header); 7] = [
        |it| it.to += 1,
        |it| it.from += 1,
        |it| it.epoch += 1,
        |it| it.serial += 1,
        |it| it.offset += 1,
        |it| it.flags |= Flags::PING,
        |it| it.flags |= Flags::CLOSE,
    ];
    alone.into_iter().for_each(|change| assert_eq!(counts(change), [2, 1, 2]));
}
