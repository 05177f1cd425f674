//! Hidden folders that go away when they are dropped, and when the user interrupts the process.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

/// Every staging folder so far. Whoever changes one holds the lock, so an interrupt comes between changes.
static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

fn folders() -> MutexGuard<'static, Vec<PathBuf>> {
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Staging(TempDir);

impl Staging {
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let mut folders = folders();
        #[cfg(unix)]
        if folders.is_empty() {
            remove_on_interrupt();
        }
        let folder = TempDir::with_prefix_in(".fusenest-", parent)?;
        folders.push(folder.path().to_owned());
        Ok(Self(folder))
    }

    /// Lets `change` work in the folder without being interrupted.
    pub fn change<T>(&self, change: impl FnOnce(&Path) -> T) -> T {
        let _folders = folders();
        change(self.0.path())
    }
}

/// That takes a thread. A sandbox that allows none must not fail the run, and keeps the default for its signals.
#[cfg(unix)]
fn remove_on_interrupt() {
    use signal_hook::consts::{SIGINT, SIGTERM};

    let (is_watching, started) = std::sync::mpsc::channel();
    let watch = move || {
        let Ok(mut signals) = signal_hook::iterator::Signals::new([SIGINT, SIGTERM]) else { return };
        let _ = is_watching.send(());
        let Some(signal) = signals.forever().next() else { return };
        let folders = folders();
        // The process ends here, so nobody is left to hear of a failure.
        for folder in folders.iter() {
            let _ = std::fs::remove_dir_all(folder);
        }
        // A shell stops its loop only if the child died of the signal.
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    };
    if std::thread::Builder::new().spawn(watch).is_ok() {
        let _ = started.recv();
    }
}
