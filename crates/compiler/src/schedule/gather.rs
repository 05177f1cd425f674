//! Decides which nests join the group of the nest that they stage for.

use rustc_hash::FxHashMap;

use super::band::{Banded, Group, LARGE_SCRATCH, SMALL_SCRATCH};
use super::outline::Outline;
use crate::loops::{BufferId, Buffers, Program, Role};

/// A buffer of more bytes does not stay in the second-level cache.
const CACHED: usize = 128 << 10;

/// What it costs threads to meet, in the units of [`Outline::cost`].
const MEETING: u128 = 1 << 17;

const MAX_NESTS: usize = 32;

/// Each band is a few calls in the plan. Past this many, buffers are made whole.
const MAX_BANDS: usize = 1 << 18;

/// How many nests access each staging buffer, in the whole program.
pub(super) struct Stagings(FxHashMap<BufferId, usize>);

impl Stagings {
    pub fn of(program: &Program) -> Self {
        let mut users = FxHashMap::default();
        for buffer in program.nests().into_iter().flat_map(|nest| nest.buffers()) {
            if matches!(program.buffers[buffer].role, Role::Staging) {
                *users.entry(buffer).or_default() += 1;
            }
        }
        Self(users)
    }

    /// The groups of some nests that run one after the other, in order.
    pub fn gather<'a>(&self, nests: &'a [Outline], buffers: &Buffers, threads: usize) -> Vec<Banded<'a>> {
        let mut writers: FxHashMap<BufferId, Vec<&Outline>> = FxHashMap::default();
        for nest in nests.iter().filter(|nest| self.0.contains_key(&nest.target)) {
            writers.entry(nest.target).or_default().push(nest);
        }
        let (mut groups, mut bands) = (Vec::new(), 0);
        for root in nests.iter().rev() {
            if self.0.contains_key(&root.target) && !writers.contains_key(&root.target) {
                continue;
            }
            // Take in the writers of one staging buffer after another, for as long as that pays.
            let mut best = Group { nests: vec![root], staged: Vec::new() }.banded(threads);
            let mut pending: Vec<_> = root.buffers().filter(|&buffer| buffer != root.target).collect();
            while let Some(buffer) = pending.pop().filter(|_| bands < MAX_BANDS) {
                let Some(own) = writers.get(&buffer) else { continue };
                let readers =
                    best.group.nests.iter().filter(|nest| nest.buffers().any(|other| other == buffer));
                let is_private = self.0.get(&buffer) == Some(&(readers.count() + own.len()));
                if let Some(larger) = is_private.then(|| extended(&best, own, buffers, threads)).flatten() {
                    pending.extend(own.iter().flat_map(|nest| nest.buffers()));
                    writers.remove(&buffer);
                    best = larger;
                }
            }
            bands += best.tasks.iter().map(Vec::len).sum::<usize>();
            groups.push(best);
        }
        groups.reverse();
        groups
    }
}

/// A group with the `writers` of one more buffer, if that is better than running them beforehand.
fn extended<'a>(
    group: &Banded<'a>,
    writers: &[&'a Outline],
    buffers: &Buffers,
    threads: usize,
) -> Option<Banded<'a>> {
    let bytes = buffers[writers[0].target].bytes;
    let is_cheap = writers
        .iter()
        .all(|outline| matches!(&outline.nest.parts[..], [part] if part.body.reduction().is_none()));
    let could_pay = is_cheap || threads > 1 || bytes > SMALL_SCRATCH;
    if !could_pay || group.group.nests.len() + writers.len() > MAX_NESTS {
        return None;
    }
    let mut larger = group.group.clone();
    larger.nests.extend(writers.iter().rev());
    larger.staged.push(writers[0].target);
    let larger = larger.banded(threads);

    let (scratch, staged) = (larger.scratch().sum::<usize>(), &larger.group.staged);
    let whole = staged.iter().map(|&buffer| buffers[buffer].bytes).fold(0, usize::saturating_add);
    let is_much_smaller =
        if staged.len() == 1 { scratch <= whole / 2 } else { scratch <= (whole / 16).min(2 * CACHED) };
    let apart: u128 = writers.iter().map(|nest| nest.cost(&nest.whole())).sum();
    let traffic = bytes as u128 * if bytes > CACHED { 24 } else { 6 };
    let saving =
        traffic + if is_cheap { 2 * apart } else { 0 } + if larger.tasks.len() > 1 { MEETING } else { 0 };
    ((scratch <= LARGE_SCRATCH || is_much_smaller) && larger.cost() <= group.cost() + apart + saving)
        .then_some(larger)
}
