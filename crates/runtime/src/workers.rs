//! Threads that spin briefly for the next task and then park.
//!
//! Handing over a task costs two transfers of a cache line, where entering a work-stealing pool costs
//! more than many whole layers. A task that its worker has not started is taken back, so that a
//! parked or preempted worker never holds up a run.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU8};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::affinity::Avoided;
use crate::task::Task;

/// How long a worker waits for a task before it parks.
const PATIENCE: Duration = Duration::from_micros(500);

/// How long a thread spins before it offers its core to others.
const SELFISHNESS: Duration = Duration::from_micros(50);

const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;
const DISMISSED: u8 = 3;

/// What the caller and one worker share.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    is_parked: AtomicBool,
    task: AtomicPtr<Task>,
    status: AtomicI64,
}

impl Mailbox {
    fn take(&self) -> bool {
        self.state.compare_exchange(OFFERED, TAKEN, Acquire, Relaxed).is_ok()
    }

    fn serve(&self) {
        loop {
            let has_news = || matches!(self.state.load(SeqCst), OFFERED | DISMISSED);
            if !spin_until(PATIENCE, has_news) {
                self.is_parked.store(true, SeqCst);
                if !has_news() {
                    thread::park();
                }
                self.is_parked.store(false, SeqCst);
            } else if self.take() {
                // SAFETY: `Workers::run` offered the task under its own contract, and does not return
                // before the state is idle again.
                let status = unsafe { (*self.task.load(Relaxed)).run() };
                self.status.store(status, Relaxed);
                self.state.store(IDLE, Release);
            } else if self.state.load(Relaxed) == DISMISSED {
                return;
            }
        }
    }
}

/// Whether `condition` came true within `limit`.
fn spin_until(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..128 {
            if condition() {
                return true;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > limit => return false,
            waited if waited > SELFISHNESS => thread::yield_now(),
            _ => {}
        }
    }
}

struct Worker {
    mailbox: Arc<Mailbox>,
    /// `None` if the system refused the thread. The caller then takes back every task.
    thread: Option<JoinHandle<()>>,
    avoided: Avoided,
}

impl Worker {
    fn start() -> Self {
        let mailbox = Arc::<Mailbox>::default();
        let shared = Arc::clone(&mailbox);
        let thread = thread::Builder::new().name("fusenest".into()).spawn(move || shared.serve()).ok();
        let mut avoided = Avoided::default();
        thread.iter().for_each(|thread| avoided.update(thread));
        Self { mailbox, thread, avoided }
    }

    fn post(&mut self, state: u8) {
        self.mailbox.state.store(state, SeqCst);
        if let Some(handle) = &self.thread
            && self.mailbox.is_parked.load(SeqCst)
            && self.mailbox.is_parked.swap(false, SeqCst)
        {
            if state == OFFERED {
                self.avoided.update(handle);
            }
            handle.thread().unpark();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.post(DISMISSED);
        if let Some(handle) = self.thread.take() {
            let _ = handle.join();
        }
    }
}

/// The threads of one instance, besides its caller's.
#[derive(Default)]
pub(crate) struct Workers(Vec<Worker>);

impl Workers {
    /// Runs the tasks at once, and returns the first status other than 0.
    ///
    /// # Safety
    ///
    /// They must be the tasks of one step, and each must meet the contract of [`Task::run`].
    pub unsafe fn run(&mut self, tasks: &[Task]) -> i64 {
        let Some((own, others)) = tasks.split_first() else { return 0 };
        if self.0.len() < others.len() {
            self.0.resize_with(others.len(), Worker::start);
        }
        for (worker, task) in self.0.iter_mut().zip(others) {
            worker.mailbox.task.store(std::ptr::from_ref(task).cast_mut(), Relaxed);
            worker.post(OFFERED);
        }
        // SAFETY: the caller's contract.
        let mut first = unsafe { own.run() };
        for (Worker { mailbox, .. }, task) in self.0.iter().zip(others) {
            let status = if mailbox.state.load(Relaxed) == OFFERED && mailbox.take() {
                // SAFETY: the caller's contract; the worker can no longer take the task.
                unsafe { task.run() }
            } else {
                spin_until(Duration::MAX, || mailbox.state.load(Acquire) == IDLE);
                mailbox.status.load(Relaxed)
            };
            first = if first == 0 { status } else { first };
        }
        first
    }
}
