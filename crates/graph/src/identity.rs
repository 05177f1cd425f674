//! Names for the contents of constants, by which programs share what they make of them.
//!
//! A constant of a model gets a name of its own when it is read. One that is computed from others is named after
//! how, so every compilation that transposes the same weights gives the result the same name.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

/// Within one process, constants with equal identities have equal bytes. An identity is never used again for
/// other bytes, as an address would be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ConstantId([u64; 2]);

impl ConstantId {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self([0, NEXT.fetch_add(1, Ordering::Relaxed)])
    }

    /// The identity of what is computed by `recipe`, which holds all that decides the bytes: the identities of
    /// its sources, and the parameters.
    pub fn derived<R: Hash + ?Sized>(recipe: &R) -> Self {
        // 128 bits under a secret key: no file can make two recipes collide.
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self([0_u8, 1].map(|half| KEY.hash_one((half, std::any::type_name::<R>(), recipe))))
    }

    /// The identity of exactly these bytes.
    pub fn of_contents(bytes: &[u8]) -> Self {
        Self::derived(bytes)
    }
}
