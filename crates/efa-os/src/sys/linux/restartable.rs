//! Accesses that happen only while a guard word has its value, even if their thread is stopped or
//! interrupted halfway. So whoever changes that word need not wait for a thread that is not running.
//!
//! Each is a restartable sequence (`rseq(2)`): a thread that was preempted or signalled in it goes on
//! at a handler, which tests the word again. Only x86-64 has them here.

use std::sync::atomic::AtomicU64;

/// The calling thread's registration for restartable sequences.
#[derive(Clone, Copy, Debug)]
pub struct Restartable(#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))] *mut u8);

/// A word, and the value that it must have.
type Guard<'a> = (&'a AtomicU64, u64);

/// What precedes each abort handler. glibc registers with this value too.
#[cfg(target_arch = "x86_64")]
const SIGNATURE: u32 = 0x5305_3053;

/// Runs one instruction if the guard holds, and returns whether it did. The instruction must be able
/// to go on from its registers after an interrupt, as `rep movsb` can.
macro_rules! guarded {
    ($this:expr, $guard:expr, $instruction:literal, $($operands:tt)*) => {cfg_select! {
        target_arch = "x86_64" => {{
            let is_done: usize;
            std::arch::asm!(
                // struct rseq_cs: version, flags, start, length, abort handler.
                ".pushsection .data.rel.ro.efa_rseq, \"aw\"",
                ".balign 32",
                "2: .long 0, 0",
                ".quad 4f, 5f - 4f, 3f",
                ".popsection",
                "jmp 3f",
                ".byte 0x0f, 0xb9, 0x3d",
                ".long {signature}",
                "3: lea {done}, [rip + 2b]",
                "mov [{area} + 8], {done}",
                "4: mov {done:e}, 0",
                "cmp [{word}], {value}",
                "jne 6f",
                $instruction,
                "5: mov {done:e}, 1",
                // The kernel must not look for the descriptor once the library is unloaded.
                "6: mov qword ptr [{area} + 8], 0",
                signature = const SIGNATURE,
                area = in(reg) $this.0,
                word = in(reg) $guard.0.as_ptr(),
                value = in(reg) $guard.1,
                done = out(reg) is_done,
                $($operands)*
                options(nostack),
            );
            is_done != 0
        }}
        _ => { unreachable!("no thread is registered") }
    }};
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused, unused_unsafe))]
impl Restartable {
    /// Returns glibc's registration of this thread, or else makes one, which is never freed. Call it
    /// once for each thread. `None` if the kernel refuses.
    pub fn of_this_thread() -> Option<Self> {
        cfg_select! {
            // SAFETY: glibc defines both symbols as these integers, and the offset is from the thread
            // pointer. Our own area has the size and alignment of `struct rseq`, and outlives the thread.
            target_arch = "x86_64" => unsafe {
                let size = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_size".as_ptr()).cast::<u32>();
                let offset = libc::dlsym(libc::RTLD_DEFAULT, c"__rseq_offset".as_ptr()).cast::<isize>();
                if size.as_ref().is_some_and(|size| *size > 0) && !offset.is_null() {
                    let thread: *mut u8;
                    std::arch::asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly));
                    let area = thread.wrapping_offset(*offset);
                    // A negative `cpu_id` means that this thread's registration has failed.
                    return (area.add(4).cast::<i32>().read_volatile() >= 0).then_some(Self(area));
                }
                #[repr(C, align(32))]
                struct Area([u8; 32]);
                let area = Box::into_raw(Box::new(Area([0; 32])));
                if libc::syscall(libc::SYS_rseq, area, size_of::<Area>(), 0, SIGNATURE) == 0 {
                    return Some(Self(area.cast()));
                }
                drop(Box::from_raw(area));
                None
            },
            _ => None,
        }
    }

    /// Copies `len` bytes. Returns `false` if the guard has failed, perhaps after a part of them.
    /// Eight bytes are stored at once.
    ///
    /// # Safety
    /// The bytes are readable at `from` and writable at `to` while the guard holds, and no reference
    /// covers the latter.
    #[inline(always)]
    pub unsafe fn copy(self, guard: Guard<'_>, from: *const u8, to: *mut u8, len: usize) -> bool {
        // SAFETY: the instruction accesses only those bytes. `self` is this thread's, since it is not `Send`.
        unsafe {
            if len == size_of::<u64>() {
                guarded!(self, guard, "mov {bytes}, [{from}]; mov [{to}], {bytes}",
                    from = in(reg) from, to = in(reg) to, bytes = out(reg) _,)
            } else {
                guarded!(self, guard, "rep movsb", inout("rsi") from => _, inout("rdi") to => _, inout("rcx") len => _,)
            }
        }
    }

    /// Adds to a word, and returns its old value, unless the guard has failed.
    ///
    /// # Safety
    /// The word is aligned, and is writable while the guard holds.
    #[inline(always)]
    pub unsafe fn fetch_add(self, guard: Guard<'_>, at: *mut u64, mut number: u64) -> Option<u64> {
        // SAFETY: the instruction accesses only that word, atomically.
        let is_done: bool = unsafe {
            guarded!(self, guard, "lock xadd [{at}], {number}", at = in(reg) at, number = inout(reg) number,)
        };
        is_done.then_some(number)
    }

    /// Stores `new` in a word if that is `old`. Returns the word as it was, unless the guard has failed.
    ///
    /// # Safety
    /// The word is aligned, and is writable while the guard holds.
    #[inline(always)]
    pub unsafe fn compare_exchange(
        self,
        guard: Guard<'_>,
        at: *mut u64,
        mut old: u64,
        new: u64,
    ) -> Option<u64> {
        // SAFETY: the instruction accesses only that word, atomically.
        let is_done: bool = unsafe {
            guarded!(self, guard, "lock cmpxchg [{at}], {new}", at = in(reg) at, new = in(reg) new, inout("rax") old,)
        };
        is_done.then_some(old)
    }
}
