//! The completion queue, over endpoints that only hold completions.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use efa_core::internal::{Completions, Notifier};
use efa_core::*;

#[derive(Debug, Default)]
struct Endpoint {
    completions: Completions,
    times_driven: usize,
}

impl CqSource for Endpoint {
    type Completion = CqEntry;

    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        self.times_driven += 1;
        _ = std::iter::from_fn(|| self.completions.pop(side)).take(max).try_for_each(take);
    }

    fn arm(&mut self, _: Side, _: &Notifier) -> std::time::Duration {
        std::time::Duration::ZERO
    }

    fn wait_handles(&mut self, _: impl FnMut(WaitHandle<'_>)) {}
}

/// Sends have contexts below 100, and those that end in 9 have failed.
fn endpoint(contexts: impl IntoIterator<Item = usize>) -> Endpoint {
    let mut endpoint = Endpoint::default();
    for context in contexts {
        let entry = CqEntry::new(context, Flags::empty());
        let entry = if context % 10 == 9 { entry.failed(Error::Canceled) } else { entry };
        let push = if context < 100 { Completions::finish_tx } else { Completions::finish_rx };
        push(&mut endpoint.completions, entry, true);
    }
    endpoint
}

fn cq_of<S: CqSource>(endpoints: impl IntoIterator<Item = S>) -> (Cq<S>, Vec<Binding>) {
    let mut cq = Cq::open();
    let bindings = endpoints.into_iter().map(|endpoint| cq.bind(endpoint, Side::Both)).collect();
    (cq, bindings)
}

/// A caller's own format.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Fields(usize, Flags, usize, usize, u64, u64);

impl From<&CqEntry> for Fields {
    fn from(entry: &CqEntry) -> Self {
        Self(entry.context, entry.flags, entry.len, entry.buf, entry.data, entry.tag)
    }
}

#[allow(unsafe_code)]
fn read_as<F, S>(cq: &mut Cq<S>, room: usize) -> Vec<(F, FiAddr)>
where
    F: Copy + for<'a> From<&'a CqEntry>,
    S: CqSource<Completion = CqEntry>,
{
    let (mut entries, mut sources) =
        (vec![MaybeUninit::uninit(); room], vec![MaybeUninit::uninit(); room]);
    let count = cq.read(&mut entries, &mut sources);
    // SAFETY: `read` has filled this many of each.
    (0..count).map(|i| unsafe { (entries[i].assume_init(), sources[i].assume_init()) }).collect()
}

fn read<S: CqSource<Completion = CqEntry>>(cq: &mut Cq<S>, room: usize) -> Vec<usize> {
    read_as::<Fields, S>(cq, room).iter().map(|(entry, _)| entry.0).collect()
}

#[test]
fn a_read_gives_every_field_in_the_callers_format() {
    let (context, flags, len, buf, data, tag, source) = (1, Flags::RECV, 2, 3, 4, 5, FiAddr(6));
    let mut endpoint = Endpoint::default();
    let entry = CqEntry { context, flags, len, buf, data, tag, source, error: None };
    endpoint.completions.push_rx(entry);
    let (cq, _) = &mut cq_of([endpoint]);
    assert_eq!(read_as(cq, 9), [(Fields(context, flags, len, buf, data, tag), source)]);
}

#[test]
fn a_failure_keeps_its_place_and_blocks_reads_until_it_is_taken() {
    let (cq, _) = &mut cq_of([endpoint([1, 2, 9, 19, 3])]);
    assert!(cq.read_error().is_none());
    assert_eq!(read(cq, 8), [1, 2]);
    for context in [9, 19] {
        assert_eq!((read(cq, 8), cq.has_error()), (vec![], true));
        assert_eq!(cq.read_error().unwrap().context, context);
    }
    assert_eq!((read(cq, 8), cq.has_error()), (vec![3], false));
}

#[test]
fn a_busy_endpoint_or_side_starves_no_other() {
    let (cq, _) =
        &mut cq_of([endpoint([1; 50]), endpoint([2; 50].into_iter().chain([102])), endpoint([3])]);
    let mut contexts: Vec<_> = (0..5).flat_map(|_| read(cq, 1)).collect();
    contexts.sort_unstable();
    contexts.dedup();
    assert_eq!(contexts, [1, 2, 3, 102]);
}

#[test]
fn every_endpoint_is_driven_although_there_is_no_room_or_a_failure_waits() {
    let (mut cq, bindings) = cq_of([endpoint([9]), endpoint([9]), endpoint([9])]);
    assert!([0, 4, 4].iter().all(|&room| read(&mut cq, room).is_empty()));
    assert!(bindings.iter().all(|&binding| cq.endpoint(binding).unwrap().times_driven == 3));
}

#[test]
fn an_unbound_endpoint_leaves_its_completions_behind() {
    let (mut cq, bindings) = cq_of([endpoint([1, 9, 2]), endpoint([3])]);
    assert!(cq.unbind(bindings[0]).unwrap().completions.pop(Side::Both).is_none());
    assert!(cq.unbind(bindings[0]).is_none() && cq.endpoint(bindings[0]).is_none());
    assert!(cq.endpoint(bindings[1]).is_some());
    assert_ne!(cq.bind(endpoint([]), Side::Both), bindings[0]);
    let contexts: Vec<_> = std::iter::from_fn(|| cq.poll()).map(|entry| entry.context).collect();
    assert_eq!(contexts, [1, 9, 2, 3]);
}

#[test]
fn sends_and_receives_can_have_queues_of_their_own() {
    let shared = Rc::new(RefCell::new(endpoint([1, 101, 2, 102])));
    let (mut tx, mut rx) = (Cq::open(), Cq::open());
    tx.bind(shared.clone(), Side::Tx);
    rx.bind(shared, Side::Rx);
    assert_eq!((read(&mut rx, 8), read(&mut tx, 8)), (vec![101, 102], vec![1, 2]));
}

#[test]
fn a_queue_moves_to_another_thread() {
    let (mut cq, _) = cq_of([Arc::new(Mutex::new(endpoint([1])))]);
    assert_eq!(std::thread::spawn(move || read(&mut cq, 8)).join().unwrap(), [1]);
}
