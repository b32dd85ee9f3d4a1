//! Reading the completions of a rail group. Failures come among them.

use std::ffi::CString;
use std::ops::ControlFlow;
use std::ptr;

use efa_ext::{CqEntry, CqSource, Side};

use super::Rails;
use crate::abi::*;
use crate::boundary::guard_count;
use crate::errno::{self, Errno, Result};
use crate::extension::Growing;
use crate::guarded::lock;
use crate::object::Ref;

impl Rails {
    /// `fi_trywait`.
    pub fn prepare_to_sleep(&self) -> Result {
        self.wait.prepare(|bell| self.raw().arm(Side::Both, bell))
    }

    /// Drives the group, and hands at most `max` completions to `put` with their indexes.
    fn take(&self, max: usize, mut put: impl FnMut(usize, fi_efa_completion)) -> Option<usize> {
        let (mut count, mut texts) = (0, Vec::new());
        self.raw().drain(Side::Both, max, |entry| {
            put(count, convert(&entry, &mut texts));
            count += 1;
            ControlFlow::Continue(())
        });
        if !texts.is_empty() {
            // SAFETY: it has no precondition.
            let thread = unsafe { libc::pthread_self() };
            lock(&self.texts).insert(thread as usize, texts);
        }
        (count > 0).then_some(count)
    }
}

/// The text of a failure is kept in `texts`.
fn convert(entry: &CqEntry, texts: &mut Vec<CString>) -> fi_efa_completion {
    let error = entry.error.as_deref();
    let text = error.map(|error| CString::new(error.to_string()).unwrap_or_default());
    fi_efa_completion {
        op_context: entry.context,
        flags: entry.flags.bits(),
        len: entry.len,
        data: entry.data,
        tag: entry.tag,
        src_addr: entry.source,
        err: error.map_or(0, errno::number),
        prov_errno: error.map_or(0, errno::provider_number),
        err_text: text.map_or(ptr::null(), |text| texts.push_mut(text).as_ptr()),
    }
}

pub unsafe extern "C" fn wait(
    rails: Ref<Rails>,
    entries: Growing<fi_efa_completion>,
    size: usize,
    count: usize,
    timeout: i32,
) -> isize {
    guard_count(|| {
        if count == 0 {
            rails.raw().progress();
            return Ok(0);
        }
        entries.check(size)?;
        // SAFETY: it has room for `count` entries of that size.
        let poll = || rails.take(count, |index, entry| unsafe { entries.put(index, size, &entry) });
        let arm = |bell: &_| rails.raw().arm(Side::Both, bell);
        let taken = if timeout == 0 { poll() } else { rails.wait.until(timeout, poll, arm)? };
        taken.ok_or(Errno(FI_EAGAIN))
    })
}
