//! Lists of ranges, against one flat run of bytes.
#![allow(unsafe_code)]

use efa_core::{Desc, Iov, Iovs};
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
        iovs.copy_out(offset, bytes.len(), &mut Writer::from(&mut copied[..]));
        prop_assert_eq!(&copied, &flat[start..end]);

        iovs.copy_in(offset, bytes[..].into());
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
