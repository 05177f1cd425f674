//! Turns loops into a plan: which nests run together, on how many threads, and in which memory.

mod band;
mod layout;
mod place;
mod split;

use fusenest_graph::Origin;
use fusenest_kernel::{Argument, Call, Control, Footprint, Kernel, Step, Target, Task, writes_are_disjoint};
use rustc_hash::FxHashMap;

use crate::CompileError;
use crate::loops::{BufferId, Buffers, Nest, Program, Role, Stmt};
use crate::vectorize::{Binding, Pattern, Table, vectorize};
use band::{Band, Group, Item, Stagings};

/// What a step of the plan does, for reports and errors.
#[derive(Clone, Debug, Default)]
pub struct StepInfo {
    /// The operators that it computes, wholly or in part.
    pub sources: Vec<Origin>,
    /// Its multiply-accumulates.
    pub products: u64,
    /// The bytes that it reads and writes.
    pub bytes: u64,
    /// If the interpreter runs it: the index of its [`Fallback`](crate::Fallback).
    pub fallback: Option<usize>,
}

/// A plan whose buffers have no addresses yet.
pub(crate) struct Schedule {
    target: Target,
    threads: usize,
    buffers: Buffers,
    /// The offset and the size of each buffer that lives in scratch memory.
    scratch: FxHashMap<BufferId, (usize, usize)>,
    tables: FxHashMap<Table, BufferId>,
    /// The kernel of each pattern, with the buffer behind each of its parameters.
    patterns: FxHashMap<Pattern, (usize, Vec<BufferId>)>,
    kernels: FxHashMap<Kernel, usize>,
    footprints: Vec<Footprint>,
    steps: Vec<Step>,
    run: Vec<Control>,
    pub infos: Vec<StepInfo>,
}

pub(crate) fn schedule(program: Program, target: Target, threads: usize) -> Result<Schedule, CompileError> {
    let stagings = Stagings::of(&program);
    let mut schedule = Schedule {
        target,
        threads,
        buffers: program.buffers,
        scratch: FxHashMap::default(),
        tables: FxHashMap::default(),
        patterns: FxHashMap::default(),
        kernels: FxHashMap::default(),
        footprints: Vec::new(),
        steps: Vec::new(),
        run: Vec::new(),
        infos: Vec::new(),
    };
    schedule.run = schedule.block(program.body, &stagings)?;
    Ok(schedule)
}

impl Schedule {
    fn block(&mut self, stmts: Vec<Stmt>, stagings: &Stagings) -> Result<Vec<Control>, CompileError> {
        let mut controls = Vec::new();
        for item in band::gather(stmts, stagings, &self.buffers, self.threads) {
            controls.push(match item {
                Item::Group(group) => self.group(group)?,
                Item::Other(Stmt::Interpret { fallback, origin, inputs, outputs }) => {
                    let bytes = inputs.iter().chain(&outputs).map(|&id| self.buffers[id].bytes as u64).sum();
                    let info =
                        StepInfo { sources: vec![origin], products: 0, bytes, fallback: Some(fallback) };
                    self.step(Step::Host { inputs, outputs }, info)
                }
                Item::Other(Stmt::If { condition, then, otherwise }) => Control::If {
                    condition,
                    then: self.block(then, stagings)?,
                    otherwise: self.block(otherwise, stagings)?,
                },
                Item::Other(Stmt::While { test, condition, body }) => Control::While {
                    test: self.block(test, stagings)?,
                    condition,
                    body: self.block(body, stagings)?,
                },
                Item::Other(Stmt::Nest(_)) => continue,
            });
        }
        Ok(controls)
    }

    fn step(&mut self, step: Step, info: StepInfo) -> Control {
        self.steps.push(step);
        self.infos.push(info);
        Control::Step(self.steps.len() - 1)
    }

    fn group(&mut self, Group { nests, staged, tasks, pitch }: Group) -> Result<Control, CompileError> {
        let mut offset = 0;
        for &(buffer, bytes) in &staged {
            self.scratch.insert(buffer, (offset, bytes));
            offset += bytes.next_multiple_of(fusenest_kernel::ALIGNMENT);
        }
        let mut calls: Vec<Task> = Vec::new();
        for bands in tasks {
            let mut task = Task::new();
            for Band { nests, starts } in bands {
                for nest in nests {
                    let mut call = self.call(nest)?;
                    for argument in &mut call.arguments {
                        argument.offset -=
                            staged.iter().position(|each| each.0 == argument.buffer).map_or(0, |i| starts[i]);
                    }
                    task.push(call);
                }
            }
            calls.push(task);
        }
        let is_shared = |buffer| !self.scratch.contains_key(&buffer);
        let proof = [None, pitch].into_iter().find(|&pitch| {
            calls.len() < 2 || writes_are_disjoint(&calls, pitch, &self.footprints, is_shared)
        });
        let tasks = if proof.is_some() { calls } else { vec![calls.concat()] };

        let mut sources: Vec<_> = nests.iter().flat_map(|nest| nest.sources.iter().copied()).collect();
        sources.sort_unstable();
        sources.dedup();
        let bytes = nests
            .iter()
            .flat_map(Nest::traffic)
            .filter(|&(buffer, _)| is_shared(buffer))
            .map(|(_, bytes)| bytes)
            .sum();
        let info =
            StepInfo { sources, products: nests.iter().map(Nest::products).sum(), bytes, fallback: None };
        Ok(self.step(Step::Kernels { tasks, pitch: proof.flatten() }, info))
    }

    fn call(&mut self, nest: Nest) -> Result<Call, CompileError> {
        let (pattern, variables) = Pattern::of(nest, &self.buffers);
        if !self.patterns.contains_key(&pattern) {
            let made = self.kernel(&pattern)?;
            self.patterns.insert(pattern.clone(), made);
        }
        let (kernel, parameters) = &self.patterns[&pattern];
        let arguments: Vec<Argument> = parameters.iter().map(|&buffer| variables.argument(buffer)).collect();
        Ok(Call { kernel: *kernel, arguments })
    }

    fn kernel(&mut self, pattern: &Pattern) -> Result<(usize, Vec<BufferId>), CompileError> {
        let (kernel, bindings) = vectorize(pattern, &self.buffers, self.target);
        let buffer = |binding| match binding {
            Binding::Buffer(buffer) => buffer,
            Binding::Table(table) => *self
                .tables
                .entry(table)
                .or_insert_with_key(|table| self.buffers.add(table.bytes(), Role::Temporary)),
        };
        let parameters = bindings.into_iter().map(buffer).collect();
        let next = self.kernels.len();
        let entry = self.kernels.entry(kernel);
        if let std::collections::hash_map::Entry::Vacant(new) = &entry
            && self.threads > 1
        {
            self.footprints.push(Footprint::of(new.key())?);
        }
        Ok((*entry.or_insert(next), parameters))
    }
}
