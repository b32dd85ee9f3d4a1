//! Lists of ranges, against one flat run of bytes.
#![allow(unsafe_code)]

use efa_core::internal::Iovs;
use efa_core::{Desc, Iov, MemoryKind};
use efa_device::Writer;
use proptest::collection::vec;
use proptest::prelude::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn ranges_act_as_one_run_of_bytes(
        mut pieces in vec(vec(any::<u8>(), 0..20), 0..=4),
        offset in prop_oneof![9 => 0..60_usize, 1 => Just(usize::MAX)],
        bytes in vec(any::<u8>(), 0..50),
    ) {
        let mut flat = pieces.concat();
        let start = offset.min(flat.len());
        let end = flat.len().min(start + bytes.len());
        // SAFETY: the pieces are left alone until the last use of `iovs`.
        let iov = |piece: &mut Vec<u8>| unsafe { Iov::new(piece.as_mut_ptr(), piece.len(), Desc::NONE) };
        let iovs: Vec<_> = pieces.iter_mut().map(iov).collect();
        prop_assert_eq!(iovs.total(), flat.len());

        let sizes: Vec<_> = iovs.parts(offset, bytes.len()).map(|part| part.size()).collect();
        prop_assert!(!sizes.contains(&0) && sizes.iter().sum::<usize>() == end - start);

        let mut copied = vec![0; end - start];
        iovs.copy_out(offset, bytes.len(), &mut Writer::from(&mut copied[..])).unwrap();
        prop_assert_eq!(&copied, &flat[start..end]);

        iovs.copy_in(offset, bytes[..].into()).unwrap();
        flat[start..end].copy_from_slice(&bytes[..end - start]);
        prop_assert_eq!(pieces.concat(), flat);
    }
}

/// Upstream's `fi_rdm_bw_mt` passes its `fid_mr` where a descriptor belongs.
#[test]
fn a_pointer_to_an_object_is_never_taken_for_a_key() {
    for pointer in (3..64).map(|bit| 0x5500_0000_1008 ^ (1 << bit)) {
        assert_eq!(Desc::from_bits(pointer).lkey(), None);
    }
}

/// Without `FI_MR_LOCAL` or `FI_HMEM`, a C program may leave its descriptors uninitialised.
#[test]
fn no_bits_name_a_gpu_in_a_process_that_has_none() {
    for desc in [4, 5, 0x104, u64::MAX].map(Desc::from_bits) {
        let (mut bytes, mut copied) = ([0; 3], [0; 3]);
        // SAFETY: `bytes` is left alone until the last use of `iovs`.
        let iovs = [unsafe { Iov::new(bytes.as_mut_ptr(), 3, desc) }];
        iovs.copy_in(0, b"abc"[..].into()).unwrap();
        iovs.copy_out(0, 3, &mut Writer::from(&mut copied[..])).unwrap();
        assert_eq!((desc.kind(), &bytes, &copied), (MemoryKind::Host, b"abc", b"abc"));
    }
}
