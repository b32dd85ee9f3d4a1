//! The access control that keeps other users off a pipe.

use std::os::windows::io::{AsRawHandle, BorrowedHandle};
use std::{io, ptr};

use windows_sys::Win32::Foundation::GENERIC_ALL;
use windows_sys::Win32::Security::{
    ACL_REVISION, AddAccessAllowedAce, EqualSid, GetKernelObjectSecurity,
    GetSecurityDescriptorOwner, GetTokenInformation, InitializeAcl, InitializeSecurityDescriptor,
    OWNER_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES, SECURITY_DESCRIPTOR,
    SetSecurityDescriptorDacl, SetSecurityDescriptorOwner, TOKEN_QUERY, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::{check, own};

/// Aligned space for a structure with one security identifier, which has at most 68 bytes.
type Buffer = [u64; 16];
const BUFFER_LEN: u32 = size_of::<Buffer>() as u32;

/// Calls `run` with the security identifier of this process's user.
pub(super) fn with_user<T>(run: impl FnOnce(PSID) -> io::Result<T>) -> io::Result<T> {
    let (mut token, mut buffer) = (ptr::null_mut(), Buffer::default());
    let user = buffer.as_mut_ptr().cast::<TOKEN_USER>();
    // SAFETY: the token's handle is new, and `buffer` is filled before it is read.
    unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let token = own(token)?;
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            user.cast(),
            BUFFER_LEN,
            &mut 0,
        ))?;
        run((*user).User.Sid)
    }
}

/// Calls `make` with the attributes of an object that this user owns, and no other may open.
pub(super) fn with_private_access<T>(
    make: impl FnOnce(&SECURITY_ATTRIBUTES) -> io::Result<T>,
) -> io::Result<T> {
    let (mut descriptor, mut list) = (SECURITY_DESCRIPTOR::default(), Buffer::default());
    let (descriptor, list) = ((&raw mut descriptor).cast(), list.as_mut_ptr().cast());
    with_user(|user| {
        // SAFETY: each structure is initialized before its next use, and all outlive `make`.
        unsafe {
            check(InitializeAcl(list, BUFFER_LEN, ACL_REVISION))?;
            check(AddAccessAllowedAce(list, ACL_REVISION, GENERIC_ALL, user))?;
            check(InitializeSecurityDescriptor(descriptor, 1))?;
            check(SetSecurityDescriptorDacl(descriptor, true.into(), list, false.into()))?;
            check(SetSecurityDescriptorOwner(descriptor, user, false.into()))?;
        }
        make(&SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: descriptor,
            bInheritHandle: false.into(),
        })
    })
}

/// Whether this user owns `object`. Only an administrator can give an object away.
pub(super) fn is_ours(object: BorrowedHandle<'_>) -> io::Result<bool> {
    let (object, mut buffer, mut owner) =
        (object.as_raw_handle(), Buffer::default(), ptr::null_mut());
    let descriptor = buffer.as_mut_ptr().cast();
    // SAFETY: `buffer` is filled before it is read, and `owner` points into it.
    with_user(|user| unsafe {
        let what = OWNER_SECURITY_INFORMATION;
        check(GetKernelObjectSecurity(object, what, descriptor, BUFFER_LEN, &mut 0))?;
        check(GetSecurityDescriptorOwner(descriptor, &mut owner, &mut 0))?;
        Ok(!owner.is_null() && EqualSid(owner, user) != 0)
    })
}
