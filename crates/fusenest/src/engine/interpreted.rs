//! Runs a whole module in the interpreter.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fusenest_graph::{Graph, Limit, Limits, Module, Node, NodeId, Tensor, ValueId, VariableId};
use fusenest_interpreter::{Machine, RunError};

use crate::{Error, Reason, Report, Step, outline};

pub(crate) struct Interpreted {
    module: Arc<Module>,
    limits: Limits,
    report: Report,
}

impl Interpreted {
    /// `fallback` tells why the compiler declined, if it was asked.
    pub fn new(module: &Arc<Module>, limits: &Limits, fallback: Option<String>) -> Self {
        let text = fallback.as_deref().unwrap_or("the backend is the interpreter");
        let mut seen = HashSet::new();
        let origins = module.graphs.iter().flat_map(Graph::nodes).map(|node| node.origin);
        let interpreted = origins.filter(|&origin| seen.insert(origin));
        let graph = &module.graphs[0];
        let report = Report {
            arena_bytes: peak_bytes(graph),
            steps: graph.nodes().map(|node| step(graph, node)).collect(),
            interpreted: interpreted.map(|operator| Reason { operator, text: text.to_owned() }).collect(),
            fallback,
            ..Report::default()
        };
        Self { module: Arc::clone(module), limits: limits.clone(), report }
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
        })
    }

    pub fn report(&self) -> &Report {
        &self.report
    }
}

pub(crate) struct InterpretedInstance {
    machine: Machine,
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
        self.outputs.clear();
        self.outputs = self.machine.run(&self.inputs).map_err(failure)?;
        Ok(())
    }

    pub fn run_profiled(&mut self, times: &mut [Duration]) -> Result<(), Error> {
        let mut last = Instant::now();
        let mut observe = |node: NodeId, _: &[Tensor]| {
            let now = Instant::now();
            times[node.0] += now - std::mem::replace(&mut last, now);
        };
        self.outputs.clear();
        self.outputs = self.machine.run_observed(&self.inputs, &mut observe).map_err(failure)?;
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
        operators: vec![node.origin],
        emitter: "interpreter",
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
