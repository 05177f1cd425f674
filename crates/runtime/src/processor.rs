//! What this processor has: its extensions and its caches.

use std::sync::OnceLock;

use fusenest_kernel::{Caches, Core, Features, Level, Processor};

use crate::LoadError;
use crate::system::{CoreReport, Current, System};

/// This processor at `level`, or else at the best level that it has, as if it lacked what is `hidden`.
pub fn host_processor(level: Option<Level>, hidden: Features) -> Result<Processor, LoadError> {
    static CORE: OnceLock<Core> = OnceLock::new();
    if features_among(Features::SSE41 | Features::NEON).is_empty() {
        return Err(LoadError::UnknownProcessor);
    }
    let features = features_among(level.map_or(Features::all(), Level::allowed) - hidden);
    let level = level.unwrap_or(Level::best(features));
    if !features.contains(level.required()) {
        return Err(LoadError::MissingLevel(level));
    }
    Ok(Processor::new(level, features, *CORE.get_or_init(large_core)))
}

/// Whether this processor runs the code of `level`.
pub fn has_level(level: Level) -> bool {
    features_among(level.required()) == level.required()
}

/// Those of `wanted` that this process may use.
pub(crate) fn features_among(wanted: Features) -> Features {
    let present = detect(wanted).into_iter().filter(|&(_, is_present)| is_present);
    wanted & present.map(|(feature, _)| feature).collect()
}

/// With the sizes of caches that the system or else the processor gives, where they are plausible.
fn large_core() -> Core {
    let CoreReport { caches: [first, second], has_four_neon_units } = Current::large_core();
    let own = data_cache_bytes();
    let size = |bytes: Option<usize>| bytes.filter(|bytes| (8 << 10..=64 << 20).contains(bytes));
    let caches = Caches {
        first: size(first.or(own[0])).unwrap_or(Caches::TYPICAL.first),
        second: size(second.or(own[1])).unwrap_or(Caches::TYPICAL.second),
    };
    Core { caches, has_four_neon_units }
}

#[cfg(target_arch = "x86_64")]
use x86::{data_cache_bytes, detect};

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::is_x86_feature_detected as has;
    use std::arch::x86_64::{__cpuid_count, CpuidResult};
    use std::sync::OnceLock;

    use fusenest_kernel::Features;

    use crate::system::{Current, System};

    pub fn detect(wanted: Features) -> [(Features, bool); 8] {
        static AMX: OnceLock<bool> = OnceLock::new();
        let has_avx512 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        [
            (Features::SSE41, has!("sse4.1")),
            (Features::FMA, has!("avx") && has!("fma")),
            (Features::AVX2, has!("avx2") && has!("f16c")),
            (Features::AVX_VNNI, has!("avxvnni")),
            (Features::AVX512, has_avx512),
            (Features::AVX512_VNNI, has!("avx512vnni")),
            (Features::AVX512_VBMI, has!("avx512vbmi")),
            // Asking makes the process's signal frames larger, so only code that may use tiles does.
            (
                Features::AMX,
                wanted.contains(Features::AMX)
                    && *AMX.get_or_init(|| has_tiles() && Current::request_matrices()),
            ),
        ]
    }

    /// The answers of `cpuid` for a leaf, if the processor has that. In a virtual machine each takes microseconds.
    fn cpuid(leaf: u32) -> impl Iterator<Item = CpuidResult> {
        const EXTENDED: u32 = 1 << 31;
        const MOST_SUBLEAVES: u32 = 8;
        let count = if leaf <= __cpuid_count(leaf & EXTENDED, 0).eax { MOST_SUBLEAVES } else { 0 };
        (0..count).map(move |subleaf| __cpuid_count(leaf, subleaf))
    }

    fn has_tiles() -> bool {
        const TILE_AND_INT8: u32 = 0b11 << 24;
        cpuid(7).next().is_some_and(|answer| answer.edx & TILE_AND_INT8 == TILE_AND_INT8)
    }

    /// Of the first level and of the second.
    pub fn data_cache_bytes() -> [Option<usize>; 2] {
        /// Intel and AMD list their caches in one format, under different leaves.
        const LEAVES: [u32; 2] = [4, 0x8000_001d];
        const NONE: u32 = 0;
        const INSTRUCTIONS: u32 = 2;
        let kind = |cache: &CpuidResult| cache.eax & 0x1f;
        let mut caches =
            LEAVES.into_iter().flat_map(|leaf| cpuid(leaf).take_while(|cache| kind(cache) != NONE));
        [1, 2].map(|level| {
            let cache = caches.find(|cache| kind(cache) != INSTRUCTIONS && cache.eax >> 5 & 7 == level)?;
            let [ways, partitions, line, sets] =
                [cache.ebx >> 22, cache.ebx >> 12 & 0x3ff, cache.ebx & 0xfff, cache.ecx];
            [ways, partitions, line, sets]
                .into_iter()
                .try_fold(1usize, |bytes, less_one| bytes.checked_mul(less_one as usize + 1))
        })
    }
}

#[cfg(target_arch = "aarch64")]
fn detect(_: Features) -> [(Features, bool); 3] {
    use std::arch::is_aarch64_feature_detected as has;
    [(Features::NEON, has!("neon")), (Features::DOT, has!("dotprod")), (Features::I8MM, has!("i8mm"))]
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn detect(_: Features) -> [(Features, bool); 0] {
    []
}

/// Only the system can ask an Arm core.
#[cfg(not(target_arch = "x86_64"))]
fn data_cache_bytes() -> [Option<usize>; 2] {
    [None; 2]
}
