//! Revocation.

use efa_ext::*;

use crate::cluster::*;

const LEN: usize = 12 << 20;

fn generation(region: &Region) -> u64 {
    region.keys().unwrap().generation
}

#[test]
fn revoking_one_request_stops_it_alone_and_registers_nothing() {
    let pair = Pair::open(adapter(1), &[1, 1], LEN + 100);
    pair.slow_down(100 << 20);
    let other = pair.to_source.grant(&pair.target).unwrap();
    let transfer = pair.start(pair.write(&Layout::whole(LEN)).immediate(7));
    pair.cluster.pass(SECOND / 100);
    pair.cluster.run(pair.grant.revoke());
    pair.target.part_mut(0..LEN).unwrap().write(0, &vec![0_u8; LEN]).unwrap();
    says(pair.cluster.run(transfer), "revoked");
    says(pair.cluster.run(pair.start(pair.write_all())), "revoked");
    says(pair.cluster.run(pair.grant.landed(7, 1, None)), "revoked");

    // The same immediate, for the next request.
    assert!(matches!(pair.cluster.run(other.landed(7, 1, SECOND)), Err(Error::TimedOut)));
    let last = Layout::whole(100).offset((0, LEN));
    let request = Request::write(&pair.to_target, &pair.source, other.descriptor(), &last);
    pair.cluster.run(pair.start(request.immediate(7))).unwrap();
    pair.cluster.run(other.landed(7, 1, None)).unwrap();
    assert!(all(&pair.target) == [vec![0; LEN], bytes(&pair.source, 0..100)].concat());
    assert_eq!(generation(&pair.target), 0);
}

#[test]
fn dropping_a_grant_or_revoking_all_ends_access_but_not_the_connection() {
    let pair = Pair::open(adapter(2), &[1, 1], 100);
    let dropped = pair.to_source.grant(&pair.target).unwrap().descriptor().clone();
    pair.cluster.pass(SECOND / 100);
    let request = Request::write(&pair.to_target, &pair.source, &dropped, &Layout::whole(100));
    says(pair.cluster.run(pair.start(request)), "revoked or dropped");
    pair.cluster.run(pair.to_source.revoke_all());
    says(pair.cluster.run(pair.start(pair.write_all())), "revoked");
    pair.cluster.run(pair.to_target.send("hello")).unwrap();
    assert_eq!((all(&pair.target), generation(&pair.target)), (vec![0; 100], 0));
}

#[test]
fn a_hung_writer_is_fenced_and_the_other_peers_carry_on() {
    for is_evicted in [false, true] {
        let pair = Pair::open(adapter(3), &[1, 1, 1], LEN);
        let Pair { cluster, target, .. } = &pair;
        pair.slow_down(2 << 20);
        cluster.net.set_speed(cluster.nodes[2].gids[0], 2 << 20);
        let hung = pair.start(pair.write(&Layout::whole(LEN / 2)));
        let (other, source) =
            (cluster.peer(1, 2).grant(target).unwrap(), cluster.register(2, pattern(2, 3 << 20)));
        let layout = Layout::whole(3 << 20).offset((0, LEN / 2));
        let request =
            Request::write(&cluster.peer(2, 1), &source, other.descriptor(), &layout).immediate(1);
        let busy = cluster.engine(2).start(&request).unwrap();
        cluster.pass(SECOND / 10);

        // Its adapter has two seconds of writes left.
        cluster.nodes[0].is_stopped.set(true);
        if is_evicted {
            cluster.run(pair.to_source.evict())
        } else {
            cluster.run(pair.grant.revoke())
        }
        target.part_mut(0..LEN / 2).unwrap().write(0, &vec![0_u8; LEN / 2]).unwrap();
        cluster.nodes[0].is_stopped.set(false);
        assert!(cluster.run(hung).is_err());
        cluster.run(busy).unwrap();
        cluster.run(other.landed(1, 1, None)).unwrap();
        assert!(bytes(target, 0..LEN / 2) == vec![0; LEN / 2]);
        assert!(bytes(target, LEN / 2..LEN / 2 + (3 << 20)) == all(&source));
        assert_eq!(generation(target), 1);
    }
}

#[test]
fn a_device_at_its_limit_still_fences() {
    let pair = Pair::open(adapter(4), &[1, 1, 1], 100);
    let Pair { cluster, target, .. } = &pair;
    let source = cluster.register(2, vec![1; 100]);
    cluster.run(pair.start(pair.write_all())).unwrap();
    let grant = cluster.peer(1, 2).grant(target).unwrap();
    cluster.net.limit_registered_bytes(cluster.net.registered_bytes());
    cluster.run(pair.to_source.evict());
    let request =
        Request::write(&cluster.peer(2, 1), &source, grant.descriptor(), &Layout::whole(100));
    cluster.run(cluster.engine(2).start(&request).unwrap()).unwrap();
    assert_eq!((all(target), generation(target)), (vec![1; 100], 1));
}

#[test]
fn a_grant_works_before_its_driver_has_heard_of_it() {
    let pair = Pair::open(adapter(5), &[1, 1], 100);
    pair.cluster.run(pair.start(pair.write_all())).unwrap();
    pair.cluster.nodes[1].is_stopped.set(true);
    let grants = Vec::from_iter((0..5000).map(|_| pair.to_source.grant(&pair.target).unwrap()));
    let request = Request::write(
        &pair.to_target,
        &pair.source,
        grants[4999].descriptor(),
        &Layout::whole(100),
    );
    let transfer = pair.start(request.immediate(1));
    pair.cluster.pass(SECOND / 100);
    pair.cluster.nodes[1].is_stopped.set(false);
    pair.cluster.run(transfer).unwrap();
    pair.cluster.run(grants[4999].landed(1, 1, None)).unwrap();
}
