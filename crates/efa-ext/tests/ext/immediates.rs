use efa_ext::device::sim::SimNet;
use efa_ext::*;

use crate::rig::*;

#[test]
fn writes_count_whether_they_land_before_or_after_they_are_expected() {
    for has_rdma in [false, true] {
        let net = SimNet::open(reordering(1, has_rdma));
        let mut eps = pair(|| sim_domain(&net), &EpAttr::default());
        assert!(eps[1].expect(7, 1, 0).unwrap_err().to_string().contains("not counted"));
        eps[1].count_immediates();
        let target = window(&eps[1], 20_000);
        let write = |eps: &mut [Ep; 2], immediate, len| {
            let (bytes, to) = (buf(&eps[0], &pattern(3, len)), target.iov().slice(0..len).unwrap());
            let msg = Msg::to(PEER).data(immediate).delivery_complete();
            eps[0].write(bytes, to, msg, 0).unwrap();
            next(eps, 0).result.unwrap();
        };
        for (immediate, len) in [(7, 8), (7, 20_000), (9, 0)] {
            write(&mut eps, immediate, len);
        }
        stays_quiet(&mut eps, 1);
        assert_eq!([7, 8, 9].map(|immediate| eps[1].landed(immediate)), [2, 0, 1]);

        for (immediate, count, context) in [(7, 3, 1), (7, 1, 2), (9, 1, 3)] {
            eps[1].expect(immediate, count, context).unwrap();
        }
        assert_eq!(next(&mut eps, 1).context, 3);
        stays_quiet(&mut eps, 1);
        for (context, count) in [(1, 3), (2, 1)] {
            write(&mut eps, 7, 8);
            let done = next(&mut eps, 1);
            assert_eq!((done.context, done.data, done.len), (context, Some(7), count));
        }
        assert_eq!((eps[1].landed(7), eps[1].outstanding().len()), (0, 0));
    }
}

#[test]
fn a_cancelled_expectation_lets_the_next_have_its_writes() {
    let mut eps = pair(|| real_domain(Backend::Shm), &EpAttr::default());
    eps[1].count_immediates();
    eps[1].set_landed(7, 2).unwrap();
    eps[1].expect(7, 5, 1).unwrap();
    eps[1].expect(7, 2, 2).unwrap();
    stays_quiet(&mut eps, 1);
    assert!(eps[1].cancel(1) && !eps[1].cancel(1));
    assert!(matches!(next(&mut eps, 1).result, Err(Error::Canceled)));
    assert_eq!((next(&mut eps, 1).context, eps[1].landed(7)), (2, 0));
}

#[test]
fn writes_that_landed_before_the_counting_began_count_too() {
    let mut eps = pair(|| real_domain(Backend::Shm), &EpAttr::default());
    let (target, room) = (window(&eps[1], 1), buf(&eps[1], b"."));
    eps[1].recv(room, Match::untagged(), 5).unwrap();
    let (source, msg) = (buf(&eps[0], b"x").share(), Msg::to(PEER).data(7).delivery_complete());
    eps[0].write(source.clone(), target.iov(), msg, 0).unwrap();
    eps[0].send(source, msg, 0).unwrap();
    (0..2).for_each(|_| next(&mut eps, 0).result.unwrap());
    eps[1].count_immediates();
    assert_eq!(next(&mut eps, 1).context, 5);
    stays_quiet(&mut eps, 1);
    assert_eq!(eps[1].landed(7), 1);
}
