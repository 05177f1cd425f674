//! What grouping needs to know about a nest, in a form that is cheap to slice.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::cost::CostModel;
use crate::legalize::{Direction, LegalNest, Pairing};
use crate::loops::{BufferId, Extents, Nest, Node, Strides};
use crate::schedule::tile_size::{TileSize, preferred_tile};
use crate::schedule::transposition::Transposition;

/// A range of iterations of each of a nest's shared loops.
pub(crate) type Slice = SmallVec<[Range<usize>; 4]>;

/// `slice` with other iterations of one loop.
pub(super) fn with(slice: &Slice, dim: usize, iterations: Range<usize>) -> Slice {
    let mut slice = slice.clone();
    slice[dim] = iterations;
    slice
}

pub(super) fn hull(spans: impl IntoIterator<Item = Range<i64>>) -> Option<Range<i64>> {
    spans.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

pub(super) fn length(bytes: &Range<i64>) -> usize {
    (bytes.end - bytes.start) as usize
}

/// Accesses to one buffer that move alike.
struct Stream {
    buffer: BufferId,
    /// In bytes, for the shared loops.
    strides: Strides,
    /// The bytes that the first iteration of those loops reaches.
    first: Range<i64>,
}

impl Stream {
    fn span(&self, slice: &Slice) -> Range<i64> {
        slice.iter().zip(&self.strides).fold(self.first.clone(), |span, (range, stride)| {
            let ends = [range.start, range.end - 1].map(|index| index as i64 * stride);
            span.start + ends[0].min(ends[1])..span.end + ends[0].max(ends[1])
        })
    }
}

/// The two sides of a contraction.
struct Operands {
    data: BufferId,
    /// The bytes of weights that one result reads, and whether each loop moves them.
    weight_bytes: usize,
    moves_weights: SmallVec<[bool; 4]>,
}

pub(crate) struct Summary {
    pub legal: LegalNest,
    pub target: BufferId,
    /// What a slice of each loop must start at a multiple of: panels hold whole vectors of columns.
    pub alignments: Extents,
    /// What it had better be a multiple of: the register tile.
    pub granules: Extents,
    /// The bytes of weights that successive bands read again.
    pub revisited_weights: usize,
    streams: Vec<Stream>,
    operands: Option<Operands>,
    /// The cycles of one iteration of the shared loops, and of a call.
    point_cycles: f64,
    call_cycles: f64,
}

impl Summary {
    pub fn new(legal: LegalNest, costs: CostModel) -> Self {
        let (nest, shared) = (&legal.nest, legal.nest.extents().len());
        let mut summary = Self {
            target: nest.target(),
            alignments: smallvec![1; shared],
            granules: smallvec![1; shared],
            streams: streams(nest),
            operands: None,
            point_cycles: 0.0,
            revisited_weights: 0,
            call_cycles: costs.call(),
            legal,
        };
        for part in &summary.legal.nest.parts {
            let own: usize = part.extents[shared..].iter().product();
            summary.point_cycles += costs.operations(part.body.cost()) * own as f64;
        }
        summary.add_product(costs);
        summary.add_row_sums(costs);
        summary.add_transposition(costs);
        summary
    }

    fn add_product(&mut self, costs: CostModel) {
        let part = &self.legal.nest.parts[0];
        let (Some(product), Some((_, [data, weights])), Some([_, lane])) =
            (self.legal.product(), part.body.contraction(), part.body.factor_lanes())
        else {
            return;
        };
        self.point_cycles += product.cycles(part, costs);
        let weight_bytes = part.body.inner_extents().iter().product::<usize>() * lane.size();
        let moves_weights = weights.strides.iter().map(|&stride| stride != 0).collect();
        self.operands = Some(Operands { data: data.buffer, weight_bytes, moves_weights });
        if product.pairing == Pairing::Broadcast {
            let TileSize { rows, columns } = preferred_tile(product, part, costs);
            self.alignments[product.columns] = product.instruction.n;
            self.granules[product.columns] = columns;
            if let Some(dim) =
                (0..part.extents.len()).rfind(|&dim| dim != product.columns && weights.strides[dim] == 0)
            {
                self.granules[dim] = rows;
            }
        }
        // The bands of one matrix of a batch follow each other, so only its own weights have to stay in the cache.
        let batch = weights.strides[..product.columns].iter().take_while(|&&stride| stride != 0).count();
        let matrix = (0..batch).fold(self.whole(), |slice, dim| with(&slice, dim, 0..1));
        self.revisited_weights = self.weight_bytes(&matrix);
    }

    /// Sums that keep their order along a row have a lane for each row.
    fn add_row_sums(&mut self, costs: CostModel) {
        let body = &self.legal.nest.parts[0].body;
        let is_along_rows =
            body.accesses().any(|access| access.inner.last() == Some(&1) && access.strides.last() > Some(&1));
        if let (Direction::Results, true, Some(granule)) =
            (self.legal.lanes, is_along_rows, self.granules.last_mut())
        {
            *granule = costs.0.width / size_of::<f32>();
        }
    }

    /// A blocked copy takes a network of shuffles, and makes whole vectors along its loop.
    fn add_transposition(&mut self, costs: CostModel) {
        if let [part] = &self.legal.nest.parts[..]
            && let Some(Transposition { along, unit, size, .. }) = Transposition::of(part)
        {
            self.point_cycles += costs.transposing(unit * size) / unit as f64;
            self.alignments[along] = costs.0.width / (unit * size);
        }
    }

    pub fn whole(&self) -> Slice {
        self.legal.nest.extents().iter().map(|&extent| 0..extent).collect()
    }

    /// Whether it is one elementwise expression.
    pub fn is_map(&self) -> bool {
        matches!(&self.legal.nest.parts[..], [part] if part.body.reduction().is_none())
    }

    pub fn has_reduction(&self) -> bool {
        self.legal.nest.parts[0].body.reduction().is_some()
    }

    /// Whether it has a reduction that is no contraction.
    pub fn is_plain_reduction(&self) -> bool {
        self.legal.product().is_none() && self.has_reduction()
    }

    /// The buffers that it accesses. One may repeat.
    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.streams.iter().map(|stream| stream.buffer)
    }

    /// The buffers that it reads. One may repeat.
    pub fn operands(&self) -> impl Iterator<Item = BufferId> {
        let terms = self.legal.nest.parts.iter().flat_map(|part| part.body.terms());
        terms.filter_map(|term| match &term.node {
            Node::Load(access) => Some(access.buffer),
            _ => None,
        })
    }

    /// The most bytes that a loop moves an access to `buffer` by.
    pub fn travel(&self, dim: usize, buffer: BufferId) -> u64 {
        let own = self.streams.iter().filter(|stream| stream.buffer == buffer);
        own.map(|stream| stream.strides[dim].unsigned_abs()).fold(0, u64::max)
    }

    /// The bytes of `buffer` from the lowest that a slice reaches to the highest.
    pub fn span(&self, slice: &Slice, buffer: BufferId) -> Option<Range<i64>> {
        hull(self.streams.iter().filter(|stream| stream.buffer == buffer).map(|stream| stream.span(slice)))
    }

    /// The length of that span in the buffer that it writes.
    pub fn written_bytes(&self, slice: &Slice) -> usize {
        self.span(slice, self.target).as_ref().map_or(0, length)
    }

    /// The bytes that a loop moves all accesses to `buffer` by, if it moves them alike.
    pub fn stride(&self, dim: usize, buffer: BufferId) -> Option<i64> {
        let own = self.streams.iter().filter(|stream| stream.buffer == buffer);
        let mut strides = own.map(|stream| stream.strides[dim]);
        let first = strides.next().unwrap_or(0);
        strides.all(|stride| stride == first).then_some(first)
    }

    /// About the bytes of weights that a slice reads.
    pub fn weight_bytes(&self, slice: &Slice) -> usize {
        self.operands.as_ref().map_or(0, |operands| {
            let moving = slice.iter().zip(&operands.moves_weights).filter(|&(_, &moves)| moves);
            moving.map(|(range, _)| range.len()).fold(operands.weight_bytes, usize::saturating_mul)
        })
    }

    /// The bytes of a contraction's data, if every iteration of this loop reads all of them.
    pub fn repeated_data(&self, dim: usize) -> usize {
        let data = self.operands.as_ref().map(|operands| operands.data);
        let repeated = data.filter(|&data| self.stride(dim, data) == Some(0));
        repeated.and_then(|data| self.span(&self.whole(), data)).as_ref().map_or(0, length)
    }

    /// The time that a slice takes, if each byte of its weights takes `weight_cycles`.
    pub fn cycles(&self, slice: &Slice, weight_cycles: f64) -> f64 {
        let points: f64 = slice.iter().map(|range| range.len() as f64).product();
        points * self.point_cycles + self.weight_bytes(slice) as f64 * weight_cycles + self.call_cycles
    }

    /// The iterations of the outer loops that write any of these bytes of the target.
    pub fn writing(&self, bytes: &Range<i64>) -> Option<Slice> {
        let mut slice = self.whole();
        for dim in 0..slice.len() {
            let Some(stride) = self.stride(dim, self.target).filter(|&stride| stride > 0) else { break };
            let (all, extent) = (self.span(&slice, self.target)?, slice[dim].len() as i64);
            let first_end = all.end - (extent - 1) * stride;
            let first = ((bytes.start - first_end).div_euclid(stride) + 1).max(0);
            let past = ((bytes.end - 1 - all.start).div_euclid(stride) + 1).min(extent);
            let (Range { start, end }, unit) =
                ((first < past).then_some(first as usize..past as usize)?, self.alignments[dim]);
            slice[dim] = start / unit * unit..end.next_multiple_of(unit).min(extent as usize);
            if slice[dim].len() > 1 {
                break;
            }
        }
        let written = self.span(&slice, self.target)?;
        (written.start < bytes.end && bytes.start < written.end).then_some(slice)
    }

    /// The nest of just one slice.
    pub fn cut_to(&self, slice: &Slice) -> Nest {
        let mut parts = self.legal.nest.parts.clone();
        for (dim, range) in slice.iter().enumerate() {
            parts.iter_mut().for_each(|part| part.restrict(dim, range.start, 1, range.len()));
        }
        Nest { parts, sources: Vec::new() }
    }
}

fn streams(nest: &Nest) -> Vec<Stream> {
    let (shared, mut streams) = (nest.extents().len(), Vec::<Stream>::new());
    for part in &nest.parts {
        let mut own = part.extents.clone();
        own[..shared].fill(1);
        for (access, size, first) in part.spans(&own) {
            let strides: Strides =
                access.strides[..shared].iter().map(|stride| stride * size as i64).collect();
            match streams
                .iter_mut()
                .find(|stream| (stream.buffer, &stream.strides) == (access.buffer, &strides))
            {
                Some(stream) => {
                    stream.first = stream.first.start.min(first.start)..stream.first.end.max(first.end)
                }
                None => streams.push(Stream { buffer: access.buffer, strides, first }),
            }
        }
    }
    streams
}
