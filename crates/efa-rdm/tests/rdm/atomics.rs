//! Atomics: their arithmetic, their order, and their indivisibility.

use std::thread;
use std::time::Duration;

use AtomicOp::*;
use efa_rdm::*;

use crate::rig::*;

/// Applies `op` to one element, at each alignment, and returns its new bytes.
fn apply<T: Element>(
    rig: &mut Rig,
    op: AtomicOp,
    old: &[u8],
    operand: T,
    compare: T,
) -> Option<Vec<u8>> {
    let results = [8, 9].map(|offset| {
        let around = |element: &[u8]| [&vec![0xaa; offset], element, &[0xbb; 8]].concat();
        let (window, buf) = (rig.window(1, &around(old), BOTH), rig.buf(0, &vec![0; old.len()]));
        let target = window.iov().slice(offset..offset + old.len()).unwrap();
        let (operand, compare) = ([operand], [compare]);
        let values = (&operand[..], &compare[..usize::from(op.has_compare())]);
        if let Err(refused) = rig.eps[0].compare_atomic(op, values, buf, target, to(1), 1) {
            assert!(matches!(refused.error, Error::Unsupported(_)), "{refused}");
            return None;
        }
        let done = rig.completion(0, 1);
        assert_eq!(done.flags, Flags::ATOMIC | Flags::READ);
        assert_eq!(done.into_buf().unwrap()[..], *old);
        let new = content(&window)[offset..][..old.len()].to_vec();
        assert_eq!(content(&window), around(&new));
        Some(new)
    });
    assert_eq!(results[0], results[1]);
    results[0].clone()
}

#[test]
fn every_operation_on_every_real_type() {
    // With 6 in the target and 3 as the operand; then whether a compare of 5, 6 and 7 swaps.
    let plain = [
        (Min, 3),
        (Max, 6),
        (Sum, 9),
        (Prod, 18),
        (LogicalOr, 1),
        (LogicalAnd, 1),
        (LogicalXor, 0),
        (Read, 6),
        (Write, 3),
    ];
    let bitwise = [(BitOr, 7), (BitAnd, 2), (BitXor, 5), (SwapMasked, 3)];
    let swaps = [
        (SwapEq, [6, 3, 6]),
        (SwapNe, [3, 6, 3]),
        (SwapLe, [3, 3, 6]),
        (SwapLt, [3, 6, 6]),
        (SwapGe, [6, 3, 3]),
        (SwapGt, [6, 6, 3]),
    ];
    assert_eq!(plain.len() + bitwise.len() + swaps.len(), AtomicOp::ALL.len());
    let mut rig = Rig::open(2);
    macro_rules! check {
        ($($type:ty: $has_bits:expr),*) => {$(
            let bytes = |value: u8| (value as $type).to_le_bytes().to_vec();
            let mut new = |op, compare: u8| apply(&mut rig, op, &bytes(6), 3 as $type, compare as $type);
            plain.iter().for_each(|&(op, x)| assert_eq!(new(op, 0), Some(bytes(x)), "{op:?}"));
            bitwise.iter().for_each(|&(op, x)| assert_eq!(new(op, 5), $has_bits.then(|| bytes(x)), "{op:?}"));
            for (op, xs) in swaps {
                assert_eq!([5, 6, 7].map(|compare| new(op, compare)), xs.map(|x| Some(bytes(x))), "{op:?}");
            }
        )*};
    }
    check!(i8: true, u16: true, i16: true, u32: true, i32: true, u64: true, i64: true, f32: false, f64: false);
}

#[test]
fn signs_overflow_and_complex_numbers() {
    let rig = &mut Rig::open(2);
    assert_eq!(apply(rig, Min, &[1], -1_i8, 0).unwrap(), [0xff]);
    assert_eq!(apply(rig, Min, &[1], 255_u8, 0).unwrap(), [1]);
    assert_eq!(apply(rig, Sum, &[200], 100_u8, 0).unwrap(), [44]);
    assert_eq!(apply(rig, SwapEq, &[0xff; 2], 7_i16, -1).unwrap(), [7, 0]);
    assert_eq!(apply(rig, LogicalOr, &(-0.0_f64).to_le_bytes(), 0.0_f64, 0.0).unwrap(), [0; 8]);
    assert_eq!(apply(rig, SwapEq, &f32::NAN.to_le_bytes(), 0.0, f32::NAN).unwrap(), [0; 4]);

    let complex = |parts: [f32; 2]| parts.map(f32::to_le_bytes).concat();
    let mut new = |op| apply(rig, op, &complex([1.0, 2.0]), [3.0_f32, 4.0], [1.0, 0.0]);
    assert_eq!(new(Sum), Some(complex([4.0, 6.0])));
    assert_eq!(new(Prod), Some(complex([-5.0, 10.0])));
    assert_eq!(new(LogicalAnd), Some(complex([1.0, 0.0])));
    assert_eq!(new(SwapNe), Some(complex([3.0, 4.0])));
    assert_eq!([new(Min), new(SwapLt), new(BitOr)], [None, None, None]);
}

#[test]
fn a_vector_swaps_each_element_by_its_own_values() {
    let mut rig = Rig::open(2);
    let (window, buf) = (rig.window(1, &[1, 2, 0, 3, 4], BOTH), rig.buf(0, &[0; 4]));
    let target = [3..5, 0..2].map(|range| window.iov().slice(range).unwrap());
    rig.eps[0]
        .compare_atomic(SwapEq, (&[30_u8, 40, 10, 20], &[3, 0, 0, 2]), buf, target, to(1), 1)
        .unwrap();
    assert_eq!(rig.completion(0, 1).into_buf().unwrap()[..], [3, 4, 1, 2]);
    assert_eq!(content(&window), [1, 20, 0, 30, 4]);
}

#[test]
fn the_longest_atomic_works_on_first_contact_and_bad_ones_are_refused() {
    let mut rig = Rig::open(2);
    let most = atomic_size(&rig.eps[0].av().domain().device().attr().caps);
    let window = rig.window(1, &vec![1; most + 1], BOTH);
    let target = [0..1, 1..2, 2..3, 3..most].map(|range| window.iov().slice(range).unwrap());
    let ep = &mut rig.eps[0];
    ep.atomic(Sum, &vec![2_u8; most], target, to(1).data(5).delivery_complete(), 1).unwrap();
    let too_long = ep.atomic(Sum, &vec![2_u8; most + 1], window.iov(), to(1), 2);
    assert!(matches!(too_long, Err(Error::TooLong { limit, .. }) if limit == most));
    assert!(matches!(ep.atomic(SwapEq, &[0_u8], target[0], to(1), 2), Err(Error::Unsupported(_))));
    assert!(matches!(ep.atomic(Sum, &[0_u16], &target[..2], to(1), 2), Err(Error::Invalid(_))));
    assert!(matches!(ep.atomic(Sum, &[0_u8; 2], target[0], to(1), 2), Err(Error::Invalid(_))));
    rig.completion(0, 1).result.unwrap();
    assert_eq!(rig.completion(1, 0).data, Some(5));
    assert_eq!(content(&window), [vec![3; most], vec![1]].concat());
    rig.finish();
}

#[test]
fn endpoints_on_several_threads_lose_no_update_of_one_element() {
    const EACH: u64 = 3000;
    let settings = Settings::default().backend(Backend::Shm);
    let domain = Domain::open(&Fabric::open(settings).unwrap(), None).unwrap();
    let window = Window::open(&domain, Buf::new(&domain, 17).unwrap(), BOTH).unwrap();
    let target = [0..8, 9..17].map(|range| window.iov().slice(range).unwrap());
    let add = || {
        let mut ep = Ep::open(&Av::open(&domain), &EpAttr::default()).unwrap();
        let itself = Msg::to(ep.av().insert(ep.addr()).unwrap()).delivery_complete();
        for _ in 0..EACH {
            ep.atomic(Sum, &[1_u64, 1], target, itself, 0).unwrap();
            ep.wait(Duration::from_secs(60)).unwrap().result.unwrap();
        }
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(add)));
    let sum = (4 * EACH).to_le_bytes();
    assert_eq!(content(&window), [&sum[..], &[0], &sum].concat());
}

#[test]
fn closing_delivers_atomics_that_the_device_had_no_room_for() {
    let attr = sim_attr().tx_depth(1);
    let mut rig = Rig::open_with(2, 2, attr, &settings());
    let window = rig.window(0, &[0; 8], BOTH);
    (0..5).for_each(|_| rig.eps[1].atomic(Sum, &[1_u64], window.iov(), to(0), 1).unwrap());
    rig.eps.pop();
    rig.finish();
    assert_eq!(content(&window), 5_u64.to_ne_bytes());
}
