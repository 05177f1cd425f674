//! An image as an object file, which runs with no library but C's `memcpy` and `memset`.
//!
//! | In the object | What | From |
//! |---|---|---|
//! | Code | The kernels, as the runtime would map them | The image |
//! | Read-only data | The constants, and then the calls of each step | `tables` |
//! | Code | Three loops over those calls, the same for any model | `steps` |
//! | Code | The functions of the header, with the plan's control | `interface` |
//! | Code | What Cranelift cannot say: the float mode, and the test of the processor | Each emitter's `stubs` |
//!
//! Nothing in it is writable. All that changes lies in the caller's arena:
//!
//! ```text
//! interface ─ arena ─ each thread's scratch ─ slack ─ the verdict on the processor ─ each thread's counter
//! ```

#[cfg(feature = "archives")]
mod archive;
mod function;
mod interface;
mod steps;
mod tables;
mod triple;

use std::collections::BTreeSet;

#[cfg(feature = "archives")]
pub use archive::archive;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::isa::CallConv;
use cranelift_module::{
    DataDescription, DataId, FuncId, Linkage, Module, ModuleError, default_libcall_names,
};
use cranelift_object::{ObjectBuilder, ObjectModule};
use fusenest_kernel::{ALIGNMENT, BufferId, CODE_ALIGNMENT, Features, Image, Layout, Level};
use target_lexicon::BinaryFormat;
pub use triple::{Triple, UnknownTriple};

use self::function::signature;
use self::tables::Tables;
use crate::{CodegenError, Machine, aarch64, cranelift, x86};

/// The most bytes of constants. Code reaches them by distances of 32 bits, and the program needs some of those too.
const MAX_CONSTANT_BYTES: usize = 7 << 28;

/// What a run returns once its loops have gone on for too long. The lower codes are the kernels' faults.
const TOO_MANY_ITERATIONS: i64 = 4;

/// What a run returns on a processor that lacks a feature.
const UNSUPPORTED_PROCESSOR: i64 = 5;

/// An image, and what an object needs to know to run it alone.
pub struct Program<'a> {
    /// An identifier, which starts each symbol.
    pub name: &'a str,
    /// No step of it is the host's.
    pub image: &'a Image,
    /// The most threads that share a step.
    pub threads: usize,
    /// The inputs.
    pub inputs: &'a [BufferId],
    /// The outputs.
    pub outputs: &'a [BufferId],
    /// What a reset writes into each buffer of the state.
    pub state: &'a [(BufferId, Vec<u8>)],
    /// The conditions of the loops whose iterations are counted.
    pub metered_loops: &'a BTreeSet<BufferId>,
    /// The most iterations of those loops in one run.
    pub max_iterations: u64,
}

/// An object file.
pub struct Object {
    /// ELF, Mach-O or COFF.
    pub bytes: Vec<u8>,
    /// The memory that its caller provides.
    pub arena_bytes: usize,
    /// Its read-only data.
    pub weight_bytes: usize,
    /// The most threads that any of its steps can use.
    pub threads: usize,
}

impl Machine {
    /// What an object for `triple` is made for: at `level`, or else at the least that the target's users have.
    pub fn for_triple(triple: &Triple, level: Option<Level>) -> Result<Self, CodegenError> {
        Ok(Self::with_system_of(triple.parsed().clone(), triple.processor(level)?))
    }
}

/// Prints a program whose image was made for `triple`.
pub fn emit(program: &Program, triple: &Triple) -> Result<Object, CodegenError> {
    let _span = tracing::debug_span!("object").entered();
    let mut unit = Unit::new(program, triple)?;
    let steps = steps::define(&mut unit)?;
    interface::define(&mut unit, steps)?;

    let Unit { mut module, tables, data, arena, threads, .. } = unit;
    let mut description = DataDescription::new();
    let contents = tables.finish();
    let weight_bytes = contents.len();
    description.define(contents.into());
    description.set_align(ALIGNMENT as u64);
    module.define_data(data, &description)?;
    let bytes = module.finish().emit().map_err(|error| CodegenError::Object(error.to_string()))?;
    Ok(Object { bytes, arena_bytes: arena.bytes, weight_bytes, threads })
}

impl From<ModuleError> for CodegenError {
    fn from(error: ModuleError) -> Self {
        Self::Object(error.to_string())
    }
}

/// The offsets in the caller's arena of what is no buffer of the plan.
#[derive(Clone, Copy)]
struct Arena {
    /// From one thread's scratch to the next one's.
    scratch_stride: usize,
    /// A word that tells whether the processor has passed its test.
    verdict: usize,
    /// For each thread, the next task of its share, in a cache line of its own.
    counters: usize,
    bytes: usize,
}

impl Arena {
    /// Apple's lines have 128 bytes, and Intel's are fetched in pairs.
    const COUNTER_STRIDE: usize = 128;
}

/// The functions that an emitter's `stubs` define, in the kernels' calling convention.
#[derive(Clone, Copy)]
struct Stubs {
    /// `mode ()`: gives the thread the default float mode, and returns the one before.
    enter_float_mode: FuncId,
    /// `void (mode)`
    leave_float_mode: FuncId,
    /// `bool ()`. Arm has none, since only its systems can tell.
    is_supported: Option<FuncId>,
}

/// The object under construction.
struct Unit<'a> {
    program: &'a Program<'a>,
    module: ObjectModule,
    /// That of the platform's C. Local functions have the kernels'.
    convention: CallConv,
    /// Whether an address is spelled whole, for the loader to fill in. `cranelift-object` has no other way for
    /// Windows on Arm.
    has_absolute_addresses: bool,
    /// The most that a step can use.
    threads: usize,
    tables: Tables<'a>,
    arena: Arena,
    data: DataId,
    kernels: FuncId,
    stubs: Stubs,
}

impl<'a> Unit<'a> {
    fn new(program: &'a Program<'a>, triple: &Triple) -> Result<Self, CodegenError> {
        let &Program { name, image, .. } = program;
        let threads = program.threads.min(image.plan.parallelism());
        let is_windows = triple.parsed().binary_format == BinaryFormat::Coff;
        // With no extension, this code runs even where the kernels cannot. Windows has no table of addresses.
        let flags =
            [("is_pic", if is_windows { "false" } else { "true" }), ("preserve_frame_pointers", "true")];
        let isa = cranelift::isa(triple.parsed().clone(), Features::empty(), &flags)?;
        let mut module = ObjectModule::new(ObjectBuilder::new(isa, name, default_libcall_names())?);

        let data = module.declare_data(&format!("{name}_weights"), Linkage::Local, false, false)?;
        let mut define = |suffix: &str, parameters: usize, code: &[u8]| {
            let signature = signature(CallConv::SystemV, &vec![I64; parameters], Some(I64));
            let id = module.declare_function(&format!("{name}_{suffix}"), Linkage::Local, &signature)?;
            module.define_function_bytes(id, CODE_ALIGNMENT as u64, code, &[])?;
            Ok::<_, CodegenError>(id)
        };
        let kernels = define("kernels", 1, &image.code)?;
        let ([enter, leave], test) = if triple.is_arm() {
            (aarch64::stubs::float_mode(), None)
        } else {
            (x86::stubs::float_mode()?, Some(x86::stubs::is_supported(image.features)?))
        };
        let stubs = Stubs {
            enter_float_mode: define("enter_float_mode", 0, &enter)?,
            leave_float_mode: define("leave_float_mode", 1, &leave)?,
            is_supported: test.map(|code| define("is_supported", 0, &code)).transpose()?,
        };

        let layout = Layout::of(&image.plan, threads);
        let (verdict, counters) = (layout.variable_bytes, layout.variable_bytes + ALIGNMENT);
        let arena = Arena {
            scratch_stride: image.plan.scratch_bytes.next_multiple_of(ALIGNMENT),
            verdict,
            counters,
            bytes: counters + if threads > 1 { threads * Arena::COUNTER_STRIDE } else { 0 },
        };
        Ok(Self {
            program,
            module,
            convention: if is_windows && !triple.is_arm() {
                CallConv::WindowsFastcall
            } else {
                CallConv::SystemV
            },
            has_absolute_addresses: is_windows && triple.is_arm(),
            threads,
            tables: Tables::new(&image.plan, layout)?,
            arena,
            data,
            kernels,
            stubs,
        })
    }
}
