//! A thread that spins briefly for the next job and then parks.
//!
//! Handing over a job costs a few transfers of a cache line, where entering a general work-stealing
//! pool costs more than many whole layers. A job that its worker has not started can be taken back, so
//! a parked worker holds up no run, and a preempted one only for the chunk that it has begun.
//!
//! ```text
//! IDLE ── offer ─▶ OFFERED ── the worker starts ─▶ TAKEN ── it is done ─▶ IDLE
//!                     └────── take_back ─▶ IDLE
//! ```

use std::cell::UnsafeCell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::affinity::Placement;
use super::job::Job;
use crate::with_default_float_mode;

/// How long a worker waits for a job before it parks.
const PATIENCE: Duration = Duration::from_micros(500);

/// How long a thread spins before it offers its core to others.
const SELFISHNESS: Duration = Duration::from_micros(50);

/// How often a thread spins between looks at the clock.
const SPINS: usize = 128;

const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;
const DISMISSED: u8 = 3;

/// What a worker shares with the run that has borrowed it.
#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    is_parked: AtomicBool,
    /// The run's while the state is `IDLE`, and the worker's while it is `TAKEN`.
    job: UnsafeCell<Option<Job<'static>>>,
}

// SAFETY: `state` gives `job` to one thread at a time, and a job refers only to what is `Sync`.
unsafe impl Sync for Mailbox {}

impl Mailbox {
    fn serve(&self) {
        loop {
            let has_news = || matches!(self.state.load(SeqCst), OFFERED | DISMISSED);
            if !spin_until(PATIENCE, has_news) {
                self.is_parked.store(true, SeqCst);
                if !has_news() {
                    thread::park();
                }
                self.is_parked.store(false, SeqCst);
                continue;
            }
            match self.state.compare_exchange(OFFERED, TAKEN, Acquire, Relaxed) {
                Ok(_) => {
                    // SAFETY: the state is `TAKEN`, and the job lives until it is `IDLE` again.
                    if let Some(job) = unsafe { *self.job.get() } {
                        job.run();
                    }
                    self.state.store(IDLE, Release);
                }
                Err(DISMISSED) => return,
                Err(_) => {}
            }
        }
    }
}

/// Whether `condition` came true within `limit`.
fn spin_until(limit: Duration, condition: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..SPINS {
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

/// A thread, which ends when this is dropped.
pub(super) struct Worker {
    mailbox: Arc<Mailbox>,
    /// `None` once it is joined.
    thread: Option<JoinHandle<()>>,
    placement: Placement,
}

impl Worker {
    pub fn start() -> io::Result<Self> {
        let mailbox = Arc::<Mailbox>::default();
        let shared = Arc::clone(&mailbox);
        let serve = move || with_default_float_mode(|| shared.serve());
        let thread = thread::Builder::new().name("fusenest".into()).spawn(serve)?;
        Ok(Self { mailbox, thread: Some(thread), placement: Placement::default() })
    }

    /// Moves it to the calling thread's other processors.
    pub fn follow_caller(&mut self) {
        if let Some(thread) = &self.thread {
            self.placement.update(thread);
        }
    }

    /// Has the thread run `job`, unless that is taken back first.
    ///
    /// # Safety
    ///
    /// [`wait`](Self::wait) must return before the job's lifetime ends, and before the next offer.
    pub unsafe fn offer(&mut self, job: Job<'_>) {
        // SAFETY: by the caller's contract, the state is `IDLE` and the job outlives its use.
        unsafe { *self.mailbox.job.get() = Some(std::mem::transmute::<Job<'_>, Job<'static>>(job)) };
        if self.post(OFFERED) {
            self.follow_caller();
            self.thread.iter().for_each(|handle| handle.thread().unpark());
        }
    }

    /// Withdraws the offer, and tells whether that was in time.
    pub fn take_back(&self) -> bool {
        let state = &self.mailbox.state;
        state.load(Relaxed) == OFFERED && state.compare_exchange(OFFERED, IDLE, Relaxed, Relaxed).is_ok()
    }

    /// Returns when the job is done or taken back.
    pub fn wait(&self) {
        spin_until(Duration::MAX, || self.mailbox.state.load(Acquire) == IDLE);
    }

    /// Sets the state, and tells whether the thread must be woken to see it.
    fn post(&self, state: u8) -> bool {
        self.mailbox.state.store(state, SeqCst);
        self.mailbox.is_parked.load(SeqCst) && self.mailbox.is_parked.swap(false, SeqCst)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.post(DISMISSED);
        if let Some(handle) = self.thread.take() {
            handle.thread().unpark();
            let _ = handle.join();
        }
    }
}
