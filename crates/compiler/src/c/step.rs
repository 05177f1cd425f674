//! The function of a stage, which computes all of it or one row.

use std::collections::BTreeMap;

use fusenest_kernel::Lane;

use super::integers::without_float_exponents;
use super::nest::{self, Form};
use super::text::{Text, advanced, affine, operators};
use super::{Unit, product};
use crate::loops::{Access, BufferId, Node, Part};
use crate::memory::{Band, Cadence, Ring, Schedule};

/// Stands for the array on the stack in which a tile's sums wait for their epilogue.
pub(super) const SUMS: BufferId = BufferId(usize::MAX);

/// Up to this many bytes, the C compiler fills and copies in a few instructions of its own.
const SHORT_RUN: usize = 16;

pub(super) struct Step {
    pub definition: String,
    /// Whether it returns a code.
    pub can_fail: bool,
}

/// What the names in a step's function stand for.
pub(super) struct Frame<'a> {
    pub unit: &'a mut Unit,
    /// The loops that the caller runs: that over the rows, or none.
    pub given: usize,
    /// The rings whose start is no affine function of the row, and so has a variable.
    sliding: Vec<BufferId>,
}

pub(super) fn step(unit: &mut Unit, schedule: &Schedule, band: &Band, index: usize) -> Step {
    let (stage, cadence) = (&schedule.stages[index], band.cadences[index - band.stages.start]);
    let mut frame = Frame { unit, given: usize::from(cadence.count > 1), sliding: Vec::new() };
    let mut part = Part { body: without_float_exponents(&stage.part.body), ..stage.part.clone() };
    let is_checked = part.body.terms().iter().any(|term| matches!(term.node, Node::Check(..)));
    let can_fail = is_checked || part.body.is_indexed();

    let mut text = Text::default();
    let what = if frame.given > 0 { format!(": one of {} rows", cadence.count) } else { String::new() };
    text.line(format!("/* {}{what} */", operators(&stage.sources)));
    let (result, row) =
        (if can_fail { "int" } else { "void" }, if frame.given > 0 { ", int32_t row" } else { "" });
    text.open(format!("FUSENEST_STEP {result} step_{index}(int8_t *arena{row})"));
    frame.declare_buffers(&mut text, &mut part, schedule, band, cadence);
    for dim in (frame.given..part.extents.len().saturating_sub(1)).rev() {
        if part.can_merge(dim) {
            part.merge(dim);
        }
    }
    if frame.given > 0
        && frame.sliding.is_empty()
        && part.body.accesses().all(|access| access.strides[0] == 0)
    {
        text.line("(void)row;");
    }
    if !frame.moves_runs(&mut text, &part) && !product::tiled(&mut frame, &mut text, &part) {
        let given = frame.given;
        part.change_contraction(|contraction| contraction.as_reduction());
        nest::print(&mut frame, &mut text, &part, given, Form::Scalar);
    }
    if can_fail {
        text.line("return 0;");
    }
    text.close(1);
    text.flush_left("");
    Step { definition: text.into_string(), can_fail }
}

impl Frame<'_> {
    /// Names each buffer of the arena, and makes the accesses to a ring count from its start.
    fn declare_buffers(
        &mut self,
        text: &mut Text,
        part: &mut Part,
        schedule: &Schedule,
        band: &Band,
        cadence: Cadence,
    ) {
        let target = part.store().buffer;
        let mut sizes = BTreeMap::new();
        for (access, lane) in part.body.accesses_mut() {
            if !self.unit.constants.buffers.is_constant(access.buffer) {
                sizes.insert(access.buffer, lane.size() as i64);
            }
        }
        for (buffer, size) in sizes {
            let qualifier = if buffer == target { "" } else { "const " };
            let place = advanced("arena", &schedule.offsets[buffer.0].to_string());
            text.line(format!("{qualifier}int8_t *const b{} = {place};", buffer.0));
            let Some(ring @ &Ring { start, step, period, .. }) = band.ring_of(buffer) else { continue };
            let (progress, step) = (ring.progress(cadence.first), step / size);
            let is_affine = self.given == 0 || cadence.period % period == 0;
            for (access, _) in part.body.accesses_mut().filter(|(access, _)| access.buffer == buffer) {
                access.offset -= start / size + progress / period * step;
                if is_affine && self.given > 0 {
                    access.strides[0] -= cadence.period / period * step;
                }
            }
            if !is_affine {
                let progress = affine(progress % period, [(cadence.period, "row")]);
                text.line(format!("const int32_t slid{} = ({progress}) / {period} * {step};", buffer.0));
                self.sliding.push(buffer);
            }
        }
    }

    /// The variable of one of the nest's loops.
    pub fn index_name(&self, dim: usize) -> String {
        if dim < self.given { "row".into() } else { format!("i{dim}") }
    }

    /// The index of an element, with only the first `depth` loops of the nest moving it.
    pub fn index_within(&self, access: &Access, depth: usize) -> String {
        let outer = access
            .strides
            .iter()
            .take(depth)
            .enumerate()
            .map(|(dim, &stride)| (stride, self.index_name(dim)));
        affine(access.offset, outer.chain(self.slid(access)))
    }

    /// The index of an element. `indirections` are the values of those that the access has.
    pub fn index(&self, access: &Access, indirections: &[String]) -> String {
        let outer = access.strides.iter().enumerate().map(|(dim, &stride)| (stride, self.index_name(dim)));
        let inner = access.inner.iter().enumerate().map(|(dim, &stride)| (stride, format!("r{dim}")));
        let from_data = access
            .indirections
            .iter()
            .zip(indirections)
            .map(|(by, index)| (by.step, format!("(int32_t){index}")));
        affine(access.offset, outer.chain(self.slid(access)).chain(inner).chain(from_data))
    }

    fn slid(&self, access: &Access) -> Option<(i64, String)> {
        self.sliding.contains(&access.buffer).then(|| (-1, format!("slid{}", access.buffer.0)))
    }

    /// The array or the pointer of a buffer, and the type of what it points to.
    fn base(&mut self, buffer: BufferId, lane: Lane) -> (String, Lane) {
        if buffer == SUMS {
            return ("sums".into(), lane);
        }
        match self.unit.constants.name(buffer, lane) {
            Some(name) => (name, if lane.is_float() { super::text::unsigned(lane) } else { lane }),
            None => (format!("b{}", buffer.0), Lane::I8),
        }
    }

    /// The value of an element. Only bytes are read from the arena directly, so no two types alias.
    pub fn load(&mut self, buffer: BufferId, lane: Lane, index: &str) -> String {
        match self.base(buffer, lane) {
            (base, held) if held == lane => format!("{base}[{index}]"),
            (base, _) => format!("get_{lane}({base}, {index})"),
        }
    }

    /// The address of an element, as a pointer to `int8_t`.
    pub fn address(&mut self, buffer: BufferId, lane: Lane, index: &str) -> String {
        match self.base(buffer, lane) {
            (base, Lane::I8) if lane.size() == 1 => advanced(&base, index),
            (base, Lane::I8) => format!("{base} + {} * ({index})", lane.size()),
            (base, _) => format!("(const int8_t *)({})", advanced(&base, index)),
        }
    }

    /// Prints a part whose innermost loop fills or copies consecutive bytes, if it is one.
    fn moves_runs(&mut self, text: &mut Text, part: &Part) -> bool {
        let ([value, _], Some(last)) = (part.body.terms(), part.extents.len().checked_sub(1)) else {
            return false;
        };
        let (lane, bytes) = (value.lane, part.extents[last] * value.lane.size());
        if last < self.given || part.body.accesses().any(|access| access.strides[last] != 1) {
            return false;
        }
        let mut address =
            |access: &Access| self.address(access.buffer, lane, &self.index_within(access, last));
        let call = match &value.node {
            &Node::Literal(bits) if lane.size() == 1 || bits == 0 => {
                let function = if bytes <= SHORT_RUN { "memset" } else { "fill" };
                format!("{function}({}, {}, {bytes});", address(part.store()), bits as u8)
            }
            Node::Load(from) if bytes > SHORT_RUN => {
                format!("move_down({}, {}, {bytes});", address(part.store()), address(from))
            }
            _ => return false,
        };
        (self.given..last).for_each(|dim| text.open_loop(&self.index_name(dim), part.extents[dim], 1));
        text.line(call);
        text.close(last - self.given);
        true
    }
}
