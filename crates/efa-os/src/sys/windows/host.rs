//! The identity and limits of this host.

use std::io;
use std::ptr::null_mut;

use windows_sys::Win32::Foundation::ERROR_TOO_MANY_OPEN_FILES;
use windows_sys::Win32::System::Registry::{HKEY_LOCAL_MACHINE, RRF_RT_REG_SZ, RegGetValueW};

use super::wide;
use crate::sys::fallback::digest;

/// Hashes the installation's id and the computer name, which tells clones and containers apart.
pub fn host_id() -> io::Result<u64> {
    let installation = setting(r"SOFTWARE\Microsoft\Cryptography", "MachineGuid")?;
    let names = r"SYSTEM\CurrentControlSet\Control\ComputerName\ActiveComputerName";
    Ok(digest(&[installation, setting(names, "ComputerName")?].concat()))
}

fn setting(key: &str, value: &str) -> io::Result<Vec<u8>> {
    let (key, value, mut text) = (wide(key), wide(value), vec![0; 1024]);
    let (root, into, mut len) = (HKEY_LOCAL_MACHINE, text.as_mut_ptr().cast(), text.len() as u32);
    // SAFETY: both names end with a zero, and `text` has room for `len` bytes.
    match unsafe {
        RegGetValueW(root, key.as_ptr(), value.as_ptr(), RRF_RT_REG_SZ, null_mut(), into, &mut len)
    } {
        0 => Ok(text[..len as usize].to_vec()),
        code => Err(io::Error::from_raw_os_error(code as i32)),
    }
}

pub fn descriptor_limit() -> io::Error {
    io::Error::from_raw_os_error(ERROR_TOO_MANY_OPEN_FILES as i32)
}

pub fn max_descriptors() -> Option<u64> {
    None
}

/// Windows has no limit on handles that a user can raise.
pub fn is_descriptor_limit(_error: &io::Error) -> bool {
    false
}
