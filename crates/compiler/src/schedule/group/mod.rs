//! Decides which nests run together, and cuts each such group into chunks and bands.
//!
//! The nests are taken from last to first. Each that is left becomes the root of a group, which takes in the
//! writers of one temporary after another, for as long as they may wait and the cost model says that it pays. So a
//! projection takes in the depthwise convolution before it, and that its padded input, unless neighbouring bands would
//! repeat too much of it. Likewise a few rows go through all the sweeps of a norm, or through the whole of attention.
//!
//! Each temporary that a group leaves whole has a [`Refusal`], which the schedule's text shows.

mod band;
mod chunk;
mod dataflow;
mod summary;

use std::rc::Rc;

pub(super) use band::Band;
use band::Pipeline;
pub(crate) use chunk::Sharing;
use dataflow::{Dataflow, Users};
use fusenest_kernel::Target;
pub(super) use summary::{Slice, Summary};

use crate::cost::{Apart, CostModel, WORTH_HALVING};
use crate::legalize::LegalNest;
use crate::loops::{Buffer, BufferId, Buffers, Program, Role};

/// Each nest that joins has the whole group cut anew.
const MAX_NESTS: usize = 32;

/// Each band is a few calls in the plan. Past this many, buffers are made whole.
const MAX_BANDS: usize = 1 << 18;

/// Why a group does not make a temporary band by band.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("other steps use it too")]
    Shared,
    #[error("it is written again after it is read")]
    Rewritten,
    #[error("what it is made from is overwritten first")]
    OperandOverwritten,
    #[error("every element of it must be checked")]
    Checked,
    #[error("it stays in the first cache as it is")]
    Small,
    #[error("the step has enough nests")]
    ManyNests,
    #[error("the program has enough bands")]
    ManyBands,
    #[error("its bands would hardly be smaller")]
    LargeBands,
    #[error("neighbouring bands would repeat its sums")]
    Overlapping,
    #[error("what it is made from is larger, and needs bands of its own")]
    OtherBands,
    #[error("bands would repeat more than they save")]
    Slower,
}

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
    /// The temporaries that it reads, and that earlier steps make whole.
    pub(super) refused: Vec<(BufferId, Refusal)>,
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

    fn bands(&self) -> usize {
        self.chunks.iter().map(Vec::len).sum()
    }

    fn cycles(&self, costs: CostModel) -> f64 {
        self.chunks.iter().flatten().map(|band| self.pipeline.cycles(band, costs)).sum()
    }

    /// Whether several bands compute the same points of a nest that `counts`, from the `first` on.
    fn repeats(&self, first: usize, counts: impl Fn(&Summary) -> bool) -> bool {
        let points = |nest: usize, slice: &Slice| match nest >= first && counts(&self.nests()[nest]) {
            true => slice.iter().map(ExactSizeIterator::len).product(),
            false => 0,
        };
        let shares = self.chunks.iter().flatten().flat_map(|band| &band.shares);
        let computed: usize = shares.map(|share| points(share.nest, &share.slice)).sum();
        computed > self.nests().iter().enumerate().map(|(nest, summary)| points(nest, &summary.whole())).sum()
    }

    /// How many of its nests access `buffer`.
    fn users(&self, buffer: BufferId) -> usize {
        self.nests().iter().filter(|nest| nest.buffers().any(|other| other == buffer)).count()
    }
}

/// With `is_threaded`, large groups are cut into chunks.
pub(crate) fn group(program: Program<LegalNest>, target: &Target, is_threaded: bool) -> Program<Banded> {
    let mut grouper = Grouper { costs: CostModel(target), is_threaded, users: Users::of(&program), bands: 0 };
    program.map_runs(|nests, buffers| grouper.groups(nests, buffers))
}

struct Grouper<'a> {
    costs: CostModel<'a>,
    is_threaded: bool,
    users: Users,
    /// The bands of all groups so far.
    bands: usize,
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    if condition { Ok(()) } else { Err(refusal) }
}

/// The operands of some nests, the largest last. That one and what it is made from get the first say in how bands are
/// cut, as attention's scores must before its values.
fn by_size(nests: &[Rc<Summary>], buffers: &Buffers) -> Vec<BufferId> {
    let mut operands = Vec::from_iter(nests.iter().flat_map(|nest| nest.operands()));
    operands.sort_by_key(|&operand| (buffers[operand].bytes, operand));
    operands.dedup();
    operands
}

impl Grouper<'_> {
    /// The groups of some nests that run one after the other, in order.
    fn groups(&mut self, nests: Vec<LegalNest>, buffers: &Buffers) -> Vec<Banded> {
        let nests = Vec::from_iter(nests.into_iter().map(|nest| Rc::new(Summary::new(nest, self.costs))));
        let (dataflow, mut is_taken) = (Dataflow::new(&nests), vec![false; nests.len()]);
        let mut groups = Vec::new();
        for root in (0..nests.len()).rev() {
            if is_taken[root] {
                continue;
            }
            let (mut group, mut refused) = (self.alone(&nests[root]), Vec::new());
            let mut pending = by_size(&nests[root..=root], buffers);
            while let Some(buffer) = pending.pop() {
                let places = dataflow.writers(buffer);
                if !self.users.is_temporary(buffer) || places.first().is_none_or(|&first| is_taken[first]) {
                    continue;
                }
                let writers = Vec::from_iter(places.iter().map(|&place| Rc::clone(&nests[place])));
                let is_private = self.users.count(buffer) == group.users(buffer) + writers.len();
                let larger = require(is_private, Refusal::Shared)
                    .and_then(|()| dataflow.may_wait(buffer, root, buffers))
                    .and_then(|()| self.extended(&group, &writers, buffers));
                refused.retain(|&(other, _)| other != buffer);
                match larger {
                    Ok(larger) => {
                        pending.extend(by_size(&writers, buffers));
                        places.iter().for_each(|&place| is_taken[place] = true);
                        group = larger;
                    }
                    Err(refusal) => refused.push((buffer, refusal)),
                }
            }
            self.bands += group.bands();
            groups.push(Banded { refused, ..group });
        }
        groups.reverse();
        groups
    }

    fn alone(&self, nest: &Rc<Summary>) -> Banded {
        self.cut(Pipeline::of(nest))
    }

    fn cut(&self, pipeline: Pipeline) -> Banded {
        let (chunks, sharing) = chunk::chunks(&pipeline, self.costs, self.is_threaded);
        let chunks = chunks.into_iter().map(|chunk| pipeline.bands(chunk, self.costs)).collect();
        Banded { pipeline, chunks, sharing, refused: Vec::new() }
    }

    /// `group` with the `writers` of one more buffer, if that is better than running them beforehand.
    fn extended(
        &self,
        group: &Banded,
        writers: &[Rc<Summary>],
        buffers: &Buffers,
    ) -> Result<Banded, Refusal> {
        require(group.nests().len() + writers.len() <= MAX_NESTS, Refusal::ManyNests)?;
        require(self.bands < MAX_BANDS, Refusal::ManyBands)?;
        let (costs, Buffer { bytes, role }) = (self.costs, &buffers[writers[0].target]);
        let Common { operand_bytes, swept } = self.common_operands(group, writers, buffers);
        let is_map = writers.iter().all(|writer| writer.is_map());
        let summarized = self.summarized_bytes(group, writers, buffers);
        let is_statistic = summarized.is_some();
        let is_staging = matches!(role, Role::Staging);
        let could_pay = match is_staging {
            // It is made for this reader in any case.
            true => is_map || self.is_threaded || *bytes > costs.small_scratch() || operand_bytes > 0,
            false => is_statistic || !costs.needs_no_bands(*bytes),
        };
        require(could_pay, Refusal::Small)?;

        let larger = self.cut(group.pipeline.with(writers, swept));
        require(self.fits(&larger, buffers), Refusal::LargeBands)?;
        require(!self.needs_other_bands(&larger, writers, buffers), Refusal::OtherBands)?;
        if !is_staging {
            let window = larger.staged().last().map_or(0, |staged| staged.bytes);
            require(is_statistic || (window as f64) < WORTH_HALVING * *bytes as f64, Refusal::LargeBands)?;
            require(!larger.repeats(group.nests().len(), Summary::has_reduction), Refusal::Overlapping)?;
        }

        // A writer would give up its threads by joining a group that has none.
        let is_chunked = larger.chunks.len() > 1;
        let on_its_own = |writer| match self.alone(writer) {
            alone if is_chunked => alone.cycles(costs),
            alone => costs.shared(alone.cycles(costs), alone.chunks.len()),
        };
        let cycles = writers.iter().map(on_its_own).sum();
        let apart = costs.apart(Apart { cycles, is_map, bytes: *bytes, operand_bytes, is_chunked });
        // A statistic is what keeps its operand out of the group, so its calls are taken on trust. If its bands have no
        // halo for the rest to follow, it also counts as saving that operand's trip.
        let calls = if is_statistic { (larger.bands() * writers.len()) as f64 * costs.call() } else { 0.0 };
        let saved = summarized.filter(|_| !larger.repeats(group.nests().len(), |_| true));
        let credit = calls + saved.map_or(0.0, |bytes| costs.round_trip(bytes));
        require(
            larger.cycles(costs)
                <= costs.most_cycles(group.cycles(costs) + apart + credit, operand_bytes.max(*bytes)),
            Refusal::Slower,
        )?;
        Ok(larger)
    }

    /// Whether the bands of `group` would each reach through most of a large temporary that its `writers` read. A row
    /// of attention's joined heads, for one, needs scores of every head.
    fn needs_other_bands(&self, group: &Banded, writers: &[Rc<Summary>], buffers: &Buffers) -> bool {
        let least = self.costs.cached_buffer().max(buffers[writers[0].target].bytes);
        let mut operands = writers.iter().flat_map(|writer| writer.operands());
        operands.any(|operand| {
            let (bytes, band) = (buffers[operand].bytes, &group.chunks[0][0]);
            self.users.is_temporary(operand)
                && bytes > least
                && 2 * group.pipeline.reach(band, operand) >= bytes
        })
    }

    /// If `writers` make a few numbers for each row of something large, which the group sweeps over: its bytes.
    fn summarized_bytes(&self, group: &Banded, writers: &[Rc<Summary>], buffers: &Buffers) -> Option<usize> {
        let is_sweep = |nest: &&Rc<Summary>| nest.legal.product().is_none();
        let swept = group.nests().iter().filter(is_sweep).flat_map(|nest| nest.operands());
        let bytes = swept.filter(|&id| !buffers.is_constant(id)).map(|id| buffers[id].bytes).max()?;
        let is_large = !self.costs.needs_no_bands(bytes) && bytes > buffers[writers[0].target].bytes;
        (is_large && writers.iter().all(|writer| is_sweep(&writer))).then_some(bytes)
    }

    /// An operand of the `writers` that the group reads too need not come from far again, if it can be staged in
    /// turn or is swept by rows.
    fn common_operands(&self, group: &Banded, writers: &[Rc<Summary>], buffers: &Buffers) -> Common {
        let sweeps = writers.iter().all(|writer| writer.is_plain_reduction());
        let mut common = Common::default();
        for operand in writers.iter().flat_map(|writer| writer.operands()).filter(|&it| group.users(it) > 0) {
            let is_swept = sweeps && buffers[operand].bytes > self.costs.cached_buffer();
            if is_swept || self.users.is_temporary(operand) {
                common.operand_bytes = common.operand_bytes.max(buffers[operand].bytes);
            }
            common.swept.extend(is_swept.then_some(operand));
        }
        common
    }

    /// Whether the group's scratch is small, or at least much smaller than the buffers that it stands for. Bands that
    /// repeat nothing have nothing to lose while it stays cached.
    fn fits(&self, group: &Banded, buffers: &Buffers) -> bool {
        let scratch: usize = group.staged().map(|staged| staged.bytes).sum();
        let whole = group.staged().map(|staged| buffers[staged.buffer].bytes).fold(0, usize::saturating_add);
        scratch <= self.costs.most_scratch(group.pipeline.staged.len(), whole)
            || (scratch <= self.costs.cached_buffer() && !group.repeats(0, |_| true))
    }
}

/// What some writers and a group both read.
#[derive(Default)]
struct Common {
    /// The largest such buffer.
    operand_bytes: usize,
    /// Those that a band has to keep its part of in the cache.
    swept: Vec<BufferId>,
}
