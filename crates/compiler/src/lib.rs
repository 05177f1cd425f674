//! The compiler of [fusenest](https://docs.rs/fusenest): from a graph to a verified plan of kernels.
//!
//! This crate is internal. Its items and its text forms may change in any release.

#![forbid(unsafe_code)]

pub mod c;
mod formula;
mod loops;
mod lower;
mod memory;
mod partition;
mod schedule;
mod vectorize;

use fusenest_graph::{Limits, Module, OpError};
use fusenest_kernel::{Target, VerifiedPlan, VerifyError};
pub use lower::{
    Fallback, FallbackOperand, Initializer, Interface, Materialized, MeteredLoop, Notes, Unfused, Unlowered,
};
pub use partition::{Partition, partition};
pub use schedule::StepInfo;
use tracing::debug_span;

/// What a module is compiled for.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The machine's costs.
    pub target: Target,
    /// The most threads that a step may use.
    pub threads: usize,
    /// Bounds on memory and work.
    pub limits: Limits,
}

/// A compiled module.
#[derive(Debug)]
pub struct Compilation {
    /// What to run.
    pub plan: VerifiedPlan,
    /// What each of its steps does.
    pub steps: Vec<StepInfo>,
    /// The buffers that its user reads and writes.
    pub interface: Interface,
    /// What became of the operators.
    pub notes: Notes,
}

/// Why a specialized module could not be compiled.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CompileError {
    /// A limit would be passed, or memory ran out.
    #[error(transparent)]
    Resources(#[from] OpError),
    /// The compiler's own checks refused what it made.
    #[error("the compiler made a mistake, which its verifier caught: {0}")]
    Internal(String),
}

impl From<VerifyError> for CompileError {
    fn from(error: VerifyError) -> Self {
        Self::Internal(error.to_string())
    }
}

/// Compiles a specialized module in which no shape depends on data.
pub fn compile(module: &Module, settings: &Settings) -> Result<Compilation, CompileError> {
    let Settings { target, threads, ref limits } = *settings;
    let (mut program, interface, notes) =
        debug_span!("lower").in_scope(|| lower::lower(module, target, limits))?;
    debug_span!("expand_rescales").in_scope(|| formula::expand_rescales(&mut program, target));
    debug_span!("verify_loops").in_scope(|| program.verify()).map_err(CompileError::Internal)?;
    let mut schedule =
        debug_span!("schedule").in_scope(|| schedule::schedule(program, target, threads.max(1)))?;
    let steps = std::mem::take(&mut schedule.infos);
    let plan = debug_span!("lay_out").in_scope(|| schedule.lay_out(limits))?;
    let plan = debug_span!("verify_plan").in_scope(|| VerifiedPlan::new(plan))?;
    Ok(Compilation { plan, steps, interface, notes })
}

/// The text of the loops that [`compile`] starts from.
pub fn loops(module: &Module, settings: &Settings) -> Result<String, CompileError> {
    Ok(lower::lower(module, settings.target, &settings.limits)?.0.to_string())
}
