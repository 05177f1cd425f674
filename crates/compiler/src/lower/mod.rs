//! Lowers a module to loops. An operator becomes a few primitives on [`Array`]s, which fuse by
//! themselves; one that has no lowering runs in the interpreter.

mod array;
mod control;
mod derived;
mod exactness;
mod ops;
mod pointwise;
mod walk;

use fusenest_graph::{GraphId, Limit, Limits, Module, Op, OpError, Origin, Tensor, TensorType};
use fusenest_kernel::{BufferId, Target};
use rustc_hash::FxHashMap;

use self::derived::Derivation;
use self::pointwise::Tables;
use crate::loops::{Buffers, Program, Role, Stmt};

/// The buffers that outlive a run.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// The entry's inputs.
    pub inputs: Vec<BufferId>,
    /// The entry's outputs.
    pub outputs: Vec<BufferId>,
    /// The module's variables.
    pub variables: Vec<BufferId>,
    /// For each graph that runs once after a reset, a byte that is zero until it has.
    pub called: Vec<(GraphId, BufferId)>,
}

/// An operator that the interpreter runs.
#[derive(Clone, Debug)]
pub struct Fallback {
    /// The operator.
    pub op: Op,
    /// Where it stands in the model.
    pub origin: Origin,
    /// Why it has no lowering.
    pub reason: &'static str,
    /// Each operand: a constant, or the type of the step's next input.
    pub operands: Vec<Result<Tensor, TensorType>>,
    /// The types of the step's outputs.
    pub results: Vec<TensorType>,
}

/// What became of the operators.
#[derive(Clone, Debug, Default)]
pub struct Notes {
    /// Those that the interpreter runs.
    pub fallbacks: Vec<Fallback>,
    /// Those whose result is stored rather than fused into its consumer, and why.
    pub unfused: Vec<(Origin, &'static str)>,
    /// Those that can fail a run, with the size of the axis that they index.
    pub fallible: FxHashMap<Origin, usize>,
    /// For the condition of each loop: its operator, and the work of one iteration.
    pub loops: FxHashMap<BufferId, (Origin, u64)>,
}

/// A program under construction.
struct Lowering<'a> {
    module: &'a Module,
    target: Target,
    limits: &'a Limits,
    buffers: Buffers,
    /// The buffer of each constant, by the address and the length of its bytes.
    constants: FxHashMap<fusenest_graph::ConstantId, BufferId>,
    derivations: FxHashMap<Derivation, BufferId>,
    tables: Tables,
    /// The entries of all constants that list something for each index of a long axis.
    listed: usize,
    /// Why a constant could not be made.
    shortage: Option<OpError>,
    /// The innermost block that is open.
    block: Vec<Stmt>,
    /// The work of its operators, without that of its loops.
    work: u64,
    interface: Interface,
    notes: Notes,
    /// The operator that is being lowered.
    origin: Option<Origin>,
    /// Whether its floats must equal the interpreter's, because integers depend on them.
    is_exact: bool,
    anything_decides: bool,
}

impl Lowering<'_> {
    /// What `lower` gives if floats must, or need not, equal the interpreter's.
    fn with_exactness<T>(&mut self, is_exact: bool, lower: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.is_exact, is_exact);
        let result = lower(self);
        self.is_exact = outer;
        result
    }

    /// Once this fails, nothing more is lowered.
    fn check_memory(&self) -> Result<(), OpError> {
        self.limits.check(Limit::MemoryBytes, self.buffers.constant_bytes)?;
        self.shortage.clone().map_or(Ok(()), Err)
    }
}

pub(crate) fn lower(
    module: &Module,
    target: Target,
    limits: &Limits,
) -> Result<(Program, Interface, Notes), OpError> {
    let entry = &module[GraphId(0)];
    let mut buffers = Buffers::default();
    let mut allocate = |ty: &TensorType| buffers.add(ty.bytes(), Role::Interface);
    let interface = Interface {
        inputs: entry.inputs().iter().map(|&input| allocate(&entry[input].ty)).collect(),
        outputs: entry.outputs.iter().map(|&output| allocate(&entry[output].ty)).collect(),
        variables: module.variables.iter().map(|variable| allocate(&variable.ty)).collect(),
        called: Vec::new(),
    };
    let (inputs, outputs) = (interface.inputs.clone(), interface.outputs.clone());
    // This also keeps every product of sizes in a lowering from overflowing.
    let work = module.graphs.iter().flat_map(|graph| graph.nodes().map(|node| walk::work(graph, node)));
    limits.check(Limit::Work, work.fold(0, u64::saturating_add))?;
    let mut lowering = Lowering {
        module,
        target,
        limits,
        buffers,
        constants: FxHashMap::default(),
        derivations: FxHashMap::default(),
        tables: Tables::new(limits),
        listed: 0,
        shortage: None,
        block: Vec::new(),
        work: 0,
        interface,
        notes: Notes::default(),
        origin: None,
        is_exact: false,
        anything_decides: exactness::anything_decides(module),
    };
    lowering.graph(GraphId(0), &inputs, &outputs);
    lowering.check_memory()?;
    let Lowering { buffers, block, interface, notes, .. } = lowering;
    Ok((Program { buffers, body: block }, interface, notes))
}
