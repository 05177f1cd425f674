//! Puts all stages of a program on one line, and finds where on it each buffer lives.

use std::ops::Range;

use fusenest_graph::Origin;

use super::Stage;
use crate::Interface;
use crate::loops::{BufferId, Buffers, Nest, Part, Stmt};

/// The order in which work runs. A condition holds if the first byte of its buffer is not zero.
pub(crate) enum Control<T> {
    Work(T),
    If { condition: BufferId, then: Vec<Self>, otherwise: Vec<Self> },
    While { test: Vec<Self>, condition: BufferId, body: Vec<Self> },
}

impl<T> Control<T> {
    /// All work, in the order of the program's text.
    pub fn leaves<'a>(block: &'a [Self]) -> Vec<&'a T> {
        let leaves = |control: &'a Self| match control {
            Self::Work(work) => vec![work],
            Self::If { then: a, otherwise: b, .. } | Self::While { test: a, body: b, .. } => {
                [Self::leaves(a), Self::leaves(b)].concat()
            }
        };
        block.iter().flat_map(leaves).collect()
    }

    /// The same control flow, with each piece of work replaced by several.
    pub(super) fn flat_map<U>(block: &[Self], replace: &impl Fn(&T) -> Vec<U>) -> Vec<Control<U>> {
        let inner = |block: &[Self]| Self::flat_map(block, replace);
        let each = |control: &Self| match control {
            Self::Work(work) => replace(work).into_iter().map(Control::Work).collect(),
            Self::If { condition, then, otherwise } => {
                vec![Control::If { condition: *condition, then: inner(then), otherwise: inner(otherwise) }]
            }
            Self::While { test, condition, body } => {
                vec![Control::While { test: inner(test), condition: *condition, body: inner(body) }]
            }
        };
        block.iter().flat_map(each).collect()
    }
}

/// Consecutive stages that write one buffer. No band ends within one.
pub(super) type Layer = Range<usize>;

/// Layers with no control flow between them.
pub(super) type Straight = Vec<Layer>;

/// The stages, and what they need of the arena.
#[derive(Default)]
pub(super) struct Timeline {
    pub stages: Vec<Stage>,
    /// When each stage runs. Branches, loops and the run's two ends have moments of their own.
    pub moments: Vec<usize>,
    /// For each buffer, its use of the arena, if it has any.
    pub tenants: Vec<Option<Tenant>>,
    /// For each moment, the bytes of the buffers that are born before it, and of those that are dead by then.
    born: Vec<usize>,
    dead: Vec<usize>,
    /// The moments of each loop, inner ones first.
    loops: Vec<Range<usize>>,
    now: usize,
}

/// A buffer's claim on the arena.
#[derive(Clone, Debug)]
pub(super) struct Tenant {
    pub bytes: usize,
    pub alignment: usize,
    /// From the first moment at which it holds something to the last.
    pub life: Range<usize>,
}

/// Word loads and stores are fastest at such an address.
const LEAST_ALIGNMENT: usize = 4;

/// That of inputs and outputs, whatever their type.
const PORT_ALIGNMENT: usize = 8;

impl Timeline {
    pub fn new(body: Vec<Stmt>, buffers: &Buffers, interface: &Interface) -> (Self, Vec<Control<Straight>>) {
        let tenants = vec![None; buffers.all.len()];
        let mut timeline = Self { tenants, ..Self::default() };
        let state =
            || interface.variables.iter().chain(interface.initializers.iter().map(|each| &each.has_run));
        timeline.moment(interface.inputs.iter().chain(state()).map(|&id| (id, PORT_ALIGNMENT)), buffers);
        let blocks = timeline.block(body, buffers);
        timeline.moment(interface.outputs.iter().chain(state()).map(|&id| (id, PORT_ALIGNMENT)), buffers);
        // What enters or leaves a loop is alive in all of it.
        for Tenant { life, .. } in timeline.tenants.iter_mut().flatten() {
            for period in &timeline.loops {
                if period.contains(&life.start) != period.contains(&(life.end - 1)) {
                    *life = life.start.min(period.start)..life.end.max(period.end);
                }
            }
        }
        timeline.born = timeline.running_total(|life| life.start + 1);
        timeline.dead = timeline.running_total(|life| life.end);
        (timeline, blocks)
    }

    /// For each moment, the bytes of the buffers whose `event` is then or earlier.
    fn running_total(&self, event: fn(&Range<usize>) -> usize) -> Vec<usize> {
        let mut totals = vec![0; self.now + 1];
        self.tenants.iter().flatten().for_each(|tenant| totals[event(&tenant.life)] += tenant.bytes);
        (1..totals.len()).for_each(|moment| totals[moment] += totals[moment - 1]);
        totals
    }

    /// The bytes of the buffers that are alive at any of these moments.
    pub fn bytes_alive(&self, period: &Range<usize>) -> usize {
        self.born[period.end] - self.dead[period.start]
    }

    /// The moments of consecutive stages.
    pub fn period(&self, stages: &Range<usize>) -> Range<usize> {
        self.moments[stages.start]..self.moments[stages.end - 1] + 1
    }

    /// The claim of a buffer that a stage touches.
    pub fn tenant(&self, buffer: BufferId) -> &Tenant {
        self.tenants[buffer.0].as_ref().expect("each touch makes a tenant")
    }

    /// Adds a moment at which these buffers are used, each with an alignment.
    fn moment(&mut self, used: impl IntoIterator<Item = (BufferId, usize)>, buffers: &Buffers) {
        for (id, alignment) in used.into_iter().filter(|&(id, _)| !buffers.is_constant(id)) {
            let new =
                Tenant { bytes: buffers[id].bytes, alignment: LEAST_ALIGNMENT, life: self.now..self.now };
            let tenant = self.tenants[id.0].get_or_insert(new);
            (tenant.life.end, tenant.alignment) = (self.now + 1, tenant.alignment.max(alignment));
        }
        self.now += 1;
    }

    fn block(&mut self, stmts: Vec<Stmt>, buffers: &Buffers) -> Vec<Control<Straight>> {
        let (mut controls, mut nests) = (Vec::new(), Vec::new());
        for stmt in stmts {
            if let Stmt::Nest(nest) = stmt {
                nests.push(nest);
                continue;
            }
            controls.push(self.straight(&std::mem::take(&mut nests), buffers));
            controls.push(match stmt {
                Stmt::If { condition, then, otherwise } => {
                    self.moment([(condition, 1)], buffers);
                    let [then, otherwise] = [then, otherwise].map(|branch| self.block(branch, buffers));
                    Control::If { condition, then, otherwise }
                }
                Stmt::While { test, condition, body } => {
                    let start = self.now;
                    self.now += 1;
                    let test = self.block(test, buffers);
                    self.moment([(condition, 1)], buffers);
                    let body = self.block(body, buffers);
                    self.now += 1;
                    self.loops.push(start..self.now);
                    Control::While { test, condition, body }
                }
                Stmt::Nest(_) | Stmt::Interpret { .. } => unreachable!("a program with fallbacks is refused"),
            });
        }
        controls.push(self.straight(&nests, buffers));
        controls
    }

    fn straight(&mut self, nests: &[Nest], buffers: &Buffers) -> Control<Straight> {
        let layers = nests.chunk_by(|a, b| a.target() == b.target()).map(|nests| {
            let parts = nests.iter().flat_map(|nest| nest.parts.iter().map(|part| (part, &nest.sources)));
            self.layer(
                parts.map(|(part, sources)| (without_idle_loops(part), sources.clone())).collect(),
                buffers,
            )
        });
        Control::Work(layers.collect())
    }

    fn layer(&mut self, parts: Vec<(Part, Vec<Origin>)>, buffers: &Buffers) -> Layer {
        let (first, pitch) = (self.stages.len(), pitch(parts.iter().map(|(part, _)| part)));
        for (part, sources) in parts {
            let stage = Stage::new(part, sources, pitch, buffers);
            self.moments.push(self.now);
            self.moment(stage.whole.iter().map(|touch| (touch.buffer, touch.size)), buffers);
            self.stages.push(stage);
        }
        first..self.stages.len()
    }
}

/// The elements in a row of the buffer that these parts write, as the one that computes most has them.
pub(super) fn pitch<'a>(parts: impl Iterator<Item = &'a Part>) -> i64 {
    let main = parts.max_by_key(|part| (part.body.accesses().count() > 1, part.points()));
    main.and_then(|part| part.store().strides.first().copied()).unwrap_or(0)
}

fn without_idle_loops(part: &Part) -> Part {
    let mut part = part.clone();
    part.keep(&Vec::from_iter((0..part.extents.len()).filter(|&dim| part.extents[dim] > 1)));
    part
}
