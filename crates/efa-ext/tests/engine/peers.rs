//! Workers that hang, die and restart.

use efa_ext::*;

use crate::cluster::*;

#[test]
fn a_wait_for_pages_fails_when_their_sender_dies() {
    for is_silent in [false, true] {
        let pair = Pair::open(adapter(1), &[2, 2], 100);
        pair.cluster.run(pair.to_target.send("last words")).unwrap();
        pair.cluster.kill(0, is_silent);
        let start = pair.cluster.net.now();
        let expected = if is_silent { Fault::UNRESPONSIVE } else { Fault::NO_QP };
        assert_eq!(fault(pair.cluster.run(pair.grant.landed(1, 1, None))), expected);
        assert_eq!(pair.cluster.net.now() - start < SECOND, !is_silent);
        assert_eq!(pair.cluster.run(pair.to_source.recv()).unwrap(), b"last words");
        assert_eq!(fault(pair.cluster.run(pair.to_source.recv())), expected);
        assert_eq!(fault(pair.cluster.run(pair.to_source.send("late"))), expected);
        assert_eq!(fault(pair.to_source.grant(&pair.target)), expected);
        let stats = pair.cluster.stats(1);
        assert_eq!((stats.peers_lost, stats.peers.len()), (1, 0));
    }
}

#[test]
fn a_hung_target_is_evicted_with_its_transfers_and_can_return() {
    // Without RDMA, a write waits for its target.
    let pair = Pair::open(adapter(2).rdma_read(false).rdma_write(false), &[2, 2], 1 << 20);
    let Pair { cluster, source, target, to_target, to_source, .. } = &pair;
    cluster.run(pair.start(pair.write_all())).unwrap();
    cluster.run(to_source.send("unread")).unwrap();
    cluster.nodes[1].is_stopped.set(true);
    let transfer = pair.start(pair.write_all());
    assert!(cluster.run_for(SECOND, transfer.wait(), || {}).is_none());
    cluster.run_for(SECOND / 10, to_target.evict(), || {}).unwrap();
    says(transfer.result().unwrap(), "evicted");
    says(cluster.run(to_target.recv()), "evicted");
    source.part_mut(0..1 << 20).unwrap().write(0, &pattern(5, 1 << 20)).unwrap();

    cluster.nodes[1].is_stopped.set(false);
    assert_eq!(fault(Err::<(), _>(cluster.run(to_source.dead()))), Fault::DISOWNED);
    let (again, grant) = (cluster.peer(0, 1), cluster.peer(1, 0).grant(target).unwrap());
    assert_ne!(&again, to_target);
    let write =
        |to| cluster.engine(0).start(&Request::write(&again, source, to, &Layout::whole(1 << 20)));
    says(cluster.run(write(pair.grant.descriptor()).unwrap()), "earlier connection");
    cluster.run(write(grant.descriptor()).unwrap()).unwrap();
    assert!(all(target) == all(source));
}

#[test]
fn an_old_descriptor_never_writes_into_a_restarted_worker() {
    let mut pair = Pair::open(adapter(3), &[1, 1], 100);
    pair.cluster.run(pair.start(pair.write_all())).unwrap();
    pair.cluster.kill(1, false);
    // On the same adapter, with the same queue pair numbers and the same registration.
    let (engine, driver) =
        Engine::open_with_driver(pair.target.domains(), &EngineAttr::default()).unwrap();
    (pair.cluster.nodes[1].engine, pair.cluster.nodes[1].driver) = (engine, Some(driver).into());
    pair.target.part_mut(0..100).unwrap().write(0, &[0_u8; 100]).unwrap();
    let _grant = pair.cluster.peer(1, 0).grant(&pair.target).unwrap();

    assert!(pair.cluster.run(pair.start(pair.write_all())).is_err());
    let new = pair.cluster.peer(0, 1);
    let request = Request::write(&new, &pair.source, pair.grant.descriptor(), &Layout::whole(100));
    says(pair.cluster.engine(0).start(&request), "has that restarted");
    pair.cluster.run(new.send("hello")).unwrap();
    assert_eq!(all(&pair.target), [0; 100]);
}

#[test]
fn an_engine_that_was_stopped_does_not_take_its_peers_for_dead() {
    let pair = Pair::open(adapter(4), &[1, 1], 100);
    pair.cluster.pass(10 * SECOND);
    pair.cluster.net.advance(100 * SECOND);
    pair.cluster.run(pair.start(pair.write_all().immediate(1))).unwrap();
}

#[test]
fn replacing_workers_leaks_no_registration_and_no_peer() {
    let mut cluster = Cluster::open(adapter(5), &[1]);
    let (cache, mut registered) = (cluster.register(0, vec![0; 100]), Vec::new());
    for node in 1..=8 {
        cluster.add(1);
        let (grant, source) =
            (cluster.peer(0, node).grant(&cache).unwrap(), cluster.register(node, vec![1; 100]));
        let request = Request::write(
            &cluster.peer(node, 0),
            &source,
            grant.descriptor(),
            &Layout::whole(100),
        );
        cluster.run(cluster.engine(node).start(&request.immediate(1)).unwrap()).unwrap();
        cluster.kill(node, false);
        drop(source);
        cluster.pass(2 * SECOND);
        registered.push(cluster.net.registered_bytes());
    }
    assert!(registered.iter().all(|&bytes| bytes == registered[0]), "{registered:?}");
    assert_eq!((cluster.stats(0).peers.len(), cluster.stats(0).peers_lost), (0, 8));
}
