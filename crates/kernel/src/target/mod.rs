//! Targets: all that the compiler knows of a machine, as data.
//!
//! A target only chooses between kernels that compute the same. No pass asks which machine it is: a
//! new one is its [`Features`], a row in [`Target::new`], and its [`ProductInstruction`]s.

mod level;
mod processor;
mod product;

pub use level::{Features, Level};
pub use processor::{Core, Processor};
pub use product::{Broadcast, ProductForm, ProductInstruction};

/// The bytes in a block: the unit that every machine can shuffle within.
pub const BLOCK: usize = 16;

/// The bytes in the widest vector.
pub const MAX_WIDTH: usize = 4 * BLOCK;

/// A machine's vectors, instructions, caches and costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Target {
    /// What it is short of.
    pub goal: Goal,
    /// Whether its code runs without the interpreter, so that a slow lowering is better than none.
    pub stands_alone: bool,
    /// The bytes in a vector: one, two or four blocks.
    pub width: usize,
    /// The vector registers.
    pub registers: usize,
    /// The instructions that add products to sums.
    pub products: &'static [ProductInstruction],
    /// Whether [`MulAdd`](crate::Op::MulAdd) is one instruction. If not, no kernel has one.
    pub fused_multiply_add: bool,
    /// Whether [`MulEven`](crate::Binary::MulEven) and shifts by a vector are one instruction each.
    pub wide_multiply: bool,
    /// Whether [`MulRoundHigh`](crate::Binary::MulRoundHigh) and [`ShiftRound`](crate::Binary::ShiftRound) are
    /// one instruction each. If not, no kernel has the second.
    pub rounding_shifts: bool,
    /// What one [`Shuffle`](crate::Op::Shuffle) instruction can do.
    pub permutes: Permutes,
    /// Whether a store of any number of leading bytes is one instruction.
    pub masked_stores: bool,
    /// Whether [`Translate`](crate::Op::Translate) is a few instructions.
    pub byte_tables: bool,
    /// Whether it converts [`Lane::F16`](crate::Lane::F16).
    pub half_floats: bool,
    /// Whether its emitter heeds a [`Prefetch`](crate::Stmt::Prefetch). If not, no kernel has one.
    pub prefetches: bool,
    /// The caches of one core.
    pub caches: Caches,
    /// What work costs.
    pub costs: Costs,
}

/// What the compiler saves where it cannot save both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    /// Time, on a processor with vectors and caches.
    Speed,
    /// RAM and flash, on a processor that may have no floats.
    Memory,
}

/// How far one instruction can move the bytes of two vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permutes {
    /// Within each block, or by whole blocks.
    WithinBlocks,
    /// From anywhere to anywhere.
    Anywhere {
        /// The fewest bytes that move together.
        unit: usize,
    },
}

/// The bytes in the data caches that a core has to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they need no words")]
pub struct Caches {
    pub first: usize,
    pub second: usize,
}

impl Caches {
    /// What is assumed where the system does not tell. Few cores have less.
    pub const TYPICAL: Self = Self { first: 32 << 10, second: 512 << 10 };
}

/// The cycles that each thing adds to a long run of such things, so the inverse of its throughput.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs {
    /// A simple operation on a vector.
    pub operation: f64,
    /// A vector from the first cache.
    pub load: f64,
    /// Any instruction, for its place in the processor's front end.
    pub issue: f64,
    /// A byte from the second cache.
    pub cached_byte: f64,
    /// A byte from the shared cache, from another core or from memory.
    pub distant_byte: f64,
    /// Entering and leaving a kernel, with a mispredicted branch or two.
    pub call: f64,
    /// Waking the other threads for a step, and waiting for the last of them.
    pub barrier: f64,
}

impl Costs {
    /// A large core with four vector units and two load ports, as measured on a Zen 3.
    const FOUR_UNITS: Self = Self {
        operation: 0.25,
        load: 0.5,
        issue: 0.08,
        cached_byte: 1.0 / 32.0,
        distant_byte: 0.25,
        call: 40.0,
        barrier: 1000.0,
    };

    /// Only two units take 512-bit work on Intel's cores, and most Arm cores have two in all.
    const TWO_UNITS: Self = Self { operation: 0.5, ..Self::FOUR_UNITS };
}

impl Target {
    /// What every machine with 128-bit vectors has.
    pub const BASELINE: Self = Self {
        goal: Goal::Speed,
        stands_alone: false,
        width: BLOCK,
        registers: 16,
        products: product::SSE,
        fused_multiply_add: false,
        wide_multiply: false,
        rounding_shifts: false,
        permutes: Permutes::WithinBlocks,
        masked_stores: false,
        byte_tables: false,
        half_floats: false,
        prefetches: false,
        caches: Caches::TYPICAL,
        costs: Costs::FOUR_UNITS,
    };

    /// Any core that runs C. The source has a path for each of Cortex-M's product instructions.
    pub const MICROCONTROLLER: Self =
        Self { goal: Goal::Memory, stands_alone: true, products: product::CORTEX_M, ..Self::BASELINE };

    /// WebAssembly with plain SIMD. An engine keeps two of x86's registers for itself.
    pub const WASM: Self = Self { registers: 14, products: product::WASM, ..Self::BASELINE };

    /// With relaxed SIMD, where that fuses and takes bytes without a sign.
    pub const RELAXED_WASM: Self =
        Self { products: product::RELAXED_WASM, fused_multiply_add: true, ..Self::WASM };

    /// The same, where it takes bytes with a sign.
    pub const SIGNED_WASM: Self = Self { products: product::SIGNED_WASM, ..Self::RELAXED_WASM };

    /// The target that uses these features and no others, with typical caches.
    pub fn new(features: Features) -> Self {
        let has = |feature| features.contains(feature);
        let fused = Self { fused_multiply_add: true, ..Self::BASELINE };
        if has(Features::AVX512) {
            let has_vbmi = has(Features::AVX512_VBMI);
            Self {
                width: 4 * BLOCK,
                registers: 32,
                products: match (has(Features::AVX512_VNNI), has(Features::AMX)) {
                    (true, true) => product::AMX,
                    (true, false) => product::AVX512_VNNI,
                    (false, _) => product::AVX512,
                },
                wide_multiply: true,
                permutes: Permutes::Anywhere { unit: if has_vbmi { 1 } else { 2 } },
                masked_stores: true,
                byte_tables: has_vbmi,
                half_floats: true,
                prefetches: true,
                costs: Costs::TWO_UNITS,
                ..fused
            }
        } else if has(Features::AVX2) {
            let products = if has(Features::AVX_VNNI) { product::AVX_VNNI } else { product::AVX2 };
            Self {
                width: 2 * BLOCK,
                products,
                wide_multiply: true,
                half_floats: true,
                prefetches: true,
                ..fused
            }
        } else if has(Features::NEON) {
            Self {
                registers: 32,
                products: match (has(Features::DOT), has(Features::I8MM)) {
                    (true, true) => product::NEON_I8MM,
                    (true, false) => product::NEON_DOT,
                    (false, _) => product::NEON,
                },
                rounding_shifts: true,
                byte_tables: true,
                half_floats: true,
                costs: Costs::TWO_UNITS,
                ..fused
            }
        } else if has(Features::FMA) {
            Self { products: product::SSE_FMA, ..fused }
        } else {
            Self::BASELINE
        }
    }
}
