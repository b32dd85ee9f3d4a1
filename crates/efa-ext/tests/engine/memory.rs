//! The application's own memory, on engines, endpoints and rail groups.

use std::sync::Arc;
use std::time::Duration;

use efa_ext::*;

use crate::cluster::*;

const DEADLINE: Duration = Duration::from_secs(30);

fn domain() -> Domain {
    Domain::open(&Fabric::open(Settings::default().backend(Backend::Udp)).unwrap(), None).unwrap()
}

fn open(memory: impl Into<Memory>, access: Access) -> Region {
    Region::open(&[domain()], memory.into(), access).unwrap()
}

#[test]
fn each_kind_of_owner_comes_back_uncopied() {
    let vec = vec![1.5_f32; 100];
    let (at, region) = (vec.as_ptr(), open(vec, Access::empty()));
    region.part_mut(4..8).unwrap().as_mut_slice::<f32>().unwrap()[0] = 2.5;
    let memory = region.close().unwrap().into_owner::<Vec<u8>>().unwrap_err();
    let vec = memory.into_owner::<Vec<f32>>().unwrap();
    assert_eq!((vec.as_ptr(), &vec[..3]), (at, &[1.5, 2.5, 1.5][..]));

    let map = open(Memory::new(memmap2::MmapMut::map_anon(4096).unwrap()), BOTH);
    map.part_mut(0..4096).unwrap().write(9, &[7_u8]).unwrap();
    assert_eq!(map.close().unwrap().into_owner::<memmap2::MmapMut>().unwrap()[9], 7);
    let inline = open(Memory::new::<u16, _>([3_u16; 4]), BOTH);
    assert!(inline.part(0..8).unwrap().values::<u16>().unwrap().eq([3; 4]));

    let shared = open(Memory::read_only(bytes::Bytes::from(vec![5; 10])), Access::REMOTE_READ);
    assert_eq!(shared.part(0..10).unwrap().as_slice::<u8>().unwrap(), [5; 10]);
    says(shared.part_mut(0..1), "read-only");
    let owner: Arc<[u8]> = Arc::new([1; 8]);
    let refused =
        Region::open(&[domain()], Memory::read_only(Arc::clone(&owner)), BOTH).unwrap_err();
    assert!(Arc::ptr_eq(&refused.buf.into_owner().unwrap(), &owner));
    says(Region::open(&[domain()], Vec::<u8>::new().into(), BOTH), "at least one byte");
}

#[test]
fn no_slice_covers_what_anything_else_may_change() {
    let region = open(vec![0_u64; 4], Access::REMOTE_READ);
    let (one, two) = (region.part(0..16).unwrap(), region.part(8..24).unwrap());
    says(region.part_mut(23..25), "has locked");
    let mut rest = region.part_mut(24..32).unwrap();
    says(region.part(31..32), "has locked");
    says(rest.as_mut_slice::<u8>(), "peers may access");
    says(rest.write(1, &[0_u64]), "9 bytes are more than the 8");
    says(region.part(1..9).unwrap().as_slice::<u64>(), "not aligned");
    says(region.part(0..9).unwrap().as_slice::<u64>(), "no whole number");
    says(one.as_slice::<()>(), "no whole number");
    says(region.part(0..33), "not within");
    says(region.clone().close(), "still uses");
    drop((one, two, rest));
    region.clone().close().unwrap();
    says(region.part(0..1), "closed");
    says(region.close(), "closed");
    says(
        open(vec![0_u8; 8], Access::REMOTE_WRITE).part(0..8).unwrap().as_slice::<u8>(),
        "peers may",
    );
}

#[test]
fn a_transfer_and_a_part_exclude_each_other_page_by_page() {
    let pair = Pair::open(adapter(1), &[1, 1], 400);
    let layout = Layout::pages(100, [(0, 0), (2, 2)]);
    let read = Request::read(&pair.to_target, &pair.source, pair.grant.descriptor(), &layout);
    let part = pair.source.part(299..300).unwrap();
    says(pair.cluster.engine(0).start(&read), "has locked");
    drop(part);
    let transfer = pair.start(read);
    says(pair.source.part(99..101), "has not drained");
    pair.source.part_mut(100..200).unwrap();
    pair.cluster.run(transfer).unwrap();
    assert_eq!(bytes(&pair.source, 200..300), [0; 100]);
}

#[test]
fn deregistering_waits_for_transfers_and_ends_grants() {
    let pair = Pair::open(adapter(2), &[2, 2], 1 << 20);
    let Pair { cluster, source, target, .. } = &pair;
    let part = source.part(0..1).unwrap();
    assert_eq!(&cluster.run(cluster.engine(0).deregister(source.clone())).unwrap_err().buf, source);
    drop(part);
    let transfer = pair.start(pair.write_all());
    let sent = cluster.run(cluster.engine(0).deregister(source.clone())).unwrap();
    cluster.run(transfer).unwrap();
    let arrived = cluster.run(cluster.engine(1).deregister(target.clone())).unwrap();
    assert!(sent.into_owner::<Vec<u8>>().unwrap() == arrived.into_owner::<Vec<u8>>().unwrap());
    says(cluster.run(pair.grant.landed(1, 1, None)), "revoked");
    says(cluster.engine(0).start(&pair.write_all()), "region is closed");
}

#[test]
fn a_region_that_is_dropped_frees_its_owner() {
    let (cluster, owner) = (Cluster::open(adapter(3), &[1]), Arc::<[u8]>::from([1; 8]));
    let memory = Memory::read_only(Arc::clone(&owner));
    drop(cluster.run(cluster.engine(0).register(memory, Access::REMOTE_READ)).unwrap());
    cluster.pass(SECOND);
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn an_endpoint_sends_receives_and_serves_parts() {
    let domains = [domain()];
    let mut ep = Ep::open(&Av::open(&domains[0]), &EpAttr::default()).unwrap();
    let to = Msg::to(ep.av().insert(ep.addr()).unwrap());
    let ours = Region::open(&domains, pattern(1, 400_000).into(), Access::empty()).unwrap();
    let served = Region::open(&domains, vec![0_u8; 200_000].into(), BOTH).unwrap();
    ep.recv(ours.part_mut(200_000..400_000).unwrap(), Match::untagged(), 1).unwrap();
    ep.send(ours.part(0..200_000).unwrap(), to, 2).unwrap();
    ep.write(ours.part(0..200_000).unwrap(), served.iov().unwrap(), to, 3).unwrap();
    says(ours.part(200_000..200_001), "has locked");
    (0..3).for_each(|_| ep.wait(DEADLINE).unwrap().result.unwrap());
    assert!(
        all(&ours) == pattern(1, 400_000)[..200_000].repeat(2)
            && all(&served) == bytes(&ours, 0..200_000)
    );

    let old = served.iov().unwrap().slice(0..8).unwrap();
    served.replace_keys(0);
    ep.read(ours.part_mut(0..8).unwrap(), old, to, 4).unwrap();
    assert_eq!(fault(ep.wait(DEADLINE).unwrap().result), Fault::BAD_REMOTE_KEY);
    says(
        ep.send(open(vec![0_u8; 8], BOTH).part(0..8).unwrap(), to, 5),
        "not registered with the domain",
    );
}

#[test]
fn a_rail_group_writes_and_reads_parts() {
    let domains = [domain(), domain()];
    let mut rails = Rails::open(&domains, &EpAttr::default()).unwrap();
    let to = Msg::to(rails.insert(&rails.addr()).unwrap());
    let [ours, theirs] =
        [b"abcd", b"...."].map(|it| Region::open(&domains, it.to_vec().into(), BOTH).unwrap());
    let (desc, swapped) =
        (RailDesc::try_from(&theirs).unwrap(), Layout::pages(2, [(0, 1), (1, 0)]));
    rails.write(ours.part(0..4).unwrap(), (&desc, swapped), to, 1).unwrap();
    rails.wait(DEADLINE).unwrap().result.unwrap();
    rails.read(ours.part_mut(1..4).unwrap(), (&desc, Layout::whole(3)), to, 2).unwrap();
    rails.wait(DEADLINE).unwrap().result.unwrap();
    assert_eq!([all(&ours), all(&theirs)], [b"acda", b"cdab"]);
}

#[tokio::test]
async fn an_async_endpoint_hands_a_dropped_receive_to_a_part() {
    let domains = [domain()];
    let ep = AsyncEp::open(Ep::open(&Av::open(&domains[0]), &EpAttr::sleeping()).unwrap()).unwrap();
    let to = Msg::to(ep.with(|ep| ep.av().insert(ep.addr())).unwrap()).delivery_complete();
    let region = Region::open(&domains, b"ping........".to_vec().into(), Access::empty()).unwrap();
    let exchange = async {
        let mut dropped = Box::pin(ep.recv(region.part_mut(4..8).unwrap(), Match::untagged()));
        assert!(tokio::time::timeout(Duration::ZERO, &mut dropped).await.is_err());
        ep.send(region.part(0..4).unwrap(), to).await.result.unwrap();
        drop(dropped);
        ep.recv(region.part_mut(8..12).unwrap(), Match::untagged()).await.result.unwrap();
    };
    tokio::time::timeout(DEADLINE, exchange).await.unwrap();
    assert_eq!(region.part(8..12).unwrap().as_slice::<u8>().unwrap(), b"ping");
}

#[test]
fn memory_that_cannot_be_registered_comes_back() {
    let cluster = Cluster::open(adapter(4), &[1]);
    let register = || cluster.run(cluster.engine(0).register(vec![7_u8], BOTH)).unwrap_err();
    cluster.net.refuse_registrations(true);
    assert_eq!(register().buf.into_owner::<Vec<u8>>().unwrap(), [7]);
    cluster.net.refuse_registrations(false);
    cluster.run(cluster.engine(0).clone().close());
    assert_eq!(register().buf.into_owner::<Vec<u8>>().unwrap(), [7]);
}
