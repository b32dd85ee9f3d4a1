//! Layouts, counts, notifications, deadlines and cancellation.

use std::time::Duration;

use efa_ext::*;

use crate::cluster::*;

#[test]
fn a_prepared_request_moves_the_pages_of_every_layer_each_time() {
    for rails in [[4, 4], [4, 2], [1, 3]] {
        let cluster = Cluster::open(adapter(1), &rails);
        let layers =
            |node, fill: fn(u64) -> Vec<u8>| [0, 1, 2].map(|it| cluster.register(node, fill(it)));
        let (ours, theirs) = (layers(0, |layer| pattern(layer, 600)), layers(1, |_| vec![0; 1000]));
        let grant = cluster.peer(1, 0).grant(&theirs).unwrap();
        let descriptor = Descriptor::from_bytes(&grant.descriptor().to_bytes()).unwrap();
        let layout = Layout::strided(10, (100, 50), [(2, 0), (0, 3)]).repeat(2, (300, 500));
        let request = Request::write(&cluster.peer(0, 1), &ours, &descriptor, &layout).immediate(9);
        (0..2).for_each(|_| cluster.run(cluster.engine(0).start(&request).unwrap()).unwrap());
        cluster.run(grant.landed(9, 2 * 3 * 4, None)).unwrap();
        assert!(matches!(cluster.run(grant.landed(9, 1, SECOND)), Err(Error::TimedOut)));
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let mut expected = vec![0; 1000];
            for (from, to) in [(200, 0), (0, 150), (500, 500), (300, 650)] {
                expected[to..to + 10].copy_from_slice(&bytes(ours, from..from + 10));
            }
            assert_eq!(all(theirs), expected);
        }
        let last = descriptor.select(1..3).unwrap().select(1..2).unwrap();
        let read = Request::read(&cluster.peer(0, 1), &ours[0], &last, &Layout::whole(600));
        cluster.run(cluster.engine(0).start(&read).unwrap()).unwrap();
        assert_eq!(all(&ours[0]), bytes(&theirs[2], 0..600));
    }
}

#[test]
fn a_scatter_has_one_result_and_notifies_each_peer_once() {
    let cluster = Cluster::open(adapter(2), &[2, 2, 1]);
    let source = cluster.register(0, pattern(1, 300));
    let targets = [1, 2].map(|node| cluster.register(node, vec![0; 200]));
    let grants = [1, 2].map(|node| cluster.peer(node, 0).grant(&targets[node - 1]).unwrap());
    let (one, two) = (cluster.peer(0, 1), cluster.peer(0, 2));
    let request =
        Request::write(&one, &source, grants[0].descriptor(), &Layout::pages(100, [(0, 0)]))
            .and(&two, &source, grants[1].descriptor(), &Layout::pages(100, [(1, 0), (0, 1)]))
            .and(&one, &source, grants[0].descriptor(), &Layout::pages(100, [(2, 1)]));
    cluster.run(cluster.engine(0).start(&request.immediate(1).notify("done")).unwrap()).unwrap();
    for (node, pages) in [(1, [0, 2]), (2, [1, 0])] {
        assert_eq!(
            all(&targets[node - 1]),
            pages.map(|it| bytes(&source, it * 100..it * 100 + 100)).concat()
        );
        cluster.run(grants[node - 1].landed(1, 2, None)).unwrap();
        assert_eq!(cluster.run(cluster.engine(node).recv()).unwrap().bytes, b"done");
        assert!(cluster.run_for(SECOND, cluster.engine(node).recv(), || {}).is_none());
    }
}

#[test]
fn a_read_tells_its_source_that_the_pages_are_free() {
    let Pair { cluster, source, target, to_target, to_source, grant } =
        Pair::open(adapter(3), &[2, 2], 4096);
    let request = Request::read(
        &to_target,
        &source,
        grant.descriptor(),
        &Layout::pages(1024, [(0, 1), (3, 2)]),
    );
    let transfer = cluster.engine(0).start(&request.immediate(4).notify("read")).unwrap();
    cluster.run(grant.landed(4, 2, None)).unwrap();
    target.part_mut(0..4096).unwrap().write(0, &[1_u8; 4096]).unwrap();
    assert_eq!(cluster.run(to_source.recv()).unwrap(), b"read");
    cluster.run(transfer).unwrap();
    assert_eq!([bytes(&source, 0..1024), bytes(&source, 3072..4096)], [[0; 1024]; 2]);
    assert_eq!(cluster.stats(1).peers[0].bytes_served, 2048);
}

#[test]
fn pages_count_as_they_land_with_no_word_from_their_sender() {
    let pair = Pair::open(adapter(4), &[4, 4], 1 << 20);
    pair.cluster.run(pair.start(pair.write(&Layout::whole(1)))).unwrap();
    pair.cluster.pass(SECOND);
    let _transfer = pair
        .start(pair.write(&Layout::pages(4096, (0..200).map(|it| (it, 255 - it)))).immediate(1));
    // It posts everything in this one round, and never sees a completion.
    pair.cluster.step();
    pair.cluster.nodes[0].is_stopped.set(true);
    pair.cluster.run(pair.grant.landed(1, 200, SECOND)).unwrap();
    assert_eq!(bytes(&pair.target, 255 * 4096..1 << 20), bytes(&pair.source, 0..4096));
}

#[test]
fn a_cancelled_or_late_transfer_stops_and_says_when_its_memory_is_free() {
    for how in ["cancel", "timeout", "drop"] {
        let pair = Pair::open(adapter(5), &[1, 1], 16 << 20);
        pair.slow_down(100 << 20);
        let request = pair.write_all().immediate(1).notify("all");
        let transfer =
            pair.start(request.timeout(if how == "timeout" { SECOND / 100 } else { SECOND }));
        pair.cluster.pass(SECOND / 200);
        if how == "drop" {
            drop(transfer);
        } else {
            (how == "cancel").then(|| transfer.cancel());
            let result = pair.cluster.run(transfer.wait());
            assert!(matches!(
                (how, result),
                ("cancel", Err(Error::Canceled)) | (_, Err(Error::TimedOut))
            ));
            says(pair.source.part_mut(0..1), "has not drained");
            pair.cluster.run(transfer.drained());
            pair.source.part_mut(0..1).unwrap();
        }
        assert!(matches!(pair.cluster.run(pair.grant.landed(1, 1, SECOND)), Err(Error::TimedOut)));
        assert!(pair.cluster.run_for(SECOND, pair.to_source.recv(), || {}).is_none());
        assert!(bytes(&pair.target, 8 << 20..16 << 20) == vec![0; 8 << 20], "{how}");
    }
}

#[test]
fn a_detached_transfer_goes_on_and_closing_waits_for_it() {
    let pair = Pair::open(adapter(6), &[2, 2], 1 << 20);
    pair.start(pair.write_all().notify("all")).detach();
    pair.cluster.run(pair.cluster.engine(0).clone().close());
    assert!(all(&pair.target) == all(&pair.source));
    assert_eq!(pair.cluster.run(pair.to_source.recv()).unwrap(), b"all");
    says(pair.cluster.run(pair.to_source.recv()), "has closed");
    says(pair.cluster.engine(0).start(&pair.write_all()), "engine is closed");
    assert_eq!(pair.cluster.stats(1).peers_lost, 0);
}

#[test]
fn a_page_and_a_message_overtake_long_transfers() {
    let pair = Pair::open(adapter(7), &[1, 1], 8 << 20);
    pair.slow_down(1 << 30);
    let long = [(); 8].map(|()| pair.start(pair.write_all()));
    pair.cluster.pass(Duration::from_millis(1));
    pair.cluster.run(pair.start(pair.write(&Layout::whole(4096)).notify("short"))).unwrap();
    assert!(long[2..].iter().all(|transfer| transfer.result().is_none()));
}

#[test]
fn a_bad_request_names_its_cause_and_moves_nothing() {
    let pair = Pair::open(adapter(8), &[1, 1, 1], 100);
    let Pair { cluster, source, target, to_target, to_source, grant } = &pair;
    let (descriptor, whole) = (grant.descriptor(), Layout::whole(100));
    let start = |request: Request| cluster.engine(0).start(&request);
    says(start(pair.write(&Layout::pages(10, [(10, 0)]))), "beyond the 100 of the local");
    says(start(pair.write(&Layout::pages(10, [(0, usize::MAX)]))), "of the peer's region");
    says(start(pair.write(&whole.repeat(usize::MAX, (0, 0)))), "at most");
    says(start(pair.write_all().notify(vec![0; (1 << 20) + 1])), "more than the 1048576");
    says(
        start(Request::write(to_target, [source.clone(), source.clone()], descriptor, &whole)),
        "2 local",
    );
    says(
        start(Request::write(to_target, target, descriptor, &whole)),
        "not registered with this engine",
    );
    says(start(Request::write(&cluster.peer(0, 2), source, descriptor, &whole)), "another engine");
    says(start(Request::write(&cluster.peer(2, 1), source, descriptor, &whole)), "peer belongs");

    let readable =
        cluster.run(cluster.engine(1).register(vec![0_u8; 100], Access::REMOTE_READ)).unwrap();
    let readable = to_source.grant(&readable).unwrap();
    says(start(Request::write(to_target, source, readable.descriptor(), &whole)), "for writes");
    let constant = Memory::read_only::<u8, _>(&[1_u8; 100]);
    let constant = cluster.run(cluster.engine(0).register(constant, Access::empty())).unwrap();
    says(start(Request::read(to_target, &constant, descriptor, &whole)), "read-only");
    says(to_target.grant(&constant), "no access for peers");
    says(to_target.grant([]), "1 to 1024 regions");

    let thief =
        Request::write(&cluster.peer(2, 1), cluster.register(2, vec![1; 100]), descriptor, &whole);
    says(cluster.run(cluster.engine(2).start(&thief).unwrap()), "granted to another peer");
    says(cluster.engine(0).connect(cluster.engine(0).addr()), "itself");
    assert_eq!(all(target), [0; 100]);
}

#[test]
fn no_damage_to_a_descriptor_causes_a_panic_or_a_hang() {
    let pair = Pair::open(adapter(9), &[2, 2], 100);
    let good = pair.grant.descriptor().to_bytes();
    assert_eq!(
        &format!(" {} ", hex::encode_upper(&good)).parse::<Descriptor>().unwrap(),
        pair.grant.descriptor()
    );
    (0..good.len())
        .for_each(|len| says(Descriptor::from_bytes(&good[..len]), "no grant's descriptor"));
    let mut transfers = Vec::new();
    for at in 0..good.len() {
        let mut bad = good.clone();
        bad[at] ^= 0x15;
        let request =
            |bad| Request::write(&pair.to_target, &pair.source, &bad, &Layout::whole(100));
        transfers.extend(
            Descriptor::from_bytes(&bad)
                .and_then(|bad| pair.cluster.engine(0).start(&request(bad))),
        );
    }
    assert!(transfers.len() > 20);
    transfers.iter().for_each(|transfer| pair.cluster.run(transfer.drained()));
}
