//! Proves a plan safe to run. It checks that:
//!
//! 1. every vector and pointer is defined once, before its uses and in a body that encloses them;
//! 2. every buffer lies in its region;
//! 3. every store lies in its argument's buffer, which is not constant, and every load lies in its
//!    argument's buffer or the [`SLACK`] after it, whatever the indices that come from data;
//! 4. no call reads a buffer that overlaps one that it writes, and neither does a host step;
//! 5. tasks that run at once write disjoint bytes, and read no buffer that one of them writes.
//!
//! Shapes are static, so all of this is arithmetic on constants.

mod footprint;
#[cfg(test)]
mod tests;

use std::ops::{Deref, Range};

pub use footprint::Footprint;
use footprint::Reach;
use smallvec::SmallVec;

use crate::{Buffer, BufferId, Call, Control, Plan, Region, SLACK, Step, Task};

/// Why a plan is not safe to run. Each is a fault of the compiler, not of the model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum VerifyError {
    #[error("a kernel is malformed: {0}")]
    Malformed(&'static str),
    #[error("the plan names a {0} that it does not have")]
    Dangling(&'static str),
    #[error("buffer {0} does not lie in its region")]
    OutsideRegion(usize),
    #[error("kernel {kernel} reaches bytes {reach:?} of buffer {buffer}, which has {bytes}")]
    OutOfBounds { kernel: usize, buffer: usize, reach: Range<i128>, bytes: usize },
    #[error("step {0} writes a constant")]
    WritesConstant(usize),
    #[error("step {0} writes memory that it reads")]
    Aliased(usize),
    #[error("the tasks of step {0} may write the same bytes")]
    Race(usize),
}

/// A plan that has passed the verifier, which is the only kind that becomes an image.
#[derive(Debug)]
pub struct VerifiedPlan(Plan, Vec<bool>);

impl Deref for VerifiedPlan {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

impl VerifiedPlan {
    /// Checks `plan`.
    pub fn new(plan: Plan) -> Result<Self, VerifyError> {
        let footprints =
            plan.kernels.iter().map(|kernel| Footprint::of(kernel)).collect::<Result<Vec<_>, _>>()?;
        for (index, buffer) in plan.buffers.iter().enumerate() {
            let has_slack = match buffer.region {
                Region::Shared(index) => plan.shared.get(index).is_some_and(|bytes| bytes.len() >= SLACK),
                _ => true,
            };
            if !has_slack || buffer.range().end > plan.region_bytes(buffer.region).min(isize::MAX as usize) {
                return Err(VerifyError::OutsideRegion(index));
            }
        }
        let verifier = Verifier { plan: &plan, footprints: &footprints };
        let mut is_written = vec![false; plan.buffers.len()];
        (0..plan.steps.len()).try_for_each(|step| verifier.step(step, &mut is_written))?;
        verifier.controls(&plan.run)?;
        Ok(Self(plan, is_written))
    }

    /// For each buffer, whether a step may write it.
    pub fn written(&self) -> &[bool] {
        &self.1
    }

    /// The same plan, with its kernels in another form.
    pub fn with_kernels<K>(self, kernels: Vec<K>) -> Plan<K> {
        let Plan {
            buffers, steps, run, constants, shared, interface_bytes, arena_bytes, scratch_bytes, ..
        } = self.0;
        Plan { kernels, buffers, steps, run, constants, shared, interface_bytes, arena_bytes, scratch_bytes }
    }
}

/// A buffer that some work reads or writes.
#[derive(Clone, Copy)]
struct Touch {
    id: BufferId,
    buffer: Buffer,
    writes: bool,
}

impl Touch {
    fn span(&self, owner: usize) -> (Region, Range<i128>, usize) {
        (self.buffer.region, self.buffer.offset as i128..self.buffer.range().end as i128, owner)
    }
}

/// Whether two ranges with the same key and different owners share a byte.
fn owners_overlap<Key: Ord + Copy>(spans: impl IntoIterator<Item = (Key, Range<i128>, usize)>) -> bool {
    let mut spans: SmallVec<[_; 8]> = spans.into_iter().filter(|(_, range, _)| !range.is_empty()).collect();
    spans.sort_unstable_by_key(|(key, range, _)| (*key, range.start));
    let mut furthest: Option<(Key, i128, usize)> = None;
    for (key, range, owner) in spans {
        match furthest {
            Some((open, end, other)) if open == key && range.start < end && other != owner => return true,
            Some((open, end, _)) if open == key && range.end <= end => {}
            _ => furthest = Some((key, range.end, owner)),
        }
    }
    false
}

/// Whether tasks provably write different bytes of each buffer in `shared`: different stretches, or
/// with a `pitch`, different columns.
pub fn writes_are_disjoint(
    tasks: &[Task],
    pitch: Option<usize>,
    footprints: &[Footprint],
    shared: impl Fn(BufferId) -> bool,
) -> bool {
    let mut spans = Vec::new();
    for (owner, call) in
        tasks.iter().enumerate().flat_map(|(owner, task)| task.iter().map(move |call| (owner, call)))
    {
        let reaches = call.arguments.iter().zip(&footprints[call.kernel].parameters);
        for (argument, reach) in reaches.filter(|(argument, _)| shared(argument.buffer)) {
            let ranges = match pitch {
                Some(pitch) => reach.written_columns(argument.offset, pitch),
                None => reach.written.iter().map(|range| shifted(range, argument.offset)).collect(),
            };
            spans.extend(ranges.into_iter().map(|range| (argument.buffer, range, owner)));
        }
    }
    !owners_overlap(spans)
}

fn shifted(range: &Range<i128>, by: i64) -> Range<i128> {
    range.start.saturating_add(by.into())..range.end.saturating_add(by.into())
}

struct Verifier<'a> {
    plan: &'a Plan,
    footprints: &'a [Footprint],
}

impl Verifier<'_> {
    fn buffer(&self, id: BufferId) -> Result<Buffer, VerifyError> {
        self.plan.buffers.get(id.0).copied().ok_or(VerifyError::Dangling("buffer"))
    }

    fn step(&self, index: usize, is_written: &mut [bool]) -> Result<(), VerifyError> {
        let exclusive = |touches: &[Touch]| {
            if touches.iter().any(|touch| touch.writes && touch.buffer.region.is_constant()) {
                return Err(VerifyError::WritesConstant(index));
            }
            let is_aliased = owners_overlap(touches.iter().map(|touch| touch.span(touch.writes.into())));
            if is_aliased { Err(VerifyError::Aliased(index)) } else { Ok(()) }
        };
        let mut touches = Vec::new();
        match &self.plan.steps[index] {
            Step::Host { inputs, outputs } => {
                for (ids, writes) in [(inputs, false), (outputs, true)] {
                    for &id in ids {
                        touches.push(Touch { id, buffer: self.buffer(id)?, writes });
                    }
                }
                exclusive(&touches)?;
            }
            Step::Kernels { tasks, .. } => {
                for call in tasks.iter().flatten() {
                    let before = touches.len();
                    self.call(call, &mut touches)?;
                    exclusive(&touches[before..])?;
                }
            }
        }
        touches.iter().for_each(|touch| is_written[touch.id.0] |= touch.writes);

        let Step::Kernels { tasks, pitch } = &self.plan.steps[index] else { return Ok(()) };
        if tasks.len() < 2 {
            return Ok(());
        }
        let shared = |id: BufferId| self.plan.buffers[id.0].region != Region::Scratch;
        touches.retain(|touch| shared(touch.id));
        exclusive(&touches)?;
        let written = touches.iter().filter(|touch| touch.writes).map(|touch| touch.span(touch.id.0));
        if owners_overlap(written) || !writes_are_disjoint(tasks, *pitch, self.footprints, shared) {
            return Err(VerifyError::Race(index));
        }
        Ok(())
    }

    /// Checks the bounds of a call, and adds what it touches.
    fn call(&self, call: &Call, touches: &mut Vec<Touch>) -> Result<(), VerifyError> {
        let footprint = self.footprints.get(call.kernel).ok_or(VerifyError::Dangling("kernel"))?;
        if footprint.parameters.len() != call.arguments.len() {
            return Err(VerifyError::Dangling("parameter"));
        }
        for (argument, Reach { read, written, .. }) in call.arguments.iter().zip(&footprint.parameters) {
            let (id, buffer) = (argument.buffer, self.buffer(argument.buffer)?);
            for (range, slack, writes) in [(read, SLACK, false), (written, 0, true)] {
                let Some(reach) = range.as_ref().map(|range| shifted(range, argument.offset)) else {
                    continue;
                };
                if reach.start < 0 || reach.end > buffer.bytes as i128 + slack as i128 {
                    let (kernel, bytes) = (call.kernel, buffer.bytes);
                    return Err(VerifyError::OutOfBounds { kernel, buffer: id.0, reach, bytes });
                }
                touches.push(Touch { id, buffer, writes });
            }
        }
        Ok(())
    }

    fn controls(&self, controls: &[Control]) -> Result<(), VerifyError> {
        controls.iter().try_for_each(|control| match control {
            Control::Step(index) if *index < self.plan.steps.len() => Ok(()),
            Control::Step(_) => Err(VerifyError::Dangling("step")),
            Control::If { condition, then: first, otherwise: second }
            | Control::While { condition, test: first, body: second } => {
                if self.buffer(*condition)?.bytes == 0 {
                    return Err(VerifyError::Dangling("condition"));
                }
                self.controls(first).and_then(|()| self.controls(second))
            }
        })
    }
}
