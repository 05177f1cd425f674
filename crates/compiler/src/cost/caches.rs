//! What share of a cache each kind of data may count on, and what fetching it takes.

use super::CostModel;
use crate::loops::gcd;

/// Up to so many rows read their weights so steadily that the processor fetches them ahead by itself.
const STEADY_ROWS: usize = 8;

/// With more, the wait for cold weights is too small a share to be worth an instruction in each step.
const PREFETCHING_ROWS: usize = 256;

/// Weights are fetched beside the multiplications, which hide about half of the time.
pub(super) const EXPOSED_FETCH: f64 = 0.5;

/// The bytes of a cache line.
pub(super) const LINE: usize = 64;

/// Addresses that lie a multiple of this apart fall into one set of the first cache.
const CACHE_WAY: usize = 4096;

/// A constant of this many bytes is shared between programs, rather than copied into the pool of each.
pub(crate) const SHARED_BYTES: usize = 16 << 10;

impl CostModel<'_> {
    /// Scratch that stays in the first cache beside a panel of weights.
    pub fn small_scratch(self) -> usize {
        self.0.caches.first / 2
    }

    /// Scratch that a band may take to repeat less work, or to read its weights less often.
    pub fn large_scratch(self) -> usize {
        (self.0.caches.second / 8).max(2 * self.0.caches.first)
    }

    /// Whether this much scratch is better left in one band.
    pub fn needs_no_bands(self, scratch: usize) -> bool {
        scratch <= self.small_scratch() * 3 / 2
    }

    /// How many rows that lie `stride` bytes apart can each keep a line in the first cache, beside other data.
    pub fn resident_rows(self, stride: usize) -> usize {
        let sets = CACHE_WAY / gcd(stride, CACHE_WAY).max(LINE);
        sets * (self.0.caches.first / CACHE_WAY).max(1)
    }

    /// A buffer that is still in the second cache when it is read, beside what its writer read.
    pub fn cached_buffer(self) -> usize {
        self.0.caches.second / 4
    }

    /// Whether a buffer has left the second cache by the time that it is read again.
    pub fn is_distant(self, bytes: usize) -> bool {
        bytes > self.0.caches.second
    }

    /// An image that its producer may as well store widened. A larger one is widened band by band.
    pub fn small_image(self) -> usize {
        self.0.caches.first * 3 / 2
    }

    /// Weights that stay in the first cache while the data streams past them.
    pub fn resident_weights(self) -> usize {
        self.0.caches.first * 3 / 8
    }

    /// An operand that stays in the second cache while the other streams past it.
    pub fn resident_operand(self) -> usize {
        self.0.caches.second * 3 / 8
    }

    /// Whether these `rows` had better prefetch the cold weights that they share, and perhaps `unpack`.
    pub fn prefetches_for(self, rows: usize, weight_bytes: usize, unpack: bool) -> bool {
        (unpack || rows > STEADY_ROWS) && rows <= PREFETCHING_ROWS && weight_bytes > self.small_scratch()
    }

    /// Each byte of an operand that is read again and again, if it has `bytes` in all.
    pub fn refetch(self, bytes: usize) -> f64 {
        let costs = self.0.costs;
        EXPOSED_FETCH * if self.is_distant(bytes) { costs.distant_byte / 2.0 } else { costs.cached_byte }
    }

    /// Storing a buffer whole and reading it back, instead of keeping bands of it in the first cache.
    pub fn round_trip(self, bytes: usize) -> f64 {
        let costs = self.0.costs;
        bytes as f64 * if bytes > self.cached_buffer() { costs.distant_byte } else { 2.0 * costs.cached_byte }
    }
}
