//! Cuts each straight run of layers into bands.
//!
//! A long band has no tensor between its layers, but holds all of its rings at once. So early layers,
//! whose images are large, belong together, and late ones do not. Dynamic programming finds the lowest
//! peak that the whole program can keep to, and then the bands that stream least within it.

use super::timeline::{Layer, Straight, Timeline};
use super::{Band, Control, Ring};

/// The most layers and stages in a band, which bounds the time that the search takes.
const MAX_LAYERS: usize = 16;
const MAX_STAGES: usize = 128;

/// The shares of the peak that bands try to stay below. Where many come near it, their buffers seldom pack
/// without gaps.
const COMFORTABLE_PERCENTS: [usize; 4] = [100, 90, 75, 50];

/// A band that a partition may choose.
struct Candidate {
    /// The position of its first layer in the run.
    first: usize,
    footprint: usize,
    band: Band,
}

/// For each layer of a run, the bands that end with it.
type Candidates = Vec<Vec<Candidate>>;

/// The lowest peak, and partitions that have it. Each streams more than the one before, to leave more room.
pub(super) fn partitions(
    timeline: &Timeline,
    blocks: &[Control<Straight>],
) -> (usize, Vec<Vec<Control<Band>>>) {
    let blocks = Control::flat_map(blocks, &|layers| vec![candidates(timeline, layers)]);
    let peak = Control::leaves(&blocks).into_iter().map(lowest_peak).max().unwrap_or(0);
    let partition = |percent: usize| {
        Control::flat_map(&blocks, &|candidates| {
            cheapest_within(candidates, peak, peak / 100 * percent + peak % 100)
        })
    };
    let mut all = Vec::from(COMFORTABLE_PERCENTS.map(partition));
    all.dedup_by_key(|run| {
        Vec::from_iter(Control::leaves(run).iter().map(|band| (band.stages.end, band.ticks())))
    });
    (peak, all)
}

fn candidates(timeline: &Timeline, layers: &[Layer]) -> Candidates {
    let has_rows = |layer: &Layer| timeline.stages[layer.clone()].iter().any(|stage| stage.by_row.is_some());
    let candidate =
        |first: usize, band: Band| Candidate { first, footprint: footprint(timeline, &band), band };
    let mut all: Candidates = Vec::new();
    for (last, layer) in layers.iter().enumerate() {
        let mut ending = vec![candidate(last, Band::plain(timeline, layer.clone()))];
        // A band that needs as much as its layers would without it is no use.
        let mut unstreamed = ending[0].footprint;
        for first in (0..=last).rev().take(MAX_LAYERS).take_while(|&first| has_rows(&layers[first])) {
            let stages = layers[first].start..layer.end;
            let band = (stages.len() <= MAX_STAGES).then(|| Band::streamed(timeline, stages));
            let Some(band) = band.flatten() else { break };
            unstreamed = unstreamed.max(all.get(first).map_or(0, |earlier| earlier[0].footprint));
            ending.extend(Some(candidate(first, band)).filter(|new| new.footprint < unstreamed));
        }
        all.push(ending);
    }
    all
}

fn lowest_peak(candidates: &Candidates) -> usize {
    // The lowest peak of the first so many layers.
    let mut peaks = vec![0];
    for ending in candidates {
        let lowest = ending.iter().map(|candidate| peaks[candidate.first].max(candidate.footprint)).min();
        peaks.extend(lowest);
    }
    peaks[candidates.len()]
}

/// What streaming costs, in bytes moved.
fn overhead(band: &Band) -> usize {
    /// Calling a stage for one row, with the narrower tiles that a row allows.
    const TURN: usize = 256;
    let slid = |ring: &Ring| ring.slides.map_or(0, |slides| slides.count * (ring.bytes - ring.step as usize));
    band.rings.iter().map(slid).sum::<usize>()
        + band.cadences.iter().map(|each| each.count * TURN).sum::<usize>()
}

/// The bands within `peak` that have the fewest bytes above `comfortable`, and then the least overhead.
fn cheapest_within(candidates: &Candidates, peak: usize, comfortable: usize) -> Vec<Band> {
    // For the first so many layers: those two costs, and the candidate that they end with.
    let mut best: Vec<Option<([usize; 2], usize)>> = vec![Some(([0; 2], 0))];
    for ending in candidates {
        let fitting = ending.iter().enumerate().filter(|(_, candidate)| candidate.footprint <= peak);
        let totals = fitting.filter_map(|(index, Candidate { first, footprint, band })| {
            let ([excess, before], _) = best[*first]?;
            Some(([excess + footprint.saturating_sub(comfortable), before + overhead(band)], index))
        });
        best.push(totals.min());
    }
    let (mut bands, mut end) = (Vec::new(), candidates.len());
    while end > 0 {
        let (_, index) = best[end].expect("some partition has the lowest peak");
        let chosen = &candidates[end - 1][index];
        bands.push(chosen.band.clone());
        end = chosen.first;
    }
    bands.reverse();
    bands
}

/// The bytes that the arena must hold while a band runs, if they can be packed without gaps.
pub(super) fn footprint(timeline: &Timeline, band: &Band) -> usize {
    let period = timeline.period(&band.stages);
    let whole = timeline.bytes_alive(&period);
    let replaced: usize = band.rings.iter().map(|ring| timeline.tenant(ring.buffer).bytes).sum();
    let rings_at = |moment: usize| {
        let is_held =
            |ring: &&Ring| !ring.is_transient || timeline.tenant(ring.buffer).life.contains(&moment);
        band.rings.iter().filter(is_held).map(|ring| ring.bytes).sum::<usize>()
    };
    let shared = band.overlaps.iter().map(|overlap| {
        let [made, used] = [overlap.made, overlap.used].map(|buffer| timeline.tenant(buffer).bytes);
        made.saturating_sub(overlap.lead).min(used)
    });
    whole - replaced - shared.max().unwrap_or(0) + period.map(rings_at).max().unwrap_or(0)
}
