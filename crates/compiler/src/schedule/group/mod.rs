//! Decides which nests run together, and cuts each such group into chunks and bands.
//!
//! The nests are taken from last to first. Each that is left becomes the root of a group, which takes in the
//! writers of one staging buffer after another, for as long as the cost model says that it pays. So a projection
//! takes in the depthwise convolution before it, and that its padded input, unless neighbouring bands would
//! repeat too much of it.

mod band;
mod chunk;
mod summary;

use std::rc::Rc;

pub(super) use band::Band;
use band::Pipeline;
pub(crate) use chunk::Sharing;
use fusenest_kernel::Target;
use rustc_hash::FxHashMap;
pub(super) use summary::{Slice, Summary};

use crate::cost::CostModel;
use crate::legalize::LegalNest;
use crate::loops::{BufferId, Buffers, Program, Role};

/// Each nest that joins has the whole group cut anew.
const MAX_NESTS: usize = 32;

/// Each band is a few calls in the plan. Past this many, buffers are made whole.
const MAX_BANDS: usize = 1 << 18;

/// A group whose scratch outgrows the caches must still be this many times smaller than its buffers.
const MUCH_SMALLER: usize = 16;

/// A buffer that is made band by band.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Staged {
    pub buffer: BufferId,
    /// The most of it that one band touches.
    pub bytes: usize,
}

/// Nests that run together, cut into chunks of bands.
pub(crate) struct Banded {
    pipeline: Pipeline,
    pub(super) chunks: Vec<Vec<Band>>,
    pub(super) sharing: Sharing,
}

impl Banded {
    /// The root, and then the writers of the staged buffers.
    pub(super) fn nests(&self) -> &[Rc<Summary>] {
        &self.pipeline.nests
    }

    pub(super) fn staged(&self) -> impl Iterator<Item = Staged> {
        self.pipeline.staged.iter().enumerate().map(|(index, &buffer)| {
            let bytes = self.chunks.iter().flatten().map(|band| band.window_bytes(index)).fold(0, usize::max);
            Staged { buffer, bytes }
        })
    }

    fn cycles(&self) -> f64 {
        self.chunks.iter().flatten().map(|band| self.pipeline.cycles(band)).sum()
    }
}

/// With `is_threaded`, large groups are cut into chunks.
pub(crate) fn group(program: Program<LegalNest>, target: &Target, is_threaded: bool) -> Program<Banded> {
    let mut users = FxHashMap::default();
    for buffer in program.nests().into_iter().flat_map(|legal| legal.nest.buffers()) {
        if matches!(program.buffers[buffer].role, Role::Staging) {
            *users.entry(buffer).or_default() += 1;
        }
    }
    let mut grouper = Grouper { costs: CostModel(target), is_threaded, users, bands: 0 };
    program.map_runs(|nests, buffers| grouper.groups(nests, buffers))
}

struct Grouper<'a> {
    costs: CostModel<'a>,
    is_threaded: bool,
    /// How many nests access each staging buffer, in the whole program.
    users: FxHashMap<BufferId, usize>,
    /// The bands of all groups so far.
    bands: usize,
}

impl Grouper<'_> {
    /// The groups of some nests that run one after the other, in order.
    fn groups(&mut self, nests: Vec<LegalNest>, buffers: &Buffers) -> Vec<Banded> {
        let nests = Vec::from_iter(nests.into_iter().map(|nest| Rc::new(Summary::new(nest, self.costs))));
        // The writers of each staging buffer that is in no group yet.
        let mut writers: FxHashMap<BufferId, Vec<Rc<Summary>>> = FxHashMap::default();
        for nest in nests.iter().filter(|nest| self.users.contains_key(&nest.target)) {
            writers.entry(nest.target).or_default().push(Rc::clone(nest));
        }
        let mut groups = Vec::new();
        for root in nests.iter().rev() {
            if self.users.contains_key(&root.target) && !writers.contains_key(&root.target) {
                continue;
            }
            let mut best = self.alone(root);
            let mut pending = Vec::from_iter(root.buffers().filter(|&buffer| buffer != root.target));
            while self.bands < MAX_BANDS
                && let Some(buffer) = pending.pop()
            {
                let Some(own) = writers.get(&buffer) else { continue };
                let readers = best.nests().iter().filter(|nest| nest.buffers().any(|other| other == buffer));
                let is_private = self.users[&buffer] == readers.count() + own.len();
                if is_private && let Some(larger) = self.extended(&best, own, buffers) {
                    pending.extend(own.iter().flat_map(|nest| nest.buffers()));
                    writers.remove(&buffer);
                    best = larger;
                }
            }
            self.bands += best.chunks.iter().map(Vec::len).sum::<usize>();
            groups.push(best);
        }
        groups.reverse();
        groups
    }

    fn alone(&self, nest: &Rc<Summary>) -> Banded {
        self.cut(Pipeline { nests: vec![Rc::clone(nest)], staged: Vec::new(), revisited: Vec::new() })
    }

    fn cut(&self, pipeline: Pipeline) -> Banded {
        let (chunks, sharing) = chunk::chunks(&pipeline, self.costs, self.is_threaded);
        let chunks = chunks.into_iter().map(|chunk| pipeline.bands(chunk, self.costs)).collect();
        Banded { pipeline, chunks, sharing }
    }

    /// `group` with the `writers` of one more buffer, if that is better than running them beforehand.
    fn extended(&self, group: &Banded, writers: &[Rc<Summary>], buffers: &Buffers) -> Option<Banded> {
        let (costs, buffer) = (self.costs, writers[0].target);
        let bytes = buffers[buffer].bytes;
        let is_map = writers.iter().all(|writer| writer.is_map());
        // An operand that the group reads too need not come from far again, if it can be staged or is swept by rows.
        let sweeps = writers.iter().all(|writer| writer.is_plain_reduction());
        let is_swept = |other: BufferId| sweeps && costs.is_distant(buffers[other].bytes);
        let operands = writers.iter().flat_map(|writer| writer.buffers()).filter(|&other| other != buffer);
        let shared = Vec::from_iter(operands.filter(|&other| {
            (self.users.contains_key(&other) || is_swept(other))
                && group.nests().iter().any(|nest| nest.buffers().any(|own| own == other))
        }));
        let shared_bytes = shared.iter().map(|&other| buffers[other].bytes).max();
        let could_pay = is_map || self.is_threaded || bytes > costs.small_scratch() || shared_bytes.is_some();
        if !could_pay || group.nests().len() + writers.len() > MAX_NESTS {
            return None;
        }
        let mut pipeline = group.pipeline.clone();
        pipeline.nests.extend(writers.iter().rev().cloned());
        pipeline.staged.push(buffer);
        pipeline.revisited.extend(shared.into_iter().filter(|&other| is_swept(other)));
        pipeline.revisited.retain(|&other| other != buffer);
        pipeline.revisited.sort_unstable();
        pipeline.revisited.dedup();
        let larger = self.cut(pipeline);

        let scratch: usize = larger.staged().map(|staged| staged.bytes).sum();
        let whole = larger.staged().map(|staged| buffers[staged.buffer].bytes).fold(0, usize::saturating_add);
        let is_much_smaller = match larger.pipeline.staged.len() {
            1 => scratch <= whole / 2,
            _ => scratch <= (whole / MUCH_SMALLER).min(costs.0.caches.second),
        };
        // A writer would give up its threads by joining a group that has none.
        let on_its_own = |writer| match self.alone(writer) {
            alone if larger.chunks.len() == 1 => costs.shared(alone.cycles(), alone.chunks.len()),
            alone => alone.cycles(),
        };
        let apart: f64 = writers.iter().map(on_its_own).sum();
        // A map on its own waits for memory, and takes about three times what its operations do.
        let apart = if is_map { 3.0 * apart } else { apart }
            + costs.round_trip(bytes)
            + costs.round_trip(shared_bytes.unwrap_or(0))
            + if larger.chunks.len() > 1 { costs.barrier() } else { 0.0 };
        let fits = scratch <= costs.large_scratch() || is_much_smaller;
        (fits && larger.cycles() <= group.cycles() + apart).then_some(larger)
    }
}
