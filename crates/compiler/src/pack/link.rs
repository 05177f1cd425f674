//! Joins a schedule and its kernels into the steps of a plan: unrolls the bands into calls, gives each call the
//! tables of its own constants, and keeps one of any kernels that came out the same.

use std::rc::Rc;
use std::sync::Arc;

use fusenest_kernel::{ALIGNMENT, Argument, Buffer, Call, Control, Kernel, Region, Step, Task};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::{SmallVec, smallvec};

use super::table::Instance;
use crate::loops::{BufferId, Buffers, Role, Stmt};
use crate::schedule::{self, Counted, Group, Schedule, Sharing, StepInfo};
use crate::vectorize::{Binding, Table, Vectorized};

/// The buffers of a step are all alive at once, so steps are joined only up to this many bytes.
const SMALL_STEP: u64 = 16 << 10;

/// A plan whose buffers have no places yet, except in scratch memory.
#[derive(Default)]
pub(crate) struct Linked {
    pub buffers: Buffers,
    pub scratch: FxHashMap<BufferId, Buffer>,
    pub(super) tables: FxHashMap<Instance, BufferId>,
    pub kernels: Vec<Arc<Kernel>>,
    pub steps: Vec<Step>,
    pub infos: Vec<StepInfo>,
    pub run: Vec<Control>,
    /// The buffers that control flow tests.
    conditions: Vec<BufferId>,
}

/// What a tiled nest has become.
struct Callee {
    kernel: usize,
    bindings: Vec<Binding>,
}

pub(crate) fn link(schedule: Schedule, vectorized: Vec<Vectorized>) -> Linked {
    let mut distinct = FxHashMap::with_capacity_and_hasher(vectorized.len(), FxBuildHasher);
    let callee = |Vectorized { kernel, bindings }| {
        let next = distinct.len();
        Callee { kernel: *distinct.entry(kernel).or_insert(next), bindings }
    };
    let callees = Vec::from_iter(vectorized.into_iter().map(callee));
    let mut kernels = Vec::from_iter(distinct);
    kernels.sort_unstable_by_key(|&(_, index)| index);
    let kernels = kernels.into_iter().map(|(kernel, _)| Arc::new(kernel)).collect();

    let mut linked = Linked { buffers: schedule.program.buffers, kernels, ..Linked::default() };
    linked.run = linked.block(schedule.program.body, &callees);
    linked
}

impl Linked {
    /// The buffers that the plan names, in order.
    pub fn used_buffers(&self) -> impl Iterator<Item = BufferId> {
        let mut is_used = vec![false; self.buffers.all.len()];
        self.conditions.iter().for_each(|id| is_used[id.0] = true);
        self.steps.iter().for_each(|step| step.for_each_buffer(|id| is_used[id.0] = true));
        (0..is_used.len()).filter(move |&index| is_used[index]).map(BufferId)
    }

    fn block(&mut self, stmts: Vec<Stmt<Group>>, callees: &[Callee]) -> Vec<Control> {
        let mut controls = Vec::new();
        for stmt in stmts {
            match stmt {
                Stmt::Nest(group) => {
                    let step = self.group(&group, callees);
                    self.push(&mut controls, step, group.info);
                }
                Stmt::Interpret { fallback, origin, inputs, outputs } => {
                    let bytes = inputs.iter().chain(&outputs).map(|&id| self.buffers[id].bytes as u64).sum();
                    let info = StepInfo {
                        sources: vec![origin],
                        bytes,
                        fallback: Some(fallback),
                        ..StepInfo::default()
                    };
                    self.push(&mut controls, Step::Host { inputs, outputs }, info);
                }
                Stmt::If { condition, then, otherwise } => {
                    let (then, otherwise) = (self.block(then, callees), self.block(otherwise, callees));
                    self.conditions.push(condition);
                    controls.push(Control::If { condition, then, otherwise });
                }
                Stmt::While { test, condition, body } => {
                    let (test, body) = (self.block(test, callees), self.block(body, callees));
                    self.conditions.push(condition);
                    controls.push(Control::While { test, condition, body });
                }
            }
        }
        controls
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
            known.absorb(info);
            return;
        }
        controls.push(Control::Step(self.steps.len()));
        self.steps.push(step);
        self.infos.push(info);
    }

    fn group(&mut self, group: &Group, callees: &[Callee]) -> Step {
        let mut offset = 0;
        for staged in &group.staged {
            self.scratch
                .insert(staged.buffer, Buffer { region: Region::Scratch, offset, bytes: staged.bytes });
            offset += staged.bytes.next_multiple_of(ALIGNMENT);
        }
        let task = |bands: Vec<Counted<schedule::Call>>| -> Task {
            Counted::unroll(&bands)
                .flatten()
                .map(|call| self.call(&callees[call.nest], &call.arguments))
                .collect()
        };
        let pitch = match group.sharing {
            Sharing::Columns { pitch } => Some(pitch),
            Sharing::Stretches | Sharing::Serial(_) => None,
        };
        Step::Kernels { tasks: Counted::unroll(&group.chunks).map(task).collect(), pitch }
    }

    fn call(&mut self, callee: &Callee, arguments: &[Argument]) -> Call {
        let argument = |binding: &Binding| match binding {
            &Binding::Parameter(index) => arguments[index],
            &Binding::Lookup(buffer) => Argument { buffer, offset: 0 },
            Binding::Table(table) => Argument { buffer: self.table(table, arguments), offset: 0 },
        };
        Call { kernel: callee.kernel, arguments: callee.bindings.iter().map(argument).collect() }
    }

    fn table(&mut self, table: &Rc<Table>, arguments: &[Argument]) -> BufferId {
        let mut sources: SmallVec<_> = smallvec![None; arguments.len()];
        table.columns.iter().for_each(|column| sources[column.source] = Some(arguments[column.source]));
        let instance = Instance { table: Rc::clone(table), sources };
        *self.tables.entry(instance).or_insert_with(|| self.buffers.add(table.bytes(), Role::Temporary))
    }
}
