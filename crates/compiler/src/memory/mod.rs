//! Schedules loops for a target whose goal is memory: one core, and one arena that holds everything.
//!
//! Each part of a nest is a [`Stage`]. Consecutive stages form a [`Band`], in which they take turns
//! row by row, so that a buffer between them shrinks to a [`Ring`] of the rows that are still needed.
//! Nothing is computed twice. What a band writes may also take the place of what it has finished reading.
//!
//! | Pass | What it does |
//! |---|---|
//! | [`narrow`] | Stores each temporary in the narrowest type that holds it |
//! | [`forward`] | Lets a result with several readers lie in the padded image or concatenation that copied it |
//! | [`accumulate`] | Lets a reduction of a whole image take its rows as they arrive |
//! | [`timeline`] | Numbers the stages, and finds how long each buffer lives |
//! | [`partition`] | Chooses the bands with the lowest peak |
//! | [`band`] | Times the rows of one band, and sizes its rings |
//! | [`place`] | Gives each buffer its offset in the arena |

mod accumulate;
mod band;
mod forward;
mod narrow;
mod partition;
mod place;
mod stage;
mod timeline;

use fusenest_graph::Origin;
use tracing::debug_span;

pub(crate) use self::band::{Band, Cadence, Ring};
pub(crate) use self::stage::Stage;
pub(crate) use self::timeline::Control;
use self::timeline::Timeline;
use crate::Interface;
use crate::loops::{Buffers, Program};

/// A program with its order and its addresses.
pub(crate) struct Schedule {
    pub buffers: Buffers,
    pub stages: Vec<Stage>,
    /// One run.
    pub run: Vec<Control<Band>>,
    /// For each buffer that is no constant, where it or its ring lies in the arena.
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
    /// The operators that run when the arena is fullest.
    pub peak: Vec<Origin>,
}

/// How much larger than a buffer the one that it is forwarded into may be: not at all, as by padding, or by
/// any amount. The larger one is then needed sooner, which may cost more than the copy did.
const GROWTHS: [f64; 3] = [0.0, 1.5, f64::INFINITY];

/// Placing takes time in the square of the buffers in the arena.
pub(crate) const MAX_BUFFERS: usize = 1 << 13;

/// Schedules a program that leaves nothing to the interpreter.
pub(crate) fn schedule(mut program: Program, interface: &Interface) -> Schedule {
    debug_span!("narrow").in_scope(|| narrow::narrow_temporaries(&mut program));
    let mut variants = Vec::from_iter(GROWTHS.map(|growth| {
        let mut program = program.clone();
        (debug_span!("forward").in_scope(|| forward::forward_copies(&mut program, growth)), program)
    }));
    variants.dedup_by_key(|(forwarded, _)| *forwarded);
    let schedules = variants.into_iter().rev().map(|(_, program)| schedule_as_it_is(program, interface));
    schedules.min_by_key(|schedule| schedule.arena_bytes).expect("there is a variant")
}

fn schedule_as_it_is(mut program: Program, interface: &Interface) -> Schedule {
    debug_span!("accumulate").in_scope(|| accumulate::split_reductions(&mut program));
    let Program { buffers, body } = program;
    let (timeline, blocks) = debug_span!("timeline").in_scope(|| Timeline::new(body, &buffers, interface));
    let (peak, partitions) = debug_span!("partition").in_scope(|| partition::partitions(&timeline, &blocks));
    let mut placed = Vec::new();
    for run in partitions {
        let placement =
            debug_span!("place").in_scope(|| place::place(&timeline, &Control::leaves(&run), peak));
        tracing::debug!(peak, arena = placement.bytes, "placed");
        let is_tight = placement.is_tight(peak);
        placed.push((placement, run));
        if is_tight {
            break;
        }
    }
    let (placement, run) =
        placed.into_iter().min_by_key(|(placement, _)| placement.bytes).expect("there is a partition");

    let fullest =
        Control::leaves(&run).into_iter().rev().max_by_key(|band| partition::footprint(&timeline, band));
    let stages = fullest.map_or(&[][..], |band| &timeline.stages[band.stages.clone()]);
    let mut peak = Vec::from_iter(stages.iter().flat_map(|stage| stage.sources.iter().copied()));
    peak.sort_unstable();
    peak.dedup();
    Schedule {
        buffers,
        stages: timeline.stages,
        run,
        offsets: placement.offsets,
        arena_bytes: placement.bytes,
        peak,
    }
}
