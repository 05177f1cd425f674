//! Compiles a module to machine code.

mod rollback;
mod run;

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;

use fusenest_codegen::{Emitter, Machine};
use fusenest_compiler::{Compilation, CompileError, Notes, Settings, StepInfo, WeightStore};
use fusenest_graph::{Module, Origin, VariableId};
use fusenest_kernel::{Call, Processor, Step as PlanStep};
use fusenest_runtime::{Executable, host_processor, with_default_float_mode};

pub(crate) use self::run::Spent;
use crate::cache::Caches;
use crate::{Backend, Error, Isa, Options, Reason, Report, Stage, Step, stack};

/// A module's machine code, weights and plan.
pub(crate) struct Compiled {
    executable: Arc<Executable>,
    processor: Processor,
    module: Arc<Module>,
    settings: Settings,
    steps: Vec<StepInfo>,
    notes: Notes,
    /// The state that a run may change and then fail.
    at_risk: Vec<VariableId>,
    /// The work of all steps, each taken once.
    work: u64,
    code_bytes: usize,
    report: Report,
}

impl Compiled {
    /// Compiles a specialized module whose shapes are all static. [`Error::Unsupported`] declines it.
    pub fn compile(module: &Arc<Module>, options: &Options, caches: &Caches) -> Result<Self, Error> {
        let processor = host_processor(options.isa.level(), options.hidden).map_err(Error::not_loaded)?;
        let target = options.emulated.unwrap_or(processor.target());
        let settings = Settings { target, threads: options.threads, limits: options.limits.clone() };
        let Compilation { plan, steps, interface, notes } =
            fusenest_compiler::compile(module, &settings, &caches.weights).map_err(|error| match &error {
                CompileError::Resources(cause) => Error::in_model(cause, &error),
                CompileError::Internal(_) => unsupported(error),
            })?;
        if let Some(first) = notes.fallbacks.first().filter(|_| options.backend == Backend::Jit) {
            return Err(unsupported(format!(
                "{} cannot be compiled, because {}",
                first.origin, first.reason
            )));
        }
        let at_risk = rollback::at_risk(&plan, &steps, &interface, &notes);
        let machine = Machine::new(processor);
        let codes = caches.emit(&machine, &plan.kernels, options.threads).map_err(unsupported)?;
        let emitters = Vec::from_iter(codes.iter().map(|code| code.emitter));
        let (written, image) = (plan.written().to_vec(), machine.link(plan, &codes));
        if interface.inputs.iter().any(|input| written[input.0]) {
            return Err(unsupported(CompileError::Internal("a step writes an input".to_owned())));
        }
        let code_bytes = image.code.len();
        #[allow(unsafe_code, reason = "here the runtime takes the emitters' word")]
        // SAFETY: each code is what this machine emitted for that kernel of the verified plan, and the verifier has
        // told what that writes.
        let executable = unsafe { Executable::new(image, |buffer| !written[buffer.0], options.threads) };
        let executable = Arc::new(executable.map_err(Error::not_loaded)?);
        let work = steps.iter().map(|step| step.products + step.bytes).fold(0, u64::saturating_add);
        let (module, report) = (Arc::clone(module), Report::default());
        let compiled =
            Self { executable, processor, module, settings, steps, notes, at_risk, work, code_bytes, report };
        Ok(Self { report: compiled.describe(&emitters), ..compiled })
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The bytes that it and one instance take.
    pub fn memory_bytes(&self) -> usize {
        self.report.packed_weight_bytes + self.report.arena_bytes + self.executable.plan().interface_bytes
    }

    /// About how many bytes it takes itself, without the weights that it shares with other programs.
    pub fn own_bytes(&self) -> usize {
        const PAGE: usize = 4096;
        let plan = self.executable.plan();
        let mut arguments = 0;
        plan.steps.iter().for_each(|step| step.for_each_buffer(|_| arguments += 1));
        // A call has a few arguments, so this covers the calls too, and an instance's copy of them.
        self.code_bytes.next_multiple_of(PAGE)
            + plan.constants.bytes().len()
            + size_of_val(&plan.buffers[..])
            + 2 * size_of::<Call>() * arguments
            + 2 * (size_of::<StepInfo>() + size_of::<Step>()) * self.steps.len()
    }

    /// The text of any stage but [`Stage::Graph`]. A program keeps none of them, so this compiles again.
    pub fn listing(&self, stage: Stage) -> String {
        let list =
            || with_default_float_mode(|| self.try_listing(stage).unwrap_or_else(|error| error.to_string()));
        stack::with_room_for(&self.module, &self.settings.limits, list)
    }

    fn try_listing(&self, stage: Stage) -> Result<String, Box<dyn std::error::Error>> {
        let Self { module, settings, processor, .. } = self;
        let plan =
            || fusenest_compiler::compile(module, settings, &WeightStore::default()).map(|all| all.plan);
        let text = match stage {
            Stage::Loops => return Ok(fusenest_compiler::loops(module, settings)?),
            Stage::Schedule => return Ok(fusenest_compiler::schedule(module, settings)?),
            Stage::Kernels => return Ok(plan()?.to_string()),
            Stage::Clif => Machine::clif,
            _ => Machine::assembly,
        };
        let machine = Machine::new(*processor);
        let text = |kernel| text(&machine, kernel).unwrap_or_else(|error| error.to_string());
        let plan = plan()?;
        Ok(plan
            .kernels
            .iter()
            .enumerate()
            .map(|(index, kernel)| format!("k{index}:\n{}\n", text(kernel)))
            .collect())
    }

    /// `emitters` tells who made each kernel.
    fn describe(&self, emitters: &[Emitter]) -> Report {
        let plan = self.executable.plan();
        let step = |(info, step): (&StepInfo, &PlanStep)| {
            let (emitter, declined) = match step {
                PlanStep::Host { .. } => ("interpreter", None),
                PlanStep::Kernels { tasks, .. } => {
                    let emitters = tasks.iter().flatten().map(|call| emitters[call.kernel]);
                    // One declined kernel is what there is to tell about a step.
                    let emitter = emitters.max_by_key(|emitter| emitter.declined().is_some());
                    let emitter = emitter.unwrap_or(Emitter::Cranelift(None));
                    (emitter.name(), emitter.declined().map(|reason| reason.to_string()))
                }
            };
            Step {
                operators: info.sources.clone(),
                emitter,
                declined,
                instructions: info.instructions.clone(),
                macs: info.products,
                bytes: info.bytes,
            }
        };
        Report {
            arena_bytes: plan.arena_bytes + plan.scratch_bytes * self.executable.threads(),
            packed_weight_bytes: plan.constant_bytes(),
            isa: Isa::of(self.processor.level()),
            kernels: plan.kernels.len(),
            steps: self.steps.iter().zip(&plan.steps).map(step).collect(),
            interpreted: reasons(
                self.notes.fallbacks.iter().map(|fallback| (fallback.origin, fallback.reason)),
            ),
            unfused: reasons(self.notes.unfused.iter().map(|stored| (stored.origin, stored.reason))),
            fallback: None,
        }
    }
}

/// The first reason for each operator.
fn reasons(all: impl Iterator<Item = (Origin, impl Display)>) -> Vec<Reason> {
    let mut seen = HashSet::new();
    all.filter(|&(operator, _)| seen.insert(operator))
        .map(|(operator, text)| Reason { operator, text: text.to_string() })
        .collect()
}

fn unsupported(cause: impl Display) -> Error {
    Error::Unsupported(cause.to_string())
}
