//! The packed weights of one model.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use fusenest_graph::{ConstantId, OpError};
use fusenest_kernel::ConstantPool;
use rustc_hash::FxHashMap;

use crate::legalize::PanelLayout;

/// All that decides what some packed weights are.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub constant: ConstantId,
    /// `None` is a plain copy.
    pub layout: Option<PanelLayout>,
}

/// Weights that have been packed, for every later compilation of the same model to use.
#[derive(Default)]
pub struct WeightStore(Mutex<FxHashMap<Key, Bytes>>);

impl WeightStore {
    fn entries(&self) -> MutexGuard<'_, FxHashMap<Key, Bytes>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bytes that it holds.
    pub fn bytes(&self) -> usize {
        self.entries().values().map(Bytes::len).sum()
    }

    /// The lock is not held while packing. Of two threads that pack the same, both keep the first result.
    pub(super) fn get_or_make(
        &self,
        key: Key,
        make: impl FnOnce() -> Result<ConstantPool, OpError>,
    ) -> Result<Bytes, OpError> {
        if let Some(known) = self.entries().get(&key) {
            return Ok(known.clone());
        }
        let made = Bytes::from_owner(make()?);
        Ok(self.entries().entry(key).or_insert(made).clone())
    }
}

impl fmt::Debug for WeightStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WeightStore({} bytes)", self.bytes())
    }
}
