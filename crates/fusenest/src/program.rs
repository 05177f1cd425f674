//! A model compiled for one entry point and one set of input shapes.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use fusenest_graph::{DType, Graph, Module, Node, Op, Usage, ValueId, Variable, VariableId};
use fusenest_prepare::{self as prepare, Premises, Settings};

use crate::carry::Carries;
use crate::engine::Engine;
use crate::quantized_ports::drop_conversions;
use crate::{Error, Instance, Model, Options, Report, Signature, Subgraph, TensorInfo, outline};

/// A stage of the compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The operators, with exact shapes and folded constants, after the graph passes.
    Graph,
    /// The fused loop nests.
    Loops,
    /// The vectorized kernels.
    Kernels,
    /// The kernels in Cranelift's IR.
    Clif,
    /// The machine code.
    Asm,
    /// Between the loops and the kernels: chunks, bands, tiles and product instructions.
    Schedule,
    /// Of generated C: the place of each buffer, and the turns of each step.
    Arena,
}

impl Stage {
    /// Every stage, in the compiler's order.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Graph, Self::Loops, Self::Schedule, Self::Kernels, Self::Clif, Self::Asm, Self::Arena]
            .into_iter()
    }
}

/// Its name on the command line.
impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// A compiled model. It is immutable, `Send` and `Sync`, and clones are cheap.
///
/// Its code is freed when the last clone and the last [`Instance`] are dropped, unless it is in the model's
/// [cache](Model::set_cache_budget).
///
/// ```
/// # use fusenest::{Model, Options};
/// let program = Model::load("examples/digits/digits.tflite")?.compile(&Options::default())?;
/// std::thread::scope(|scope| {
///     for _ in 0..2 {
///         scope.spawn(|| {
///             let mut instance = program.instantiate()?;
///             instance.input_mut::<i8>(0)?.fill(0);
///             instance.run()
///         });
///     }
/// });
/// # Ok::<(), fusenest::Error>(())
/// ```
#[derive(Clone)]
pub struct Program {
    pub(crate) contents: Arc<Contents>,
    /// It keeps only the contents of its programs, so there is no cycle.
    pub(crate) model: Model,
}

pub(crate) struct Contents {
    /// What runs. The intermediates follow the signature's outputs among the outputs of graph 0.
    pub module: Arc<Module>,
    /// The same before the graph passes. It is made again for whoever asks, since it would be most of a program's bytes.
    unoptimized: OnceLock<Option<Module>>,
    pub signature: Signature,
    pub options: Options,
    /// What it takes for granted about the state.
    pub premises: Premises,
    pub carries: Carries,
    pub intermediates: Vec<TensorInfo>,
    pub engine: Engine,
}

impl Contents {
    pub fn variables(&self) -> impl Iterator<Item = (VariableId, &Variable)> {
        (0..).map(VariableId).zip(&self.module.variables)
    }

    /// Those that it needs and that are no resources: its variable tensors, and the inputs that it updates.
    pub fn own_variables(&self) -> impl Iterator<Item = (VariableId, &Variable)> {
        self.variables().filter(|(_, variable)| !variable.is_resource && variable.usage != Usage::Unused)
    }

    /// Those that a run reads or writes, with the flags of the initializers that it stands for.
    pub fn used_variables(&self) -> impl Iterator<Item = VariableId> {
        let used = |(id, variable): (VariableId, &Variable)| match variable.usage {
            Usage::Unused => [None, None],
            Usage::Initialized { flag } => [Some(id), Some(flag)],
            _ => [Some(id), None],
        };
        self.variables().flat_map(used).flatten()
    }

    /// About how many bytes it takes, without the constants that it shares with other programs.
    pub fn own_bytes(&self) -> usize {
        /// It, a value or a node has about as much again on the heap, for names, shapes or operands.
        const WITH_HEAP: usize = 2;
        let graphs = self.module.graphs.iter();
        let bytes = |graph: &Graph| size_of_val(graph.values()) + graph.nodes().len() * size_of::<Node>();
        WITH_HEAP * (size_of::<Self>() + graphs.map(bytes).sum::<usize>()) + self.engine.own_bytes()
    }
}

/// A model with exact shapes, for one entry point.
pub(crate) struct Specialized {
    pub module: Module,
    pub signature: Signature,
    pub intermediates: Vec<TensorInfo>,
}

impl Specialized {
    pub fn new(source: &Module, signature: Signature, options: &Options) -> Result<Self, Error> {
        Self::given(source, signature, options, Settings::default())
    }

    /// `settings` has what the options don't tell.
    fn given(
        source: &Module,
        mut signature: Signature,
        options: &Options,
        settings: Settings,
    ) -> Result<Self, Error> {
        let (mut source, mut intermediates) = (Cow::Borrowed(source), Vec::new());
        if !signature.inner_outputs.is_empty() {
            source.to_mut().graphs[signature.graph.0].outputs.extend(&signature.inner_outputs);
        }
        if options.keep_intermediates {
            let graph = &mut source.to_mut().graphs[signature.graph.0];
            let kept = results(graph);
            intermediates.extend(kept.iter().map(|&id| TensorInfo::new(graph, id)));
            graph.outputs.extend(kept);
        }
        let mut module = specialize(&source, &signature, options, settings)?;

        // Names stay those of the source, where folding has replaced one value by another.
        let graph = &module.graphs[0];
        let inputs = signature.inputs.tensors.iter_mut().zip(graph.inputs());
        let outputs = signature.outputs.tensors.iter_mut().chain(&mut intermediates).zip(&graph.outputs);
        for (tensor, &id) in inputs.chain(outputs) {
            tensor.ty.shape.clone_from(&graph[id].ty.shape);
            tensor.shape_depends_on_data = graph[id].shape_depends_on_data;
        }
        if options.quantized_ports {
            module.graphs[0] = drop_conversions(&module.graphs[0], &mut signature);
        }
        Ok(Self { module, signature, intermediates })
    }
}

impl Program {
    pub(crate) fn new(model: &Model, options: &Options, premises: Premises) -> Result<Self, Error> {
        let caches = &model.0.caches;
        let contents = model.lower(options, |signature| {
            let _span = tracing::info_span!("compile", threads = options.threads).entered();
            let (Specialized { module, signature, intermediates }, carries) =
                Self::specialize(model, signature, options, &premises)?;
            let module = Arc::new(prepare::optimize(module, &options.limits));
            let engine = Engine::new(&module, options, caches)?;
            let (options, premises, unoptimized) = (options.clone(), premises.clone(), OnceLock::new());
            Ok(Contents { module, unoptimized, signature, options, premises, carries, intermediates, engine })
        });
        caches.folds.trim();
        Ok(Self { contents: Arc::new(contents?), model: model.clone() })
    }

    fn specialize(
        model: &Model,
        signature: Signature,
        options: &Options,
        premises: &Premises,
    ) -> Result<(Specialized, Carries), Error> {
        let settings = Settings {
            premises: premises.clone(),
            folds: Arc::clone(&model.0.caches.folds),
            ..Settings::default()
        };
        let mut specialized = Specialized::given(&model.0.module, signature, options, settings)?;
        let carries = Carries::new(&mut specialized.module, &specialized.signature, options)?;
        Ok((specialized, carries))
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.contents, &other.contents)
    }

    /// Allocates the inputs, outputs, working memory and state for one stream of runs.
    pub fn instantiate(&self) -> Result<Instance, Error> {
        Instance::new(self.clone())
    }

    /// The entry point, with the shapes that it was compiled for.
    pub fn signature(&self) -> &Signature {
        &self.contents.signature
    }

    /// The inputs.
    pub fn inputs(&self) -> &[TensorInfo] {
        self.contents.signature.inputs()
    }

    /// The outputs.
    pub fn outputs(&self) -> &[TensorInfo] {
        self.contents.signature.outputs()
    }

    /// Each operator's results in order of execution, if [`Options::keep_intermediates`] is set.
    pub fn intermediates(&self) -> &[TensorInfo] {
        &self.contents.intermediates
    }

    /// What was compiled, fused and interpreted, and the memory that it takes.
    pub fn report(&self) -> &Report {
        self.contents.engine.report()
    }

    /// Describes the operators that remain once constants are folded. The entry point comes first.
    pub fn subgraphs(&self) -> Vec<Subgraph> {
        let Contents { module, unoptimized, options, premises, .. } = &*self.contents;
        let again = || {
            self.model.lower(options, |signature| Self::specialize(&self.model, signature, options, premises))
        };
        // It has succeeded once, so only memory can be short. What runs is then the next best.
        let unoptimized = unoptimized.get_or_init(|| again().ok().map(|(specialized, _)| specialized.module));
        outline::subgraphs(unoptimized.as_ref().unwrap_or(module))
    }

    /// One stage as text, for people to read. The form changes between releases.
    ///
    /// A wholly interpreted program has only [`Stage::Graph`], and [`Stage::Arena`] if the model can be C.
    pub fn listing(&self, stage: Stage) -> Option<String> {
        match stage {
            Stage::Graph => Some(self.contents.module.to_string()),
            Stage::Arena => self.model.arena_plan(&self.contents.options).ok().map(|plan| plan.listing),
            _ => self.contents.engine.listing(stage),
        }
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program").field("signature", self.signature()).finish_non_exhaustive()
    }
}

/// The values that stand for results of the file's operators.
fn results(graph: &Graph) -> Vec<ValueId> {
    // Recurrent operators read their state through nodes that the file does not have.
    let nodes = graph
        .nodes()
        .filter(|node| !matches!(node.op, Op::ReadVariable(_)) || node.origin.name == "READ_VARIABLE");
    let mut seen = HashSet::new();
    let is_new = |&id: &ValueId| {
        graph[id].ty.dtype != DType::Opaque && graph[id].file_index.is_some_and(|index| seen.insert(index))
    };
    nodes.flat_map(|node| node.outputs.iter().copied()).filter(is_new).collect()
}

fn specialize(
    source: &Module,
    signature: &Signature,
    options: &Options,
    settings: Settings,
) -> Result<Module, Error> {
    let _span = tracing::info_span!("specialize").entered();
    let mut input_shapes = vec![None; signature.inputs().len()];
    for (input, shape) in &options.input_shapes {
        input_shapes[signature.inputs.find(input)?] = Some(shape.clone());
    }
    let limits = options.limits.clone();
    let settings = Settings {
        entry: signature.graph,
        seed: options.seed,
        input_shapes,
        numerics: options.numerics,
        limits,
        ..settings
    };
    prepare::specialize(source, &settings).map_err(|error| match &error {
        prepare::Error::Unsupported(_) => Error::Unsupported(error.to_string()),
        prepare::Error::Node(fault) => Error::in_model(&fault.error, fault),
        prepare::Error::Limit(_) | prepare::Error::Tensor { .. } => Error::Limit(error.to_string()),
        _ => Error::Invalid(error.to_string()),
    })
}
