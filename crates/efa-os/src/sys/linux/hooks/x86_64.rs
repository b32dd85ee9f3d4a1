//! x86-64. A `syscall` has two bytes and a jump five, so the instruction before it is replaced.

use std::arch::naked_asm;
use std::mem::offset_of;

use super::call_log::{CAPACITY, CallLog, NUMBERS, PROTECTS, Slot, g_actions, g_log, is_logged};
use super::code::Found;

pub(super) const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];
pub(super) const JUMP_LEN: usize = 5;
pub(super) const REACH: usize = 1 << 31;

/// How far before a call its number may be set.
const MAX_DISTANCE: usize = 48;

/// Returns the offsets of possible `syscall`s. The code is not decoded, so some of them are parts
/// of other instructions.
pub(super) fn system_calls(code: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memmem::find_iter(code, SYSTEM_CALL)
}

pub(super) fn find(code: &[u8]) -> impl Iterator<Item = Found> {
    system_calls(code).filter_map(|offset| {
        let before = &code[offset.saturating_sub(MAX_DISTANCE)..offset];
        let distance = match before {
            // `mov r9, [rsp + 8]`, with which libc's `syscall` fetches its last argument.
            [.., 0x4c, 0x8b, 0x4c, 0x24, 0x08] => JUMP_LEN,
            _ => (JUMP_LEN..=before.len()).find(|len| sets_up(&before[before.len() - len..]))?,
        };
        Some(Found { offset, replaceable: (distance == JUMP_LEN).then(|| offset - JUMP_LEN) })
    })
}

/// Whether `code` puts the number of a logged call in `rax`, and then only sets arguments.
fn sets_up(code: &[u8]) -> bool {
    let ([0xb8, rest @ ..] | [0x48, 0xc7, 0xc0, rest @ ..]) = code else { return false };
    let Some((number, mut rest)) = rest.split_first_chunk() else { return false };
    while let Some(after) = move_len(rest).and_then(|len| rest.get(len..)) {
        rest = after;
    }
    rest.is_empty() && is_logged(u32::from_le_bytes(*number) as usize)
}

/// Returns the length of a `mov`, `lea` or `xor` at the start of `code`.
fn move_len(code: &[u8]) -> Option<usize> {
    let rex = code.first().filter(|&&byte| byte & 0xf0 == 0x40);
    let (&opcode, rest) = code[rex.iter().len()..].split_first()?;
    let operands = match opcode {
        0xb8 if rex.is_none() => return None,
        0xb8..=0xbf if rex.is_some_and(|rex| rex & 8 != 0) => 8,
        0xb8..=0xbf => 4,
        0x31 | 0x33 | 0x63 | 0x89 | 0x8b | 0x8d => modrm_len(rest)?,
        0xc7 => modrm_len(rest)? + 4,
        _ => return None,
    };
    Some(rex.iter().len() + 1 + operands)
}

fn modrm_len(code: &[u8]) -> Option<usize> {
    let (mode, register) = (code.first()? >> 6, code.first()? & 7);
    let has_index = mode != 3 && register == 4;
    let base = if has_index { code.get(1)? & 7 } else { register };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    Some(1 + usize::from(has_index) + displacement)
}

pub(super) fn is_jump(code: &[u8]) -> bool {
    code.starts_with(&[0xe9])
}

pub(super) fn jump(from: usize, to: usize) -> Vec<u8> {
    [&[0xe9][..], &(to.wrapping_sub(from + JUMP_LEN) as u32).to_le_bytes()].concat()
}

/// Builds a stub that runs the instruction `replaced` and enters [`trampoline`]. It may use `rcx`
/// and `r11`, which a `syscall` clobbers anyway.
pub(super) fn stub(_stub: usize, at: usize, replaced: &[u8]) -> Vec<u8> {
    let [call, trampoline] =
        [at + JUMP_LEN, (trampoline as *const ()).addr()].map(usize::to_le_bytes);
    let (mov_r11, mov_rcx, jmp_rcx) = ([0x49, 0xbb], [0x48, 0xb9], [0xff, 0xe1]);
    [replaced, &mov_r11, &call, &mov_rcx, &trampoline, &jmp_rcx].concat()
}

/// Makes and logs the `syscall` that `r11` points to. A call that is not logged jumps back to that
/// instruction with the stack untouched, since it may be a `clone`.
#[unsafe(naked)]
unsafe extern "C" fn trampoline() {
    naked_asm!(
        "endbr64",
        "cmp rax, {numbers}",
        "jae 3f",
        "lea rcx, [rip + {actions}]",
        "cmp byte ptr [rcx + rax], 0",
        "je 3f",
        // Skip the red zone.
        "lea rsp, [rsp - 128]",
        "push r11",
        "push rax",
        "syscall",
        "mov ecx, 1",
        "lock xadd qword ptr [rip + {log} + {begun}], rcx",
        "and ecx, {mask}",
        "imul ecx, ecx, {slot}",
        "lea r11, [rip + {log} + {slots}]",
        "add rcx, r11",
        "pop r11",
        "mov [rcx], r11",
        "mov [rcx + 8], rdi",
        "mov [rcx + 16], rsi",
        "mov [rcx + 24], rdx",
        "mov [rcx + 32], rax",
        "lock inc qword ptr [rip + {log} + {ended}]",
        "lea rcx, [rip + {actions}]",
        "cmp byte ptr [rcx + r11], {protects}",
        "jne 2f",
        "test dl, {exec}",
        "jz 2f",
        "lock inc qword ptr [rip + {log} + {code_changes}]",
        "2:",
        "pop r11",
        "lea rsp, [rsp + 128]",
        "add r11, 2",
        "3:",
        "jmp r11",
        numbers = const NUMBERS,
        actions = sym g_actions,
        protects = const PROTECTS,
        exec = const libc::PROT_EXEC,
        log = sym g_log,
        begun = const offset_of!(CallLog, begun),
        ended = const offset_of!(CallLog, ended),
        code_changes = const offset_of!(CallLog, code_changes),
        slots = const offset_of!(CallLog, slots),
        slot = const size_of::<Slot>(),
        mask = const CAPACITY - 1,
    )
}

#[test]
fn calls_are_found_as_compilers_write_them() {
    // A static, so that the scan does not find these bytes in this program's own code.
    static g_cases: [(&[u8], Option<Option<usize>>); 7] = [
        (b"\xb8\x0b\0\0\0\x0f\x05", Some(Some(0))),
        (b"\x4d\x89\xc8\x4c\x8b\x4c\x24\x08\x0f\x05", Some(Some(3))),
        (b"\x48\xc7\xc0\x1c\0\0\0\x0f\x05", Some(None)),
        (b"\xb8\x1c\0\0\0\xba\x04\0\0\0\x48\x8b\x7c\x24\x10\x31\xf6\x0f\x05", Some(None)),
        // A `futex`; a function that returns 11; the displacement of a call.
        (b"\xb8\xca\0\0\0\x0f\x05", None),
        (b"\xb8\x0b\0\0\0\xc3\x0f\x05", None),
        (b"\xb8\x0b\0\0\0\xe8\x0f\x05\0\0", None),
    ];
    for (code, expected) in std::hint::black_box(&g_cases) {
        assert_eq!(find(code).next().map(|found| found.replaceable), *expected, "{code:x?}");
    }
}
