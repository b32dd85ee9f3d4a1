//! Cleanup after a panic. A program's log subscriber runs inside this library's calls, and the
//! program may catch its panic and continue.

/// Calls `run`, and then `repair` if `run` panics. A normal return costs no instructions.
#[inline(always)]
pub fn on_unwind<S, T>(state: &mut S, run: impl FnOnce(&mut S) -> T, repair: impl Fn(&mut S)) -> T {
    let guard = UnwindGuard { state, repair };
    let result = run(guard.state);
    std::mem::forget(guard);
    result
}

struct UnwindGuard<'a, S, F: Fn(&mut S)> {
    state: &'a mut S,
    repair: F,
}

impl<S, F: Fn(&mut S)> Drop for UnwindGuard<'_, S, F> {
    #[inline]
    fn drop(&mut self) {
        (self.repair)(self.state);
    }
}
