//! Whether nests join a group, and how high its bands are.

use super::CostModel;

/// A map on its own waits for memory, and takes about this many times what its operations do.
const LONE_MAP: f64 = 3.0;

/// A group whose scratch outgrows the caches must still be this many times smaller than its buffers.
const MUCH_SMALLER: usize = 16;

/// A buffer of this many times the second cache is made in bands even if that takes `FOR_MEMORY` times as long. Else
/// attention's arena could grow with the square of its length.
const HUGE: usize = 8;
const FOR_MEMORY: f64 = 1.5;

/// A band may take scratch for this many times its halo, so that an eighth of its work is repeated.
const HALOS: usize = 8;

/// And for this many times the weights, which each band reads anew.
const WEIGHTS: usize = 2;

/// A band of long rows still has this many register tiles, if the second cache holds them or the whole is huge.
const TILES: usize = 2;

/// A loop is not cut into bands if one iteration takes this share of the scratch that all of them do.
pub(crate) const HARDLY_SMALLER: f64 = 0.9;

/// Bands are worth making of a temporary, or along an inner loop too, if they take at most this share of the whole.
pub(crate) const WORTH_HALVING: f64 = 0.7;

/// Nests that write one buffer, as a step of their own.
#[derive(Clone, Copy)]
pub(crate) struct Apart {
    pub cycles: f64,
    pub is_map: bool,
    /// Of that buffer, and of an operand that its readers read too.
    pub bytes: usize,
    pub operand_bytes: usize,
    /// Whether threads would have to meet after them.
    pub is_chunked: bool,
}

/// The bytes that bands along one loop keep in the cache: about `halo + slope · height`.
#[derive(Clone, Copy)]
pub(crate) struct Scratch {
    /// With all iterations, and with one.
    pub whole: usize,
    pub single: usize,
    pub slope: usize,
    pub halo: usize,
    /// What each band reads anew.
    pub weights: usize,
}

impl CostModel<'_> {
    /// The most scratch for a group of this many `staged` buffers, which have `whole` bytes in all.
    pub fn most_scratch(self, staged: usize, whole: usize) -> usize {
        let much_smaller = match whole / MUCH_SMALLER {
            _ if staged == 1 => whole / 2,
            share if self.is_huge(whole) => share,
            share => share.min(self.0.caches.second),
        };
        self.large_scratch().max(much_smaller)
    }

    fn is_huge(self, bytes: usize) -> bool {
        bytes > HUGE * self.0.caches.second
    }

    fn band_budget(self, scratch: Scratch) -> usize {
        (HALOS * scratch.halo)
            .max(WEIGHTS * scratch.weights)
            .clamp(self.small_scratch(), self.large_scratch())
    }

    /// The most iterations in a band, along a loop whose register tile has `granule` of them.
    pub fn band_height(self, scratch: Scratch, granule: usize) -> usize {
        let most = self.band_budget(scratch).saturating_sub(scratch.single) / scratch.slope + 1;
        // Rows so long that hardly any fit, as attention's scores are, must still fill register tiles.
        let for_tiles = match TILES * granule {
            _ if granule == 1 || !self.is_distant(scratch.whole) => 1,
            rows if self.is_huge(scratch.whole) => rows,
            rows => rows.min(self.0.caches.second / scratch.slope),
        };
        most.max(for_tiles)
    }

    /// Whether even one iteration takes too much.
    pub fn outgrows_a_band(self, scratch: Scratch) -> bool {
        scratch.single > self.band_budget(scratch).max(2 * self.small_scratch())
    }

    pub fn call(self) -> f64 {
        self.0.costs.call
    }

    /// What some nests take if they do not join the group that reads their buffer.
    pub fn apart(self, nests: Apart) -> f64 {
        nests.cycles * if nests.is_map { LONE_MAP } else { 1.0 }
            + self.round_trip(nests.bytes)
            + self.round_trip(nests.operand_bytes)
            + if nests.is_chunked { self.barrier() } else { 0.0 }
    }

    /// The most that a group may take with a buffer of these `bytes` in bands, if it takes `cycles` with that whole.
    pub fn most_cycles(self, cycles: f64, bytes: usize) -> f64 {
        if self.is_huge(bytes) { FOR_MEMORY * cycles } else { cycles }
    }
}
