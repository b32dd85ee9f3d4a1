//! Who may open a listener's pipe.

use std::io::ErrorKind;
use std::os::windows::io::AsRawHandle;
use std::ptr::null_mut;

use windows_sys::Win32::Security::*;

use super::pipe::Pipe;
use super::user::{with_private_access, with_user};
use super::{Link, Listener, check};
use crate::host::random;

#[test]
fn a_pipe_admits_this_user_alone() {
    let name = format!("efa-rs-test/{:x}", random());
    let _listener = Listener::construct(&name).unwrap();
    let (pipe, mut room) = (Pipe::connect(&name).unwrap(), [0_u64; 64]);
    let (pipe, descriptor) = (pipe.object().as_raw_handle(), room.as_mut_ptr().cast());
    let (mut list, mut entry) = (null_mut(), null_mut());
    // SAFETY: each pointer is set before it is read, and points into `room`.
    with_user(|user| unsafe {
        check(GetKernelObjectSecurity(pipe, DACL_SECURITY_INFORMATION, descriptor, 512, &mut 0))?;
        check(GetSecurityDescriptorDacl(descriptor, &mut 0, &mut list, &mut 0))?;
        assert_eq!(list.as_ref().map(|list| list.AceCount), Some(1));
        check(GetAce(list, 0, &mut entry))?;
        check(EqualSid((&raw mut (*entry.cast::<ACCESS_ALLOWED_ACE>()).SidStart).cast(), user))
    })
    .unwrap();
}

#[test]
#[ignore = "needs an administrator; the Wine step of `cargo xtask test --full` runs it"]
fn a_pipe_of_another_owner_is_refused() {
    let (name, mut room) = (format!("efa-rs-test/{:x}", random()), [0_u64; 16]);
    let owner = room.as_mut_ptr().cast();
    let served = with_private_access(|access| {
        // SAFETY: `room` holds any identifier, and outlives the descriptor.
        unsafe {
            check(CreateWellKnownSid(WinBuiltinAdministratorsSid, null_mut(), owner, &mut 128))?;
            check(SetSecurityDescriptorOwner(access.lpSecurityDescriptor, owner, false.into()))?;
        }
        Pipe::serve(&name, true, access)
    });
    let _pipe = served.expect("an administrator can give a pipe away");
    assert_eq!(Link::construct(&name).unwrap_err().kind(), ErrorKind::PermissionDenied);
}
