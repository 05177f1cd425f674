//! What one thread does in one step.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Does the chunk with the first index on the thread with the second.
pub(crate) type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// One thread's part in a step.
#[derive(Clone, Copy)]
pub(super) struct Job<'a> {
    pub work: Work<'a>,
    /// The chunk that no other thread can take.
    pub first: usize,
    pub thread: usize,
    /// The other chunks, by thread.
    pub shares: &'a [Share],
}

impl Job<'_> {
    /// Works until no share has a chunk left.
    pub fn run(self) {
        let Self { work, first, thread, shares } = self;
        let work = |chunk| work(chunk, thread);
        let all = || {
            work(first);
            let Some(own) = shares.get(thread) else { return };
            std::iter::from_fn(|| own.take_first()).for_each(work);
            for other in shares[thread + 1..].iter().chain(&shares[..thread]) {
                std::iter::from_fn(|| other.take_last()).for_each(work);
            }
        };
        // Unwinding would free what the other threads still use, or leave the caller waiting.
        if catch_unwind(AssertUnwindSafe(all)).is_err() {
            std::process::abort();
        }
    }
}

/// A range of chunks that are yet to be taken, in a cache line of its own: the start in the low half of
/// the word, and the end in the high half.
///
/// It only hands out numbers. The workers' mailboxes order all other memory.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Share(AtomicU64);

impl Share {
    /// A step has far fewer than 2³² chunks, since each takes memory.
    pub fn deal(&self, chunks: Range<usize>) {
        self.0.store(pack(chunks), Relaxed);
    }

    fn take_first(&self) -> Option<usize> {
        self.take(Range::next)
    }

    fn take_last(&self) -> Option<usize> {
        self.take(Range::next_back)
    }

    fn take(&self, pick: impl Fn(&mut Range<usize>) -> Option<usize>) -> Option<usize> {
        let rest = |word| {
            let mut chunks = unpack(word);
            pick(&mut chunks).map(|_| pack(chunks))
        };
        pick(&mut unpack(self.0.fetch_update(Relaxed, Relaxed, rest).ok()?))
    }
}

fn pack(chunks: Range<usize>) -> u64 {
    chunks.start as u64 | (chunks.end as u64) << 32
}

fn unpack(word: u64) -> Range<usize> {
    word as u32 as usize..(word >> 32) as usize
}
