//! Makes staging buffers band by band, just ahead of the nest that reads them, so that they stay in
//! the cache and take only a little scratch memory on each thread.
//!
//! A group is a root nest and the nests that stage for it. A band is a range of the root's outer loop,
//! with each staging nest cut down to what that range reads.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::split::{self, Split};
use crate::loops::{BufferId, Buffers, Nest, Program, Role, Stmt};

/// The scratch that fits the first-level cache beside a panel of weights.
const SMALL_SCRATCH: usize = 16 << 10;

/// The scratch that a band may take to repeat less work, or to read its weights less often.
const LARGE_SCRATCH: usize = 64 << 10;

/// A buffer of more bytes does not stay in the second-level cache.
const CACHED: usize = 128 << 10;

/// What it costs threads to meet, in the units of [`Nest::cost`].
const MEETING: usize = 1 << 17;

const MAX_NESTS: usize = 32;

/// How many nests read and write each staging buffer.
pub(super) struct Stagings(FxHashMap<BufferId, (usize, usize)>);

impl Stagings {
    pub fn of(program: &Program) -> Self {
        let mut counts: FxHashMap<BufferId, (usize, usize)> = FxHashMap::default();
        for nest in program.nests() {
            for buffer in
                nest.buffers().into_iter().filter(|&id| matches!(program.buffers[id].role, Role::Staging))
            {
                let (readers, writers) = counts.entry(buffer).or_default();
                *if buffer == nest.target() { writers } else { readers } += 1;
            }
        }
        Self(counts)
    }
}

/// A group's nests, cut down to one band.
pub(super) struct Band {
    pub nests: Vec<Nest>,
    /// For each staged buffer, the byte of it that its scratch starts with.
    pub starts: Vec<i64>,
}

pub(super) struct Group {
    /// In order, ending with the root.
    pub nests: Vec<Nest>,
    /// Each buffer that is made in bands, and the scratch that it takes.
    pub staged: Vec<(BufferId, usize)>,
    pub tasks: Vec<Vec<Band>>,
    pub pitch: Option<usize>,
}

pub(super) enum Item {
    Group(Group),
    Other(Stmt),
}

/// The statements of a block, with its nests gathered in groups.
pub(super) fn gather(stmts: Vec<Stmt>, stagings: &Stagings, buffers: &Buffers, threads: usize) -> Vec<Item> {
    let mut writers: FxHashMap<BufferId, Vec<usize>> = FxHashMap::default();
    for (position, stmt) in stmts.iter().enumerate() {
        if let Stmt::Nest(nest) = stmt {
            writers.entry(nest.target()).or_default().push(position);
        }
    }
    let mut stmts: Vec<_> = stmts.into_iter().map(Some).collect();
    let mut items = Vec::new();
    while let Some(stmt) = stmts.pop() {
        let root = match stmt {
            Some(Stmt::Nest(root)) => root,
            other => {
                items.extend(other.map(Item::Other));
                continue;
            }
        };
        let nest_at = |position: usize| match stmts.get(position) {
            Some(Some(Stmt::Nest(nest))) => Some(nest),
            _ => None,
        };
        // Take in the writers of one staging buffer after another, for as long as that pays.
        let mut candidate = Candidate { stages: Vec::new(), root: &root, staged: Vec::new() };
        let (mut best, mut taken) = (candidate.schedule(threads), Vec::new());
        let mut pending = root.buffers();
        while let Some(buffer) = pending.pop() {
            let Some(&(readers, count)) =
                stagings.0.get(&buffer).filter(|_| !candidate.staged.contains(&buffer))
            else {
                continue;
            };
            let own: Vec<_> = writers
                .get(&buffer)
                .into_iter()
                .flatten()
                .filter_map(|&at| Some((at, nest_at(at)?)))
                .collect();
            let nests = candidate.stages.iter().copied().chain([&root]);
            let is_private =
                own.len() == count && nests.filter(|nest| nest.span(buffer).is_some()).count() == readers;
            let is_cheap =
                own.iter().all(|(_, nest)| nest.parts.len() == 1 && nest.parts[0].body.reduction().is_none());
            let pays = is_cheap || threads > 1 || buffers[buffer].bytes > SMALL_SCRATCH;
            if !is_private || !pays || buffer == root.target() || candidate.stages.len() + count > MAX_NESTS {
                continue;
            }
            let mut larger = candidate.clone();
            larger.stages.splice(0..0, own.iter().map(|&(_, nest)| nest));
            larger.staged.push(buffer);
            let group = larger.schedule(threads);
            let (bytes, apart) = (buffers[buffer].bytes, cost(own.iter().map(|&(_, nest)| nest)));
            let saving = bytes.saturating_mul(if bytes > CACHED { 24 } else { 6 })
                + MEETING * usize::from(group.tasks.len() > 1);
            if group.is_small(buffers)
                && group.cost() <= best.cost() + apart * if is_cheap { 3 } else { 1 } + saving as u128
            {
                pending.extend(own.iter().flat_map(|(_, nest)| nest.buffers()));
                taken.extend(own.iter().map(|&(at, _)| at));
                (candidate, best) = (larger, group);
            }
        }
        items.push(Item::Group(best));
        taken.into_iter().for_each(|position| stmts[position] = None);
    }
    items.reverse();
    items
}

impl Group {
    fn cost(&self) -> u128 {
        cost(self.tasks.iter().flatten().flat_map(|band| &band.nests))
    }

    /// Whether its scratch is small, or at least much smaller than what it stands in for.
    fn is_small(&self, buffers: &Buffers) -> bool {
        let scratch: usize = self.staged.iter().map(|&(_, bytes)| bytes).sum();
        let whole =
            self.staged.iter().map(|&(buffer, _)| buffers[buffer].bytes).fold(0, usize::saturating_add);
        scratch <= LARGE_SCRATCH
            || (scratch <= whole / 2
                && (self.staged.len() == 1 || scratch <= whole / 16 && scratch <= 2 * CACHED))
    }
}

/// The work of some calls, each of which also has to fetch its weights.
fn cost<'a>(nests: impl Iterator<Item = &'a Nest>) -> u128 {
    nests.map(|nest| nest.cost() as u128 + 2 * nest.weight_bytes() as u128).sum()
}

#[derive(Clone)]
struct Candidate<'a> {
    /// The nests that write the staged buffers, each before its readers.
    stages: Vec<&'a Nest>,
    root: &'a Nest,
    staged: Vec<BufferId>,
}

impl Candidate<'_> {
    fn schedule(&self, threads: usize) -> Group {
        let nests: Vec<Nest> = self.stages.iter().copied().chain([self.root]).cloned().collect();
        let cost = nests.iter().map(Nest::cost).fold(0, usize::saturating_add);
        let Split { shares, pitch } = split::split(self.root, split::worthwhile(cost, threads));
        let mut staged: Vec<_> = self.staged.iter().map(|&buffer| (buffer, 0)).collect();
        let mut tasks = Vec::new();
        for share in shares {
            let mut roots = Vec::new();
            self.cut(share, 0, &mut roots);
            let band = |root: Nest| {
                let (nests, windows) = self.band(root);
                staged
                    .iter_mut()
                    .zip(&windows)
                    .for_each(|((_, bytes), window)| *bytes = length(window).max(*bytes));
                Band { nests, starts: windows.iter().map(|window| window.start).collect() }
            };
            tasks.push(roots.into_iter().map(band).collect());
        }
        Group { nests, staged, tasks, pitch }
    }

    /// The nests for a part of the root, and the bytes that they touch of each staged buffer.
    fn band(&self, root: Nest) -> (Vec<Nest>, Vec<Range<i64>>) {
        let hull = |nests: &[Nest], buffer: BufferId, is_counted: &dyn Fn(&Nest) -> bool| {
            let spans = nests.iter().filter(|nest| is_counted(nest)).filter_map(|nest| nest.span(buffer));
            spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
        };
        let mut nests = vec![root];
        for stage in self.stages.iter().rev() {
            let needed = hull(&nests, stage.target(), &|nest| nest.target() != stage.target());
            nests.extend(clipped(stage, &needed));
        }
        nests.reverse();
        let windows = self.staged.iter().map(|&buffer| hull(&nests, buffer, &|_| true)).collect();
        (nests, windows)
    }

    fn scratch(&self, root: &Nest, dim: usize, iterations: Range<usize>) -> usize {
        let mut root = root.clone();
        root.restrict(dim, iterations);
        self.band(root).1.iter().map(length).sum()
    }

    /// Cuts `root` along its loops from `dim` on until each part's scratch is small.
    fn cut(&self, root: Nest, dim: usize, parts: &mut Vec<Nest>) {
        let Some(&extent) = root.extents().get(dim).filter(|_| !self.staged.is_empty()) else {
            return parts.push(root);
        };
        let (whole, middle) = (self.scratch(&root, dim, 0..extent), extent / 2);
        let single = self.scratch(&root, dim, middle..middle + 1);
        if whole <= SMALL_SCRATCH * 3 / 2 || (extent > 1 && 10 * single > 9 * whole) {
            return parts.push(root);
        }
        let slope = (whole - single.min(whole)).div_ceil(extent.max(2) - 1).max(1);
        let overlap = single.saturating_sub(slope);
        let weights = self.stages.iter().copied().chain([&root]).map(Nest::weight_bytes).sum::<usize>();
        let budget = (8 * overlap).max(2 * weights).clamp(SMALL_SCRATCH, LARGE_SCRATCH);
        let most = budget.saturating_sub(single) / slope + 1;
        let even = extent.div_ceil(extent.div_ceil(most));
        // Twelve rows fill whole tiles of any height.
        let height = if even >= 24 && even < extent { even / 12 * 12 } else { even };
        for start in (0..extent).step_by(height) {
            let mut part = root.clone();
            part.restrict(dim, start..extent.min(start + height));
            if single > budget && height == 1 && self.shrinks(&part, dim + 1, single) {
                self.cut(part, dim + 1, parts)
            } else {
                parts.push(part)
            }
        }
    }

    /// Whether halving a loop about halves the scratch.
    fn shrinks(&self, root: &Nest, dim: usize, scratch: usize) -> bool {
        root.extents()
            .get(dim)
            .is_some_and(|&extent| extent == 1 || 10 * self.scratch(root, dim, 0..extent / 2) < 7 * scratch)
    }
}

fn length(bytes: &Range<i64>) -> usize {
    (bytes.end - bytes.start) as usize
}

/// The iterations of a nest's outer loops that write any of these bytes of its target.
fn clipped(nest: &Nest, bytes: &Range<i64>) -> Option<Nest> {
    let mut nest = nest.clone();
    for dim in 0..nest.extents().len() {
        let (part, extent) = (&nest.parts[0], nest.extents()[dim]);
        let stride = part.store().strides[dim] * part.body[part.body.root()].lane.size() as i64;
        if stride <= 0
            || nest.parts.iter().any(|other| other.store().strides[dim] != part.store().strides[dim])
        {
            break;
        }
        let all = nest.span(nest.target())?;
        let first_end = all.end - (extent as i64 - 1) * stride;
        let first = ((bytes.start - first_end).div_euclid(stride) + 1).max(0);
        let past = ((bytes.end - 1 - all.start).div_euclid(stride) + 1).min(extent as i64);
        if first >= past {
            return None;
        }
        nest.restrict(dim, first as usize..past as usize);
        if past - first > 1 {
            break;
        }
    }
    nest.span(nest.target())
        .is_some_and(|written| written.start < bytes.end && bytes.start < written.end)
        .then_some(nest)
}
