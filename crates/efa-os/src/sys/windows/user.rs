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

/// Aligned room for a structure with one security identifier, which has at most 68 bytes.
type Room = [u64; 16];
const ROOM: u32 = size_of::<Room>() as u32;

/// Calls `borrow` with the security identifier of this process's user.
pub(super) fn with_user<T>(borrow: impl FnOnce(PSID) -> io::Result<T>) -> io::Result<T> {
    let (mut token, mut room) = (ptr::null_mut(), Room::default());
    let user = room.as_mut_ptr().cast::<TOKEN_USER>();
    // SAFETY: the token's handle is new, and `room` is filled before it is read.
    unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let token = own(token)?;
        check(GetTokenInformation(token.as_raw_handle(), TokenUser, user.cast(), ROOM, &mut 0))?;
        borrow((*user).User.Sid)
    }
}

/// Calls `make` with the attributes of an object that this user owns, and no other may open.
pub(super) fn with_private_access<T>(
    make: impl FnOnce(&SECURITY_ATTRIBUTES) -> io::Result<T>,
) -> io::Result<T> {
    let (mut descriptor, mut list) = (SECURITY_DESCRIPTOR::default(), Room::default());
    let (descriptor, list) = ((&raw mut descriptor).cast(), list.as_mut_ptr().cast());
    with_user(|user| {
        // SAFETY: each structure is initialized before its next use, and all outlive `make`.
        unsafe {
            check(InitializeAcl(list, ROOM, ACL_REVISION))?;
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
    let (object, mut room, mut owner) = (object.as_raw_handle(), Room::default(), ptr::null_mut());
    let descriptor = room.as_mut_ptr().cast();
    // SAFETY: `room` is filled before it is read, and `owner` points into it.
    with_user(|user| unsafe {
        let what = OWNER_SECURITY_INFORMATION;
        check(GetKernelObjectSecurity(object, what, descriptor, ROOM, &mut 0))?;
        check(GetSecurityDescriptorOwner(descriptor, &mut owner, &mut 0))?;
        Ok(!owner.is_null() && EqualSid(owner, user) != 0)
    })
}
