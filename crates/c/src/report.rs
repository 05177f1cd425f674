//! Statuses, and how errors and panics reach the caller.

use std::ffi::{CString, c_char, c_void};
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[derive(Clone, Copy)]
#[repr(C)]
pub enum Status {
    Ok = 0,
    Error = 1,
    DelegateError = 2,
    Cancelled = 8,
}

/// The message of a call that failed.
pub struct Failure(pub String);

impl From<fusenest::Error> for Failure {
    fn from(error: fusenest::Error) -> Self {
        Self(match error {
            fusenest::Error::SeveralModels { listing, .. } => format!("{listing}; unpack the one to run"),
            _ => fusenest_session::message(&error),
        })
    }
}

impl From<&str> for Failure {
    fn from(message: &str) -> Self {
        Self(message.to_owned())
    }
}

/// Takes its own data, a format for `vprintf` and a `va_list`.
pub type Callback = unsafe extern "C" fn(*mut c_void, *const c_char, *mut c_void);

/// Where messages go: to the caller's function, or else to standard error.
#[derive(Clone, Copy, Default)]
pub struct Reporter {
    pub callback: Option<Callback>,
    pub user_data: *mut c_void,
}

impl Reporter {
    /// The result of `call`, or `None` once its failure or its panic has been reported.
    pub fn attempt<T>(self, call: impl FnOnce() -> Result<T, Failure>) -> Option<T> {
        let result = catch_unwind(AssertUnwindSafe(call))
            .unwrap_or_else(|_| Err("fusenest has panicked, which is a bug in it".into()));
        result.inspect_err(|Failure(message)| self.report(message)).ok()
    }

    pub fn status(self, call: impl FnOnce() -> Result<(), Failure>) -> Status {
        self.attempt(call).map_or(Status::Error, |()| Status::Ok)
    }

    pub fn report(self, message: &str) {
        let Some(callback) = self.callback else {
            // Nobody is left to hear of a failure to write here.
            let _ = writeln!(std::io::stderr(), "ERROR: {message}");
            return;
        };
        // Stable Rust cannot make a `va_list`, so the message is a format that takes no argument. x86-64 and Arm
        // pass the list as a pointer to at most four words, which the callee may copy.
        let format = CString::new(message.replace('%', "%%").replace('\0', "\\0")).unwrap_or_default();
        let mut no_arguments = [0_usize; 4];
        // SAFETY: The caller gave the callback and its data for this purpose, and the format reads no argument.
        unsafe { callback(self.user_data, format.as_ptr(), no_arguments.as_mut_ptr().cast()) }
    }
}
