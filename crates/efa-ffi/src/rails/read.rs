//! Reading the completions of a rail group. Errors are read in line with successes.

use std::ffi::CString;
use std::ops::ControlFlow;
use std::ptr;

use efa_core::{CqEntry, CqSource, Side};

use super::Rails;
use crate::abi::extensions::*;
use crate::abi::*;
use crate::boundary::{Errno, Result, c_call_count};
use crate::errno;
use crate::extensible::Extensible;
use crate::lock::{lock, thread_id};
use crate::object::Ref;

impl Rails {
    /// Implements `fi_trywait`.
    pub fn trywait(&self) -> Result {
        self.wait.trywait(|notifier| self.raw().arm(Side::Both, notifier))
    }

    /// Progresses the group, and passes at most `max` completions to `put` with their indexes.
    fn take(&self, max: usize, mut put: impl FnMut(usize, fi_efa_completion)) -> Option<usize> {
        let (mut count, mut err_texts) = (0, Vec::new());
        self.raw().drain(Side::Both, max, |entry| {
            put(count, convert(&entry, &mut err_texts));
            count += 1;
            ControlFlow::Continue(())
        });
        if !err_texts.is_empty() {
            lock(&self.err_texts).insert(thread_id(), err_texts);
        }
        (count > 0).then_some(count)
    }
}

/// Converts a completion. The result points to an error's message, which is added to `err_texts`.
fn convert(entry: &CqEntry, err_texts: &mut Vec<CString>) -> fi_efa_completion {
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
        err_text: text.map_or(ptr::null(), |text| err_texts.push_mut(text).as_ptr()),
    }
}

pub unsafe extern "C" fn wait(
    rails: Ref<Rails>,
    entries: Extensible<fi_efa_completion>,
    size: usize,
    count: usize,
    timeout: i32,
) -> isize {
    c_call_count(|| {
        if count == 0 {
            rails.raw().progress();
            return Ok(0);
        }
        entries.check(size)?;
        // SAFETY: `check` has accepted `size`, and `index` is below the array's `count`.
        let poll = || rails.take(count, |index, entry| unsafe { entries.put(index, size, &entry) });
        let arm = |notifier: &_| rails.raw().arm(Side::Both, notifier);
        let taken = if timeout == 0 { poll() } else { rails.wait.until(timeout, poll, arm)? };
        taken.ok_or(Errno(FI_EAGAIN))
    })
}
