//! Control messages.

use efa_ext::*;

use crate::cluster::*;

#[test]
fn messages_arrive_once_and_in_order_while_rails_come_and_go() {
    for seed in 0..8 {
        let attr = adapter(seed).packet_size([256, 8928][seed as usize % 2]).rnr_rate(0.02);
        let (cluster, mut random) = (Cluster::open(attr, &[3, 2]), fastrand::Rng::with_seed(seed));
        let sent =
            Vec::from_iter((0..60).map(|it| pattern(it, [0, 1, 300, 9000][random.usize(0..4)])));
        let peer = cluster.peer(0, 1);
        let send = |bytes: &Vec<u8>| -> std::pin::Pin<Box<dyn Future<Output = ()>>> {
            let (peer, bytes) = (peer.clone(), bytes.clone());
            Box::pin(async move { peer.send(bytes).await.unwrap() })
        };
        let mut step = 0;
        cluster.run_with(join(sent.iter().map(send).collect()), || {
            step += 1;
            if step % 16 == 0 && step < 200 {
                let lost = random.usize(0..3);
                (0..3).for_each(|rail| cluster.cut_off(0, rail, rail == lost));
            }
        });
        for bytes in &sent {
            let message = cluster.run(cluster.engine(1).recv()).unwrap();
            assert_eq!((&message.bytes, message.from), (bytes, cluster.peer(1, 0)));
        }
        assert!(cluster.run_for(SECOND, cluster.engine(1).recv(), || {}).is_none());
    }
}

#[test]
fn a_receive_that_is_dropped_at_any_step_loses_nothing() {
    let Pair { cluster, to_target, to_source, .. } = Pair::open(adapter(1), &[1, 1], 1);
    for number in 0..20_u8 {
        let mut waiting =
            Box::pin((Box::pin(cluster.engine(1).recv()), Box::pin(to_source.recv())));
        assert!(cluster.run_for(SECOND / 1000, &mut waiting.0, || {}).is_none());
        assert!(cluster.run_for(SECOND / 1000, &mut waiting.1, || {}).is_none());
        cluster.run_for(std::time::Duration::from_micros(1), to_target.send([number]), || {});
        (0..number).for_each(|_| cluster.step());
        drop(waiting);
        assert_eq!(cluster.run(to_source.recv()).unwrap(), [number]);
    }
}

#[test]
fn unread_messages_hold_their_sender_back_but_not_its_transfers() {
    let pair = Pair::open(adapter(2), &[1, 1], 100);
    let send =
        || pair.cluster.run_for(SECOND, pair.to_target.send(vec![1; Peer::MAX_MESSAGE]), || {});
    (0..3).for_each(|_| send().unwrap().unwrap());
    assert!(send().is_none());
    pair.cluster.run(pair.start(pair.write_all().immediate(1))).unwrap();
    pair.cluster.run(pair.grant.revoke());
    assert_eq!(pair.cluster.run(pair.to_source.recv()).unwrap().len(), Peer::MAX_MESSAGE);
    send().unwrap().unwrap();
    says(pair.cluster.run(pair.to_target.send(vec![1; Peer::MAX_MESSAGE + 1])), "more than");
    assert_eq!(pair.cluster.stats(1).peers[0].messages_received, 4);
}

#[test]
fn what_is_no_engine_fails_in_time_and_its_messages_do_no_harm() {
    let pair = Pair::open(adapter(3), &[1, 1], 100);
    let mut stranger = Rails::open(pair.source.domains(), &EpAttr::default()).unwrap();
    let to = stranger.insert(pair.cluster.engine(1).addr()).unwrap();
    for seed in 0..300 {
        let (noise, tag) =
            (pattern(seed, 1 + seed as usize * 40), 0x4546_4145_4e47_0000 + seed % 2);
        let noise = Buf::copy_of(&pair.source.domains()[0], &noise).unwrap();
        stranger.send(noise, Msg::to(to).tag(tag), 0).unwrap();
    }
    let peer = pair.cluster.engine(0).connect(&stranger.addr()).unwrap();
    says(pair.cluster.run_with(peer.send("hello"), || _ = stranger.poll()), "never answered");
    pair.cluster.run(pair.start(pair.write_all().immediate(1))).unwrap();
}

#[test]
fn the_unread_messages_of_dead_peers_are_bounded() {
    let (mut cluster, mut dead) = (Cluster::open(adapter(4), &[1]), Vec::new());
    for node in 1..=23 {
        cluster.add(1);
        (0..3).for_each(|_| {
            cluster.run(cluster.peer(node, 0).send(vec![0; Peer::MAX_MESSAGE])).unwrap()
        });
        dead.push(cluster.peer(0, node));
        cluster.run(cluster.engine(node).clone().close());
    }
    cluster.pass(2 * SECOND);
    let kept = Vec::from_iter(dead.iter().map(|peer| cluster.run(peer.recv()).is_ok()));
    assert_eq!(kept, [vec![false; 2], vec![true; 21]].concat());
}
