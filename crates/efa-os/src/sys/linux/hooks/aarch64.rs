//! AArch64. The `svc` itself is replaced. Like it, the stub changes only `x0`, and not the flags.

use std::arch::naked_asm;
use std::mem::offset_of;

use super::call_log::{CAPACITY, CallLog, NUMBERS, PROTECTS, Slot, g_actions, g_log, is_logged};
use super::code::Found;

const SVC: u32 = 0xd400_0001;
const RET: u32 = 0xd65f_03c0;
/// How many instructions before a call its number may be set.
const MAX_DISTANCE: usize = 15;

pub(super) const SYSTEM_CALL: &[u8] = &SVC.to_le_bytes();
pub(super) const JUMP_LEN: usize = 4;
pub(super) const REACH: usize = 1 << 27;

pub(super) fn system_calls(code: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memmem::find_iter(code, SYSTEM_CALL).filter(|offset| offset % 4 == 0)
}

pub(super) fn find(code: &[u8]) -> impl Iterator<Item = Found> {
    let is_wanted = |&offset: &usize| {
        let before = code[..offset].as_chunks().0.iter().rev().map(|&it| u32::from_le_bytes(it));
        let mut before = before.take(MAX_DISTANCE).take_while(|&word| word != RET);
        before.find_map(sets_logged_number) == Some(true)
    };
    system_calls(code).filter(is_wanted).map(|offset| Found { offset, replaceable: Some(offset) })
}

/// Whether `word` loads the number of a logged call. Returns `None` if it loads no number.
fn sets_logged_number(word: u32) -> Option<bool> {
    let is_movz_to_x8 = word & 0x7fe0_001f == 0x5280_0008;
    let constant = is_movz_to_x8.then(|| is_logged(word as usize >> 5 & 0xffff));
    // `mov w8, w0` or `ubfx x8, x0, #0, #32` begins libc's `syscall`. Not in a table, since here
    // constants are mapped as code, and are searched too.
    constant.or(matches!(word, 0x2a00_03e8 | 0xd340_7c08).then_some(true))
}

fn branch(from: usize, to: usize) -> u32 {
    0x1400_0000 | (to.wrapping_sub(from) >> 2) as u32 & 0x03ff_ffff
}

pub(super) fn is_jump(code: &[u8]) -> bool {
    code.first_chunk().is_some_and(|&word| u32::from_le_bytes(word) >> 26 == branch(0, 0) >> 26)
}

pub(super) fn jump(from: usize, to: usize) -> Vec<u8> {
    branch(from, to).to_le_bytes().into()
}

/// Builds a stub that calls [`trampoline`]. A call that is not logged is made by the stub itself,
/// with the original stack, since it may be a `clone`.
pub(super) fn stub(stub: usize, at: usize, _replaced: &[u8]) -> Vec<u8> {
    const RESTORE: u32 = 0xa8c1_7bf0; // ldp x16, x30, [sp], #16
    let words = [
        0xa9bf_7bf0, // stp x16, x30, [sp, #-16]!
        0x5800_0130, // ldr x16, the address at the end
        0xd63f_0200, // blr x16
        0xb500_0090, // cbnz x16, the second RESTORE
        RESTORE,
        SVC,
        branch(stub + 24, at + 4),
        RESTORE,
        branch(stub + 32, at + 4),
        0,
    ];
    let trampoline = (trampoline as *const ()).addr().to_le_bytes();
    words.into_iter().flat_map(u32::to_le_bytes).chain(trampoline).collect()
}

/// Makes the system call and logs it, or else returns 0 in `x16`.
#[unsafe(naked)]
unsafe extern "C" fn trampoline() {
    naked_asm!(
        // `bti c`
        "hint #34",
        "lsr x16, x8, #{number_bits}",
        "cbz x16, 2f",
        "mov x16, #0",
        "ret",
        "2:",
        "adrp x16, {actions}",
        "add x16, x16, :lo12:{actions}",
        "ldrb w16, [x16, x8]",
        "cbz x16, 4f",
        "stp x9, x10, [sp, #-32]!",
        "stp x11, x12, [sp, #16]",
        "mov x9, x0",
        "svc #0",
        ".macro efa_count offset",
        "adrp x10, {log}",
        "add x10, x10, :lo12:{log}",
        "add x10, x10, #\\offset",
        "9: ldaxr x11, [x10]",
        "add x11, x11, #1",
        "stlxr w12, x11, [x10]",
        "cbnz w12, 9b",
        "dmb ish",
        ".endm",
        "efa_count {begun}",
        "sub x11, x11, #1",
        "and x11, x11, #{mask}",
        "add x10, x10, #({slots} - {begun})",
        "add x10, x10, x11, lsl #{slot_bits}",
        "stp x8, x9, [x10]",
        "stp x1, x2, [x10, #16]",
        "str x0, [x10, #32]",
        "efa_count {ended}",
        "tbz x16, #{protects_bit}, 3f",
        "tbz x2, #{exec_bit}, 3f",
        "efa_count {code_changes}",
        ".purgem efa_count",
        "3:",
        "ldp x11, x12, [sp, #16]",
        "ldp x9, x10, [sp], #32",
        "4:",
        "ret",
        number_bits = const NUMBERS.ilog2(),
        actions = sym g_actions,
        protects_bit = const PROTECTS.ilog2(),
        exec_bit = const libc::PROT_EXEC.ilog2(),
        log = sym g_log,
        begun = const offset_of!(CallLog, begun),
        ended = const offset_of!(CallLog, ended),
        code_changes = const offset_of!(CallLog, code_changes),
        slots = const offset_of!(CallLog, slots),
        slot_bits = const size_of::<Slot>().ilog2(),
        mask = const CAPACITY - 1,
    )
}
