//! Runs a module in the interpreter, which calls compiled code for the module's regions, if it has any.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fusenest_graph::{Graph, GraphId, Limit, Limits, Module, Node, NodeId, Op, Tensor, ValueId, VariableId};
use fusenest_interpreter::{Host, Machine, RunError};

use super::compiled::{Compiled, CompiledInstance, Spent};
use crate::{Error, Reason, Report, Stage, Step, outline};

pub(crate) struct Interpreted {
    module: Arc<Module>,
    regions: Vec<Compiled>,
    limits: Limits,
    steps: Arc<StepNumbers>,
    report: Report,
}

/// Where things stand among the steps of the report.
#[derive(Default)]
struct StepNumbers {
    /// For each graph and each of its nodes, unless that is a region.
    nodes: Vec<Vec<Option<usize>>>,
    /// The first step of each region.
    regions: Vec<usize>,
}

impl Interpreted {
    /// Interprets all of a module. `fallback` tells why the compiler declined, if it was asked.
    pub fn whole(module: &Arc<Module>, limits: &Limits, fallback: Option<String>) -> Self {
        let reason = fallback.as_deref().unwrap_or("the backend is the interpreter");
        let mut whole = Self::new(Arc::clone(module), Vec::new(), limits, |_, _| reason);
        whole.report.fallback = fallback;
        whole
    }

    /// Interprets the host module of a partition.
    pub fn around(host: Module, regions: Vec<Compiled>, limits: &Limits) -> Self {
        let reason = |graph: &Graph, node: &Node| match node.op {
            _ if graph.has_dynamic_shape(node) => "a shape depends on the data",
            Op::ReadVariable(_) | Op::AssignVariable(_) | Op::CallOnce(_) => {
                "the interpreter keeps the state of a model in which a shape depends on the data"
            }
            Op::If { .. } | Op::While { .. } => "operators inside it are interpreted",
            _ => "compiled and interpreted operators alternate too often",
        };
        Self::new(Arc::new(host), regions, limits, reason)
    }

    fn new<'a>(
        module: Arc<Module>,
        regions: Vec<Compiled>,
        limits: &Limits,
        reason: impl Fn(&Graph, &Node) -> &'a str,
    ) -> Self {
        let mut report = Report { arena_bytes: peak_bytes(&module.graphs[0]), ..Report::default() };
        let mut steps = StepNumbers { nodes: Vec::new(), regions: vec![0; regions.len()] };
        for graph in &module.graphs {
            let add = |node: &Node| {
                if let Op::Region(index) = node.op {
                    steps.regions[index] = report.steps.len();
                    report.append(regions[index].report());
                    return None;
                }
                report
                    .interpreted
                    .push(Reason { operator: node.origin, text: reason(graph, node).to_owned() });
                report.steps.push(step(graph, node));
                Some(report.steps.len() - 1)
            };
            let numbers = graph.nodes().map(add).collect();
            steps.nodes.push(numbers);
        }
        let mut seen = HashSet::new();
        report.interpreted.retain(|reason| seen.insert(reason.operator));
        Self { module, regions, limits: limits.clone(), steps: Arc::new(steps), report }
    }

    pub fn instantiate(&self) -> Result<InterpretedInstance, Error> {
        let graph = &self.module.graphs[0];
        let bytes = total_bytes(graph, graph.inputs());
        self.limits.check(Limit::MemoryBytes, bytes).map_err(Error::limit)?;
        let inputs = graph.inputs().iter().map(|&id| Tensor::zeroed(graph[id].ty.clone()));
        Ok(InterpretedInstance {
            inputs: inputs.collect::<Result<_, _>>().map_err(|_| Error::out_of_memory(bytes))?,
            outputs: Vec::new(),
            machine: Machine::new(Arc::clone(&self.module), self.limits.clone()).map_err(failure)?,
            regions: self.regions.iter().map(|region| region.instantiate(&[])).collect::<Result<_, _>>()?,
            steps: Arc::clone(&self.steps),
        })
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The text of a stage below the graph, for each region.
    pub fn listing(&self, stage: Stage) -> Option<String> {
        let text =
            |(index, region): (usize, &Compiled)| format!("region {index}:\n{}\n", region.listing(stage));
        (!self.regions.is_empty()).then(|| self.regions.iter().enumerate().map(text).collect())
    }
}

pub(crate) struct InterpretedInstance {
    machine: Machine,
    regions: Vec<CompiledInstance>,
    steps: Arc<StepNumbers>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

impl InterpretedInstance {
    pub fn input(&self, position: usize) -> &[u8] {
        self.inputs[position].bytes()
    }

    pub fn input_mut(&mut self, position: usize) -> &mut [u8] {
        self.inputs[position].bytes_mut()
    }

    pub fn output(&self, position: usize) -> &Tensor {
        &self.outputs[position]
    }

    pub fn run(&mut self) -> Result<(), Error> {
        self.run_profiled(&mut [])
    }

    pub fn run_profiled(&mut self, times: &mut [Duration]) -> Result<(), Error> {
        let (regions, steps) = (&mut self.regions, &self.steps);
        let last = (!times.is_empty()).then(Instant::now);
        let mut run = Run { regions, spent: Spent::default(), steps, times, last };
        self.outputs.clear();
        self.outputs = self.machine.run_with(&self.inputs, &mut run).map_err(|Failure(error)| error)?;
        Ok(())
    }

    pub fn reset(&mut self) {
        self.machine.reset();
    }

    pub fn variable(&self, id: VariableId) -> &[u8] {
        self.machine.variables()[id.0].bytes()
    }

    pub fn variable_mut(&mut self, id: VariableId) -> &mut [u8] {
        self.machine.variables_mut()[id.0].bytes_mut()
    }
}

/// One run in progress.
struct Run<'a> {
    regions: &'a mut [CompiledInstance],
    spent: Spent,
    steps: &'a StepNumbers,
    /// Empty unless the run is profiled.
    times: &'a mut [Duration],
    /// When the last node finished, if the run is profiled. WebAssembly may have no clock.
    last: Option<Instant>,
}

impl Host for Run<'_> {
    type Error = Failure;

    fn region(&mut self, index: usize, operands: &[&Tensor]) -> Result<Vec<Tensor>, Failure> {
        let times = self.times.get_mut(self.steps.regions[index]..).unwrap_or_default();
        self.regions[index].call(operands, &mut self.spent, times).map_err(Failure)
    }

    fn finished(&mut self, graph: GraphId, node: NodeId) {
        if let Some(last) = &mut self.last {
            let start = std::mem::replace(last, Instant::now());
            if let Some(step) = self.steps.nodes[graph.0][node.0] {
                self.times[step] += *last - start;
            }
        }
    }
}

/// Keeps the conversion from the interpreter's errors out of the public API.
struct Failure(Error);

impl From<RunError> for Failure {
    fn from(error: RunError) -> Self {
        Self(failure(error))
    }
}

fn failure(error: RunError) -> Error {
    match error {
        RunError::Node(fault) => Error::in_run(fault),
        RunError::Setup(cause) => Error::in_model(&cause, &cause),
        other => Error::Run(other.to_string()),
    }
}

fn step(graph: &Graph, node: &Node) -> Step {
    let bytes = total_bytes(graph, &node.inputs).saturating_add(total_bytes(graph, &node.outputs));
    Step {
        instructions: Vec::new(),
        operators: vec![node.origin],
        emitter: "interpreter",
        declined: None,
        macs: outline::macs(graph, node),
        bytes: bytes as u64,
    }
}

fn total_bytes(graph: &Graph, values: &[ValueId]) -> usize {
    values.iter().map(|&id| graph[id].ty.bytes()).fold(0, usize::saturating_add)
}

/// The most bytes of results that are live at one time.
fn peak_bytes(graph: &Graph) -> usize {
    let (mut uses, mut live, mut peak) = (graph.use_counts(), 0_usize, 0);
    for node in graph.nodes() {
        live = live.saturating_add(total_bytes(graph, &node.outputs));
        peak = peak.max(live);
        for &input in &node.inputs {
            uses[input.0] -= 1;
            if uses[input.0] == 0 && graph.producer(input).is_some() {
                live = live.saturating_sub(graph[input].ty.bytes());
            }
        }
    }
    peak
}
