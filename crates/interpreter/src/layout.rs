//! Walking and copying strided views of tensors.

use fusenest_graph::geometry::{self, Span};
use fusenest_graph::{MAX_RANK, Tensor};

use crate::elements::with_type;

/// Which element of a tensor stands at each index of some shape.
#[derive(Clone, Debug)]
pub struct View {
    offset: usize,
    strides: Vec<isize>,
}

impl View {
    fn with_strides(strides: Vec<usize>) -> Self {
        Self { offset: 0, strides: strides.into_iter().map(usize::cast_signed).collect() }
    }

    /// A tensor as it is stored.
    pub fn dense(shape: &[usize]) -> Self {
        Self::with_strides(geometry::strides(shape))
    }

    /// A tensor stretched to `rank` axes.
    pub fn broadcast(shape: &[usize], rank: usize) -> Self {
        Self::with_strides(geometry::broadcast_strides(shape, rank))
    }

    /// Takes a span along one axis.
    pub fn slice(mut self, axis: usize, span: Span) -> Self {
        self.offset = self.offset.wrapping_add_signed(span.start as isize * self.strides[axis]);
        self.strides[axis] *= span.step;
        self
    }

    /// Skips the first indices along one axis.
    pub fn skip(self, axis: usize, start: usize) -> Self {
        self.slice(axis, Span { start, step: 1, len: 0 })
    }

    /// Runs axis `i` along the former axis `order[i]`.
    pub fn permute(self, order: &[usize]) -> Self {
        Self { strides: order.iter().map(|&axis| self.strides[axis]).collect(), ..self }
    }
}

/// Calls `visit` for each index of `shape` in row-major order, with its element in each view.
/// The shape may have twice the rank of a tensor, since some operators split every axis in two.
#[inline]
pub fn walk<const N: usize>(shape: &[usize], views: [&View; N], mut visit: impl FnMut([usize; N])) {
    if shape.contains(&0) {
        return;
    }
    let advance = |at: &mut [usize; N], strides: [isize; N], steps: isize| {
        for (at, stride) in at.iter_mut().zip(strides) {
            *at = at.wrapping_add_signed(steps * stride);
        }
    };
    let strides = |axis: usize| views.map(|view| view.strides.get(axis).copied().unwrap_or(0));
    let (&row, outer) = shape.split_last().unwrap_or((&1, &[]));
    let along_row = strides(outer.len());
    let mut index = [0; 2 * MAX_RANK];
    let mut start = views.map(|view| view.offset);
    loop {
        let mut at = start;
        for _ in 0..row {
            visit(at);
            advance(&mut at, along_row, 1);
        }
        let Some(axis) = (0..outer.len()).rfind(|&axis| index[axis] + 1 < outer[axis]) else { return };
        for (inner, position) in index.iter_mut().enumerate().take(outer.len()).skip(axis + 1) {
            advance(&mut start, strides(inner), -(std::mem::take(position) as isize));
        }
        index[axis] += 1;
        advance(&mut start, strides(axis), 1);
    }
}

/// For each index of `shape`, copies the element of one view to that of the other.
pub fn copy(shape: &[usize], (x, from): (&Tensor, &View), (out, to): (&mut Tensor, &View)) {
    with_type!(T: bits = x.ty().dtype, {
        let (x, out) = (x.view::<T>(), out.view_mut::<T>());
        walk(shape, [from, to], |[from, to]| out[to] = x[from]);
    });
}

/// Fills `out` in order with a view of `x`.
pub fn read(shape: &[usize], x: &Tensor, view: &View, out: &mut Tensor) {
    copy(shape, (x, view), (out, &View::dense(shape)));
}

/// Writes all of `x` into `out`, from `start` on.
pub fn write(x: &Tensor, out: &mut Tensor, start: impl IntoIterator<Item = usize>) {
    let place = start
        .into_iter()
        .enumerate()
        .fold(View::dense(out.shape()), |view, (axis, start)| view.skip(axis, start));
    copy(x.shape(), (x, &View::dense(x.shape())), (out, &place));
}

/// Fills `out` with runs of `len` elements of `x`, one for each index that counts such runs.
pub fn read_runs(x: &Tensor, len: usize, runs: impl IntoIterator<Item = usize>, out: &mut Tensor) {
    let (bytes, x) = (len * x.ty().dtype.size(), x.bytes());
    for (out, run) in out.bytes_mut().chunks_mut(bytes.max(1)).zip(runs) {
        out.copy_from_slice(&x[run * bytes..][..bytes]);
    }
}

/// Fills `out` with `x`, stretched to its shape.
pub fn broadcast(x: &Tensor, out: &mut Tensor) {
    let shape = out.shape().to_vec();
    let own = if x.ty().elements() == 1 { &[] } else { x.shape() };
    read(&shape, x, &View::broadcast(own, shape.len()), out);
}
