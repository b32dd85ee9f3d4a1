//! Engines with their own threads, on the software devices.

use std::sync::mpsc;
use std::time::Duration;

use efa_ext::*;
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::cluster::*;

const DEADLINE: Duration = Duration::from_secs(60);

fn open(rails: usize, shm: bool) -> Engine {
    let settings = Settings::default().backend(Backend::Udp).enable_shm_transfer(shm);
    let open = |_| Domain::open(&Fabric::open(settings.clone()).unwrap(), None).unwrap();
    Engine::open_with(&Vec::from_iter((0..rails).map(open)), &EngineAttr::default()).unwrap()
}

/// Each request is a task of its own, which also shows that the futures are `Send`.
async fn serve_requests(prefill: Engine, decode: Engine) {
    const PAGE: usize = 40_000;
    let source = prefill.register(pattern(1, 64 * PAGE), Access::empty()).await.unwrap();
    let cache = decode.register(vec![0_u8; 64 * PAGE], Access::REMOTE_WRITE).await.unwrap();
    let (peer, mut tasks) = (decode.connect(prefill.addr()).unwrap(), tokio::task::JoinSet::new());
    for request in 0..16_u8 {
        let (peer, cache, prefill, source) =
            (peer.clone(), cache.clone(), prefill.clone(), source.clone());
        tasks.spawn(async move {
            let grant = peer.grant(&cache).unwrap();
            peer.send([vec![request], grant.descriptor().to_bytes()].concat()).await.unwrap();
            grant.landed(1, 4, DEADLINE).await.unwrap();
            grant.revoke().await;
        });
        tasks.spawn(async move {
            let Message { from, bytes, .. } = prefill.recv().await.unwrap();
            let pages = (0..4).map(|it| it * 16 + usize::from(bytes[0])).map(|it| (it, it));
            let to = Descriptor::from_bytes(&bytes[1..]).unwrap();
            let request =
                Request::write(&from, &source, &to, &Layout::pages(PAGE, pages)).immediate(1);
            prefill.start(&request).unwrap().await.unwrap();
        });
    }
    tasks.join_all().await;
    let cache = decode.deregister(cache).await.unwrap();
    assert!(cache.into_owner::<Vec<u8>>().unwrap() == all(&source));
    prefill.close().await;
    says(Err::<(), _>(peer.dead().await), "has closed");
    assert_eq!(decode.stats().await.unwrap().peers_lost, 0);
    decode.close().await;
}

#[tokio::test]
async fn tasks_serve_requests_on_each_software_device() {
    for (rails, shm) in [(1, true), (1, false), (3, false)] {
        let served = tokio::spawn(serve_requests(open(rails, shm), open(rails, shm)));
        tokio::time::timeout(DEADLINE, served).await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn freeing_memory_blocks_no_task_and_no_transfer() {
    struct Slow(Vec<u8>, mpsc::Sender<()>, mpsc::Receiver<()>);
    impl AsMut<[u8]> for Slow {
        fn as_mut(&mut self) -> &mut [u8] {
            &mut self.0
        }
    }
    impl Drop for Slow {
        fn drop(&mut self) {
            self.1.send(()).unwrap();
            _ = self.2.recv_timeout(DEADLINE);
        }
    }
    let (one, two) = (open(1, true), open(1, true));
    let ((begin, has_begun), (end, may_end)) = (mpsc::channel(), mpsc::channel());
    let source = one.register(vec![1_u8; 8], BOTH).await.unwrap();
    let target = two.register(vec![0_u8; 8], BOTH).await.unwrap();
    drop(two.register(Memory::new(Slow(vec![0; 8], begin, may_end)), BOTH).await.unwrap());
    has_begun.recv_timeout(DEADLINE).unwrap();
    let (to_one, to_two) = (two.connect(one.addr()).unwrap(), one.connect(two.addr()).unwrap());
    let grant = to_one.grant(&target).unwrap();
    let request = Request::write(&to_two, &source, grant.descriptor(), &Layout::whole(8));
    one.start(&request.immediate(1).timeout(DEADLINE / 2)).unwrap().await.unwrap();
    tokio::time::timeout(DEADLINE / 2, to_one.evict()).await.unwrap();
    end.send(()).unwrap();
}

#[test]
fn counters_reach_the_struct_and_the_metrics_facade() {
    let recorder = DebuggingRecorder::new();
    let pair = Pair::open(adapter(1), &[1, 1], 1000);
    metrics::with_local_recorder(&recorder, || {
        pair.cluster.run(pair.start(pair.write(&Layout::pages(100, [(0, 1), (1, 0)])))).unwrap();
        pair.cluster.pass(SECOND);
    });
    let json = serde_json::to_value([0, 1].map(|node| pair.cluster.stats(node))).unwrap();
    for (path, value) in [
        ("/0/rails/0/bytes_written", 200),
        ("/0/rails/0/operations", 2),
        ("/0/rails/0/queue_depth", 0),
        ("/0/peers/0/operations", 1),
        ("/1/peers/0/bytes_received", 200),
    ] {
        assert_eq!(json.pointer(path).unwrap(), value, "{path}");
    }
    let all = recorder.snapshotter().snapshot().into_vec();
    for name in [
        "efa_rail_written_bytes_total",
        "efa_peer_written_bytes_total",
        "efa_peer_received_bytes_total",
    ] {
        assert!(
            all.iter().any(|it| it.0.key().name() == name && it.3 == DebugValue::Counter(200)),
            "{name}"
        );
    }
}
