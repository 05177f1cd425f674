//! Lays an image out so that a window can slide over it without looking for its edges.

use fusenest_graph::geometry::{self, Span, WindowAxis};

use super::Lowered;

use crate::lower::array::{Array, ArrayBuilder, Strided};
use crate::lower::reasons::Unlowered;

/// The padding may make an image this many times as large, or `SMALL_IMAGE` elements larger.
const MAX_GROWTH: usize = 64;
const SMALL_IMAGE: usize = 48 << 10;

/// The windows of an NHWC image that is padded with `fill`. The strides are those of the batch, the
/// windows' rows and columns, the taps' rows and columns, and the channels.
pub(super) fn sliding_windows(
    build: &mut ArrayBuilder,
    mut x: Array,
    mut axes: [WindowAxis; 2],
    fill: &Array,
) -> Lowered<Strided> {
    let mut paddings = [[0, 0]; 4];
    for (i, axis) in axes.iter_mut().enumerate() {
        if axis.taps == 1 && axis.before == 0 && (axis.output - 1) * axis.stride < axis.input {
            let step = if axis.output > 1 { axis.stride as isize } else { 1 };
            x = build.slice(x, i + 1, Span { start: 0, step, len: axis.output });
            (axis.stride, axis.input) = (1, axis.output);
        }
        let extent = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
        paddings[i + 1] = [axis.before, extent.saturating_sub(axis.before + axis.input)];
    }
    if geometry::elements(&geometry::padded(&x.shape, &paddings)) > MAX_GROWTH * x.elements() + SMALL_IMAGE {
        return Err(Unlowered::SparseWindows);
    }
    let [rows, columns] = axes;
    let image = build.stage_padded(x, &paddings, fill, (rows.taps - 1) * rows.dilation >= rows.stride);
    let along = |axis: usize, step: usize| image.strides[axis].wrapping_mul(step as i64);
    let moves = [
        along(1, rows.stride),
        along(2, columns.stride),
        along(1, rows.dilation),
        along(2, columns.dilation),
    ];
    Ok(image.with_strides([&image.strides[..1], &moves, &image.strides[3..]].concat()))
}
