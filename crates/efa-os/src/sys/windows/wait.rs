//! Blocking on a few handles.

use std::net::UdpSocket;
use std::os::windows::io::{AsRawHandle, AsRawSocket, BorrowedHandle};
use std::thread;
use std::time::Duration;

use smallvec::SmallVec;
use windows_sys::Win32::Foundation::WAIT_OBJECT_0;
use windows_sys::Win32::Networking::WinSock::{FD_READ, WSAEventSelect};
use windows_sys::Win32::System::Threading::{WaitForMultipleObjects, WaitForSingleObject};

use super::Event;

/// An object that becomes signalled.
pub type WaitHandle<'a> = BorrowedHandle<'a>;

/// How many handles one call can wait for.
const MAX_HANDLES: usize = 64;
/// The longest sleep when some handle cannot be waited for.
const FALLBACK_SLEEP: Duration = Duration::from_millis(1);

pub fn wait_any<'a>(handles: impl IntoIterator<Item = WaitHandle<'a>>, timeout: Duration) {
    let handles: SmallVec<[_; 4]> = handles.into_iter().map(|it| it.as_raw_handle()).collect();
    if handles.is_empty() {
        return thread::sleep(timeout);
    }
    let timeout = if handles.len() > MAX_HANDLES { timeout.min(FALLBACK_SLEEP) } else { timeout };
    // Rounding down would make the caller spin. The greatest value means no limit.
    let millis = timeout.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u32::MAX);
    let count = handles.len().min(MAX_HANDLES) as u32;
    // SAFETY: there are `count` handles, and they are open.
    unsafe { WaitForMultipleObjects(count, handles.as_ptr(), false.into(), millis) };
}

pub(super) fn is_ready(handle: WaitHandle<'_>) -> bool {
    // SAFETY: the handle is open.
    unsafe { WaitForSingleObject(handle.as_raw_handle(), 0) == WAIT_OBJECT_0 }
}

pub fn wait_datagram(socket: &UdpSocket, also: Option<WaitHandle<'_>>, timeout: Duration) {
    let Ok(readable) = Event::construct() else {
        return wait_any(also, timeout.min(FALLBACK_SLEEP));
    };
    // SAFETY: the socket is open, and so is the event for as long as it is selected.
    let select =
        |event, kinds| unsafe { WSAEventSelect(socket.as_raw_socket() as _, event, kinds) };
    // Selecting sets the event at once if a datagram is there.
    let is_selected = select(readable.wait_handle().as_raw_handle() as _, FD_READ as i32) == 0;
    let timeout = if is_selected { timeout } else { timeout.min(FALLBACK_SLEEP) };
    wait_any(also.into_iter().chain([readable.wait_handle()]), timeout);
    select(0, 0);
}
