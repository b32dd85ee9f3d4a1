//! Each way in which addresses can come to mean other pages.

use efa_core::Access;

use crate::rig::*;

/// After `change`, which leaves memory at the same address, the old registration is gone.
fn is_noticed(change: impl Fn(usize)) {
    alone(|| {
        let (rig, at, bystander) = (Rig::open(), map(LEN), map(LEN));
        let (before, untouched) = (rig.cached_key(at), rig.cached_key(bystander));
        change(at);
        assert_ne!(rig.cached_key(at), before);
        assert_eq!(rig.key(bystander), untouched);
        assert_eq!(rig.net.registered_bytes(), 2 * LEN);
    });
}

fn remap(from: usize, len: usize, new_len: usize, flags: i32, to: usize) -> usize {
    // SAFETY: no reference covers the pages, which are the test's own.
    let at = unsafe { libc::mremap(pointer(from), len, new_len, flags, pointer(to)) };
    assert_ne!(at, libc::MAP_FAILED, "{}", std::io::Error::last_os_error());
    at.expose_provenance()
}

const MOVE: i32 = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;

#[test]
fn munmap() {
    is_noticed(|at| {
        unmap(at, LEN);
        map_at(at, LEN);
    });
}

#[test]
fn munmap_of_one_page() {
    is_noticed(|at| {
        unmap(at + PAGE, PAGE);
        map_at(at + PAGE, PAGE);
    });
}

#[test]
fn mmap_over_it() {
    is_noticed(|at| map_at(at + 3 * PAGE, PAGE));
}

#[test]
fn madv_dontneed() {
    is_noticed(|at| advise(at + PAGE, PAGE, libc::MADV_DONTNEED));
}

#[test]
fn madv_free() {
    is_noticed(|at| advise(at, PAGE, libc::MADV_FREE));
}

#[test]
fn mremap_away_and_back() {
    is_noticed(|at| {
        let away = remap(at, LEN, LEN, MOVE, map(LEN));
        remap(away, LEN, LEN, MOVE, at);
    });
}

#[test]
fn mremap_of_other_memory_over_it() {
    is_noticed(|at| _ = remap(map(LEN), LEN, LEN, MOVE, at));
}

#[test]
fn mremap_that_takes_the_pages_and_leaves_the_mapping() {
    is_noticed(|at| _ = remap(at, LEN, LEN, MOVE | libc::MREMAP_DONTUNMAP, map(LEN)));
}

#[test]
fn mremap_that_shrinks_and_grows() {
    is_noticed(|at| {
        remap(at, LEN, PAGE, 0, 0);
        remap(at, PAGE, LEN, 0, 0);
    });
}

/// The kernel reports nothing of this one.
#[test]
fn shmat_over_it() {
    // SAFETY: no reference covers the pages, which are the test's own.
    is_noticed(|at| unsafe {
        let id = libc::shmget(libc::IPC_PRIVATE, PAGE, 0o600);
        assert_eq!(libc::shmat(id, pointer(at + PAGE), libc::SHM_REMAP), pointer(at + PAGE));
        ok(libc::shmctl(id, libc::IPC_RMID, std::ptr::null_mut()));
        ok(libc::shmdt(pointer(at + PAGE)));
        map_at(at + PAGE, PAGE);
    });
}

#[test]
fn brk() {
    alone(|| {
        let (rig, step) = (Rig::open(), (LEN + PAGE) as isize);
        // SAFETY: no other test runs in this process, and the allocator copes with a break that has moved.
        let at = unsafe { libc::sbrk(step) }.expose_provenance() + PAGE;
        let before = rig.cached_key(at);
        // SAFETY: it gives back only what was just taken.
        unsafe { [libc::sbrk(-step), libc::sbrk(step)] };
        assert_ne!(rig.cached_key(at), before);
    });
}

#[test]
fn free_of_a_large_block() {
    alone(|| {
        let rig = Rig::open();
        let keys =
            [(); 3].map(|()| rig.cached_key(vec![0_u8; 64 << 20].as_ptr().expose_provenance()));
        assert!(keys[0] != keys[1] && keys[1] != keys[2]);
    });
}

/// glibc calls its own `madvise`, where no symbol can be replaced.
#[test]
fn trimming_the_heap() {
    alone(|| {
        // SAFETY: it only tunes the allocator.
        ok(unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 16 << 20) } - 1);
        let (rig, block, _above) = (Rig::open(), vec![1_u8; 4 * LEN], vec![1_u8; LEN]);
        let at = block.as_ptr().expose_provenance() + 2 * LEN;
        let before = rig.cached_key(at);
        drop(block);
        // SAFETY: it takes no pointer.
        unsafe { libc::malloc_trim(0) };
        assert_ne!(rig.key(at), before);
    });
}

#[test]
fn the_syscall_function() {
    // SAFETY: no reference covers the pages, which are the test's own.
    is_noticed(|at| ok(unsafe { libc::syscall(libc::SYS_madvise, at, PAGE, 4) } as i32));
}

#[test]
fn pages_that_were_unmapped_are_released_without_another_send() {
    alone(|| {
        let (rig, at, bystander) = (Rig::open(), map(LEN), map(LEN));
        _ = [at, bystander].map(|at| rig.cached_key(at));
        unmap(at, LEN);
        // The test's deadline ends the wait.
        while rig.net.registered_bytes() > LEN {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        assert_eq!(rig.net.registered_bytes(), LEN);
    });
}

#[test]
fn among_more_reports_than_are_kept() {
    alone(|| {
        let (rig, at) = (Rig::open(), map(LEN + PAGE));
        let before = rig.cached_key(at);
        advise(at, PAGE, libc::MADV_DONTNEED);
        (0..2100).for_each(|_| advise(at + LEN, PAGE, libc::MADV_DONTNEED));
        assert_ne!(rig.cached_key(at), before);
    });
}

#[test]
fn by_each_domain_that_has_it() {
    alone(|| {
        let (rigs, at) = ([Rig::open(), Rig::open()], map(LEN));
        let before = rigs.each_ref().map(|rig| rig.cached_key(at));
        advise(at, LEN, libc::MADV_DONTNEED);
        assert!(rigs.iter().zip(before).all(|(rig, before)| rig.cached_key(at) != before));
    });
}

#[test]
fn in_the_second_of_two_mappings() {
    alone(|| {
        let (rig, at) = (Rig::open(), map(LEN));
        advise(at, PAGE, libc::MADV_DONTDUMP);
        let before = rig.cached_key(at);
        advise(at + 2 * PAGE, PAGE, libc::MADV_DONTNEED);
        assert_ne!(rig.cached_key(at), before);
    });
}

#[test]
fn memory_that_others_can_take_away_is_not_cached() {
    alone(|| {
        // SAFETY: the name ends with a zero.
        let (rig, fd) = (Rig::open(), unsafe { libc::memfd_create(c"test".as_ptr(), 0) });
        // SAFETY: it takes no pointer.
        ok(unsafe { libc::ftruncate(fd, LEN as _) });
        let shared_anonymous = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        for (flags, fd) in [(libc::MAP_SHARED, fd), (libc::MAP_PRIVATE, fd), (shared_anonymous, -1)]
        {
            let at = map(LEN);
            try_map(at + 3 * PAGE, PAGE, flags | libc::MAP_FIXED, fd).unwrap();
            assert!((0..2).all(|_| rig.pin(at, LEN, Access::SEND).unwrap().is_own()));
            assert_eq!(rig.net.registered_bytes(), 0);
        }
    });
}

#[test]
fn a_mapping_that_was_sent_from_in_part_can_still_be_moved() {
    alone(|| {
        let (rig, at) = (Rig::open(), map(3 * LEN));
        rig.cached_key(at + LEN);
        remap(at, 3 * LEN, 100 * LEN, libc::MREMAP_MAYMOVE, 0);
    });
}

#[test]
fn watched_memory_faults_as_before_for_the_program_and_the_kernel() {
    alone(|| {
        let (rig, at) = (Rig::open(), map(LEN));
        let key = rig.cached_key(at);
        // SAFETY: the page is mapped and writable.
        unsafe { pointer(at).cast::<u8>().write_volatile(1) };
        // SAFETY: this page is mapped and writable too.
        assert_eq!(unsafe { libc::getrandom(pointer(at + PAGE), 16, 0) }, 16);
        assert_eq!(rig.key(at), key);
    });
}
