//! The cost model: every estimate that chooses between equivalent schedules, in cycles of one core.
//!
//! The machine's own figures come from the [`Target`]. The constants in this folder say how they combine, and what share
//! of a cache each kind of data may count on. Nothing here can change a result.

mod bands;
mod caches;
mod chunks;
mod maps;
mod products;

pub(crate) use bands::{Apart, HARDLY_SMALLER, Scratch, WORTH_HALVING};
pub(crate) use caches::SHARED_BYTES;
pub(crate) use chunks::Chunking;
use fusenest_kernel::Target;
pub(crate) use maps::Reordering;
pub(crate) use products::{ProductShape, TileWork};

/// Estimates for one target.
#[derive(Clone, Copy)]
pub(crate) struct CostModel<'a>(pub &'a Target);
