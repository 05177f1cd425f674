//! Turns loops into a plan: which nests run together, on how many threads, and in which memory.

mod band;
mod gather;
mod layout;
mod outline;
mod place;
mod split;

use std::collections::hash_map::Entry;

use fusenest_graph::Origin;
use fusenest_kernel::{Argument, Call, Control, Footprint, Kernel, Step, Target, Task, writes_are_disjoint};
use rustc_hash::FxHashMap;

use crate::CompileError;
use crate::loops::{BufferId, Buffers, Nest, Program, Role, Stmt};
use crate::vectorize::{Binding, Pattern, Table, vectorize};
use band::Banded;
use gather::Stagings;
use outline::{Outline, Tile};

/// The buffers of a step are all alive at once, so steps are joined only up to this many bytes.
const SMALL_STEP: u64 = 16 << 10;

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
        let (mut controls, mut nests) = (Vec::new(), Vec::new());
        for stmt in stmts.into_iter().map(Some).chain([None]) {
            if !matches!(stmt, Some(Stmt::Nest(_))) {
                for group in stagings.gather(&std::mem::take(&mut nests), &self.buffers, self.threads) {
                    let (step, info) = self.group(&group)?;
                    self.push(&mut controls, step, info);
                }
            }
            match stmt {
                Some(Stmt::Nest(nest)) => nests.push(Outline::new(nest)),
                Some(Stmt::Interpret { fallback, origin, inputs, outputs }) => {
                    let bytes = inputs.iter().chain(&outputs).map(|&id| self.buffers[id].bytes as u64).sum();
                    let info =
                        StepInfo { sources: vec![origin], products: 0, bytes, fallback: Some(fallback) };
                    self.push(&mut controls, Step::Host { inputs, outputs }, info);
                }
                Some(Stmt::If { condition, then, otherwise }) => {
                    let (then, otherwise) = (self.block(then, stagings)?, self.block(otherwise, stagings)?);
                    controls.push(Control::If { condition, then, otherwise });
                }
                Some(Stmt::While { test, condition, body }) => {
                    let (test, body) = (self.block(test, stagings)?, self.block(body, stagings)?);
                    controls.push(Control::While { test, condition, body });
                }
                None => {}
            }
        }
        Ok(controls)
    }

    /// Adds a step. A small one for the same operators as the last becomes part of that.
    fn push(&mut self, controls: &mut Vec<Control>, step: Step, info: StepInfo) {
        if let Some(&Control::Step(last)) = controls.last()
            && let (Step::Kernels { tasks: before, .. }, Step::Kernels { tasks, .. }) =
                (&mut self.steps[last], &step)
            && let ([before], [calls], known) = (&mut before[..], &tasks[..], &mut self.infos[last])
            && known.sources == info.sources
            && known.bytes + info.bytes <= SMALL_STEP
        {
            before.extend_from_slice(calls);
            (known.bytes, known.products) = (known.bytes + info.bytes, known.products + info.products);
            return;
        }
        controls.push(Control::Step(self.steps.len()));
        self.steps.push(step);
        self.infos.push(info);
    }

    fn group(&mut self, banded: &Banded) -> Result<(Step, StepInfo), CompileError> {
        let (Banded { group, tasks, pitch }, mut offset) = (banded, 0);
        for (&buffer, bytes) in group.staged.iter().zip(banded.scratch()) {
            self.scratch.insert(buffer, (offset, bytes));
            offset += bytes.next_multiple_of(fusenest_kernel::ALIGNMENT);
        }
        let mut callers: Vec<_> = group.nests.iter().map(|nest| Caller::new(nest, &self.buffers)).collect();
        let mut calls: Vec<Task> = vec![Task::new(); tasks.len()];
        for (task, band) in
            tasks.iter().enumerate().flat_map(|(task, bands)| bands.iter().map(move |band| (task, band)))
        {
            for (nest, tile) in &band.tiles {
                let mut call = callers[*nest].call(tile, self)?;
                for argument in &mut call.arguments {
                    let staged = group.staged.iter().position(|&buffer| buffer == argument.buffer);
                    argument.offset -= staged.map_or(0, |index| band.windows[index].start);
                }
                calls[task].push(call);
            }
        }
        let nests = || group.nests.iter().map(|outline| &outline.nest);
        let is_shared = |buffer| !self.scratch.contains_key(&buffer);
        let proof = [None, *pitch].into_iter().find(|&pitch| {
            calls.len() < 2 || writes_are_disjoint(&calls, pitch, &self.footprints, is_shared)
        });
        let tasks = if proof.is_some() { calls } else { vec![calls.concat()] };

        let mut sources: Vec<_> = nests().flat_map(|nest| nest.sources.iter().copied()).collect();
        sources.sort_unstable();
        sources.dedup();
        let bytes = nests()
            .flat_map(Nest::traffic)
            .filter(|&(buffer, _)| is_shared(buffer))
            .map(|(_, bytes)| bytes)
            .sum();
        let info = StepInfo { sources, products: nests().map(Nest::products).sum(), bytes, fallback: None };
        Ok((Step::Kernels { tasks, pitch: proof.flatten() }, info))
    }

    fn call(&mut self, nest: Nest, packed: &[BufferId]) -> Result<Call, CompileError> {
        let (pattern, variables) = Pattern::of(nest, packed);
        let known = self.patterns.get(&pattern).cloned();
        let (kernel, parameters) = known.map_or_else(|| self.kernel(pattern), Ok)?;
        let arguments: Vec<Argument> = parameters.iter().map(|&buffer| variables.argument(buffer)).collect();
        Ok(Call { kernel, arguments })
    }

    fn kernel(&mut self, pattern: Pattern) -> Result<(usize, Vec<BufferId>), CompileError> {
        let (kernel, bindings) = vectorize(&pattern, &self.buffers, self.target);
        let buffer = |binding| match binding {
            Binding::Buffer(buffer) => buffer,
            Binding::Table(table) => *self
                .tables
                .entry(table)
                .or_insert_with_key(|table| self.buffers.add(table.bytes(), Role::Temporary)),
        };
        let parameters: Vec<_> = bindings.into_iter().map(buffer).collect();
        let next = self.kernels.len();
        let entry = self.kernels.entry(kernel);
        if let Entry::Vacant(new) = &entry
            && self.threads > 1
        {
            self.footprints.push(Footprint::of(new.key())?);
        }
        let made = (*entry.or_insert(next), parameters);
        self.patterns.insert(pattern, made.clone());
        Ok(made)
    }
}

/// Makes the calls for a nest's tiles. Most are an earlier one with other arguments.
struct Caller<'a> {
    nest: &'a Outline,
    packed: Vec<BufferId>,
    can_slide: Vec<bool>,
    /// The calls so far, by their tile as it would be at the start of each loop that it can slide along.
    calls: FxHashMap<Tile, Call>,
}

impl<'a> Caller<'a> {
    fn new(nest: &'a Outline, buffers: &Buffers) -> Self {
        let packed: Vec<_> = nest.buffers().filter(|&buffer| nest.nest.packs(buffer, buffers)).collect();
        let can_slide = (0..nest.nest.extents().len()).map(|dim| nest.can_slide(dim, &packed)).collect();
        Self { nest, packed, can_slide, calls: FxHashMap::default() }
    }

    fn call(&mut self, tile: &Tile, schedule: &mut Schedule) -> Result<Call, CompileError> {
        let slid = tile
            .iter()
            .zip(&self.can_slide)
            .map(|(range, &slides)| if slides { 0..range.len() } else { range.clone() });
        let mut call = match self.calls.entry(slid.collect()) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => {
                let call = schedule.call(self.nest.cut_to(new.key()), &self.packed)?;
                new.insert(call).clone()
            }
        };
        for dim in (0..tile.len()).filter(|&dim| self.can_slide[dim] && tile[dim].start > 0) {
            for argument in &mut call.arguments {
                argument.offset +=
                    tile[dim].start as i64 * self.nest.stride(dim, argument.buffer).unwrap_or(0);
            }
        }
        Ok(call)
    }
}
