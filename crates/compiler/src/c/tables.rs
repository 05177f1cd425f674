//! Shrinks the tables of smooth functions of 16 bits, such as an LSTM's gates, which take 128 KiB each.
//!
//! The arguments are cut into segments with a line through each, and a few bits for each entry tell how far
//! it lies above its line. So every entry stays exact, in 9 to 33 KiB.

use fusenest_kernel::{Binary, Lane};
use rustc_hash::FxHashMap;

use crate::loops::{BufferId, Buffers, Expr, Interval, Node, Program, Scope, element};

const ENTRIES: usize = 1 << 16;

/// The arguments are signed, so their order starts in the middle of the table.
const LEAST_ARGUMENT: usize = ENTRIES / 2;

/// A table as lines, before it is stored.
struct Fit {
    /// The arguments in a segment, as a power of two.
    segment_bits: u32,
    /// For each segment, its rise above the low half, which is its start.
    segments: Vec<i64>,
    /// For each entry, how far it lies above its line.
    residuals: Vec<i64>,
    /// 0, 1, 2 or 4.
    residual_bits: u32,
}

#[derive(Clone, Copy)]
struct Shrunk {
    segment_bits: u32,
    segments: BufferId,
    residual_bits: u32,
    residuals: BufferId,
}

pub(super) fn shrink_tables(program: &mut Program) {
    let mut buffers = std::mem::take(&mut program.buffers);
    let mut known: FxHashMap<BufferId, Option<Shrunk>> = FxHashMap::default();
    let wide = |node: &Node| match *node {
        Node::Lookup { table, entries, stride: 2, index } if entries as usize == ENTRIES => {
            Some((table, index))
        }
        _ => None,
    };
    program.for_each_nest(|nest| {
        for part in nest
            .parts
            .iter_mut()
            .filter(|part| part.body.terms().iter().any(|term| wide(&term.node).is_some()))
        {
            part.body = Scope::build(|scope| {
                scope.rewrite(&part.body, |term| {
                    let Some((table, index)) = wide(&term.node()) else { return term };
                    let shrunk = *known.entry(table).or_insert_with(|| shrink(table, &mut buffers));
                    shrunk.map_or(term, |shrunk| shrunk.look_up(term.at(index)))
                })
            });
        }
    });
    program.buffers = buffers;
}

fn shrink(table: BufferId, buffers: &mut Buffers) -> Option<Shrunk> {
    let bytes = buffers.contents(table)?;
    let values = Vec::from_iter((0..ENTRIES).map(|at| element(bytes, Lane::I16, at ^ LEAST_ARGUMENT)));
    let Fit { segment_bits, segments, residuals, residual_bits } =
        (4..=8).filter_map(|bits| Fit::new(&values, bits)).min_by_key(Fit::bits)?;
    let byte = |run: &[i64]| run.iter().rev().fold(0, |byte, residual| byte << residual_bits | residual);
    let packed = Vec::from_iter(residuals.chunks(8 / residual_bits.max(1) as usize).map(byte));
    let (segments, residuals) =
        (buffers.add_values(Lane::I32, &segments), buffers.add_values(Lane::U8, &packed));
    Some(Shrunk { segment_bits, segments, residual_bits, residuals })
}

impl Fit {
    fn new(values: &[i64], segment_bits: u32) -> Option<Self> {
        let (mut segments, mut residuals) = (Vec::new(), Vec::new());
        for (index, segment) in values.chunks(1 << segment_bits).enumerate() {
            let end = values[((index + 1) << segment_bits).min(ENTRIES - 1)];
            let rise = i64::from(i16::try_from(end - segment[0]).ok()?);
            let line = |step: usize| (rise * step as i64 + (1 << (segment_bits - 1))) >> segment_bits;
            let above = segment.iter().enumerate().map(|(step, value)| value - line(step));
            let start = above.clone().min()?;
            residuals.extend(above.map(|value| value - start));
            segments.push(rise << 16 | start & 0xffff);
        }
        let most = *residuals.iter().max()?;
        let residual_bits = [0, 1, 2, 4].into_iter().find(|bits| most < 1 << bits)?;
        Some(Self { segment_bits, segments, residuals, residual_bits })
    }

    fn bits(&self) -> usize {
        32 * self.segments.len() + ENTRIES * self.residual_bits as usize
    }
}

impl Shrunk {
    /// A word whose low half is the entry.
    fn look_up(self, index: Expr) -> Expr {
        let Self { segment_bits, segments, residual_bits, residuals } = self;
        let at = (index ^ LEAST_ARGUMENT as i32) & (ENTRIES as i32 - 1);
        let segment = (at >> segment_bits).lookup(segments, ENTRIES as u32 >> segment_bits, Lane::I32);
        let step = at & ((1 << segment_bits) - 1);
        let line =
            (segment & 0xffff) + (((segment >> 16) * step + (1 << (segment_bits - 1))) >> segment_bits);
        let Some(per_byte) = 8u32.checked_div(residual_bits) else { return line };
        let byte =
            (at >> per_byte.ilog2()).lookup(residuals, ENTRIES as u32 / per_byte, Lane::U8).cast(Lane::I32);
        let position = ((at & (per_byte as i32 - 1)) * residual_bits as i32).within(Interval::new(0, 7));
        line + (byte.binary(Binary::ShiftRight, position) & ((1 << residual_bits) - 1))
    }
}
