//! Rails that fail, heal, or differ in speed.

use efa_ext::*;

use crate::cluster::*;

#[test]
fn a_lost_rail_hands_over_its_share_and_returns_when_it_heals() {
    for (node, has_rdma) in [(0, true), (1, true), (0, false), (1, false)] {
        let pair =
            Pair::open(adapter(1).rdma_read(has_rdma).rdma_write(has_rdma), &[3, 3], 6 << 20);
        pair.slow_down(1 << 30);
        let transfer = pair.start(pair.write_all().immediate(1));
        pair.cluster.pass(SECOND / 1000);
        assert!(transfer.result().is_none());
        pair.cluster.cut_off(node, 0, true);
        pair.cluster.run(transfer).unwrap();
        pair.cluster.run(pair.grant.landed(1, 1, None)).unwrap();
        assert!(all(&pair.target) == all(&pair.source));
        let EngineStats { rails, peers, .. } = pair.cluster.stats(0);
        assert_eq!(Vec::from_iter(rails.iter().map(|rail| rail.links_down)), [1, 0, 0]);
        assert!(rails[0].counters.errors > 0 && peers[0].counters.retries > 0);
        assert_eq!((peers[0].counters.errors, peers[0].counters.bytes_written), (0, 6 << 20));

        let before = pair.written()[0];
        pair.cluster.run(pair.start(pair.write_all())).unwrap();
        assert_eq!(pair.written()[0], before);
        pair.cluster.cut_off(node, 0, false);
        pair.cluster.pass(SECOND);
        pair.cluster.run(pair.start(pair.write_all())).unwrap();
        assert!(pair.written()[0] > before);
        assert_eq!(pair.cluster.stats(0).rails[0].links_down, 0);
    }
}

#[test]
fn a_rail_that_is_dead_from_the_start_gets_no_piece() {
    let pair = Pair::open(adapter(2), &[2, 2], 1 << 20);
    pair.cluster.cut_off(1, 0, true);
    pair.cluster.run(pair.start(pair.write_all().immediate(1))).unwrap();
    assert_eq!(
        (pair.written(), pair.cluster.stats(0).peers[0].counters.retries),
        (vec![0, 1 << 20], 0)
    );
}

#[test]
fn load_follows_speed() {
    let pair = Pair::open(adapter(3), &[2, 2], 4 << 20);
    let gids = &pair.cluster.nodes[0].gids;
    pair.cluster.net.set_speed(gids[0], 100 << 20);
    pair.cluster.net.set_speed(gids[1], 400 << 20);
    // Each would fit the window of either rail.
    (0..20).for_each(|_| pair.cluster.run(pair.start(pair.write_all())).unwrap());
    let share = pair.written()[0] as f64 / f64::from(80 << 20);
    assert!((0.1..0.3).contains(&share), "{share}");
}

#[test]
fn a_transfer_whose_rails_are_all_dead_fails_and_delays_no_other() {
    let cluster = Cluster::open(adapter(4), &[2, 2]);
    let both = cluster.register(1, vec![0; 100]);
    let on_one = Region::open(&both.domains()[..1], vec![0_u8; 100].into(), BOTH).unwrap();
    let grant = cluster.peer(1, 0).grant(&on_one).unwrap();
    let (peer, source) = (cluster.peer(0, 1), cluster.register(0, vec![1; 100]));
    cluster.cut_off(1, 0, true);
    let request = Request::write(&peer, &source, grant.descriptor(), &Layout::whole(100));
    let stuck = [(); 20].map(|()| cluster.engine(0).start(&request).unwrap());

    let other = cluster.peer(1, 0).grant(&both).unwrap();
    let request = Request::write(&peer, &source, other.descriptor(), &Layout::whole(100));
    cluster.run(cluster.engine(0).start(&request.timeout(2 * SECOND)).unwrap()).unwrap();
    stuck.into_iter().for_each(|it| says(cluster.run(it), "no rail of the local region"));
}
