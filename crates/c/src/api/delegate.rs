//! `TfLiteXNNPackDelegate*`. Programs add this delegate by habit, to run fast on the CPU, which fusenest
//! does anyway. So it exists, and only carries its number of threads.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const FOREIGN_DELEGATE: &str = "fusenest runs on the CPU, and takes no delegate but XNNPACK's";

/// Room for the fields of a `TfLiteDelegate`, which some programs read. All are zero.
type Delegate = [usize; 8];

/// The threads of each delegate that exists, by its address. Another library's pointer is never followed.
static DELEGATES: Mutex<BTreeMap<usize, c_int>> = Mutex::new(BTreeMap::new());

fn delegates() -> MutexGuard<'static, BTreeMap<usize, c_int>> {
    DELEGATES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `None` unless this library made the delegate.
pub fn threads_of(delegate: *const c_void) -> Option<c_int> {
    delegates().get(&delegate.addr()).copied()
}

/// LiteRT's struct grows from release to release, and the caller has made room for its own. This is the
/// smallest that is returned through memory, so it overruns none of them.
#[derive(Default)]
#[repr(C)]
struct DelegateOptions {
    threads: i32,
    flags: u32,
    unused: [usize; 2],
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateOptionsDefault() -> DelegateOptions {
    DelegateOptions::default()
}

/// The options start with the number of threads in every release.
#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateCreate(threads: Option<&i32>) -> *mut Delegate {
    let delegate = Box::into_raw(Box::<Delegate>::default());
    delegates().insert(delegate.addr(), threads.copied().unwrap_or(0));
    delegate
}

#[unsafe(no_mangle)]
extern "C" fn TfLiteXNNPackDelegateDelete(delegate: *mut Delegate) {
    if delegates().remove(&delegate.addr()).is_some() {
        // SAFETY: It was listed, so it came from `Box::into_raw` and has not been freed.
        drop(unsafe { Box::from_raw(delegate) });
    }
}
