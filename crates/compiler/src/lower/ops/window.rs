//! Lays an image out so that a window can slide over it without looking for its edges.

use fusenest_graph::geometry::{self, Span, WindowAxis};
use fusenest_kernel::Lane;

use super::Lowered;
use crate::loops::Role;
use crate::lower::Lowering;
use crate::lower::array::{Array, Strided};

/// A widened image of up to this many bytes is written by its producer. A larger one is stored narrow,
/// and widened band by band.
const SMALL_IMAGE: usize = 48 << 10;

/// The padding may make an image this many times as large, or `SMALL_IMAGE` elements larger.
const MAX_GROWTH: usize = 64;

impl Lowering<'_> {
    /// `x` as `lane`, in memory and contiguous along its last axis. `is_read_twice` tells whether
    /// neighbouring bands would share some of it.
    pub(super) fn stage(
        &mut self,
        mut x: Array,
        lane: Lane,
        paddings: &[[usize; 2]],
        fill: i64,
        is_read_twice: bool,
    ) -> Strided {
        // Bands of a batch are whole images, which share nothing.
        let is_costly = is_read_twice && x.shape[0] == 1 && self.is_costly(&x);
        if is_costly && lane.size() > x.lane.size() && x.elements() * lane.size() > SMALL_IMAGE {
            x = self.stored(x, "its consumer reads overlapping windows of it");
        }
        let role = if is_costly && self.is_costly(&x) { Role::Temporary } else { Role::Staging };
        if x.lane != lane {
            x = self.map([x], |[x]| x.cast(lane));
        }
        let x = self.pad(x, paddings, &Array::fill(&[], lane, fill));
        let shape = x.shape.clone();
        let is_contiguous =
            |at: &Strided| shape.last().is_none_or(|&size| size == 1) || at.strides.last() == Some(&1);
        x.in_memory().filter(is_contiguous).unwrap_or_else(|| self.store_dense(x, role))
    }

    /// The windows of an NHWC image that is padded with `fill`. The strides are those of the batch, the
    /// windows' rows and columns, the taps' rows and columns, and the channels.
    pub(super) fn windows(
        &mut self,
        mut x: Array,
        lane: Lane,
        mut axes: [WindowAxis; 2],
        fill: i64,
    ) -> Lowered<Strided> {
        let mut paddings = [[0, 0]; 4];
        for (i, axis) in axes.iter_mut().enumerate() {
            if axis.taps == 1 && axis.before == 0 && (axis.output - 1) * axis.stride < axis.input {
                let step = if axis.output > 1 { axis.stride as isize } else { 1 };
                x = self.slice(x, i + 1, Span { start: 0, step, len: axis.output });
                (axis.stride, axis.input) = (1, axis.output);
            }
            let extent = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
            paddings[i + 1] = [axis.before, extent.saturating_sub(axis.before + axis.input)];
        }
        if geometry::elements(&geometry::padded(&x.shape, &paddings))
            > MAX_GROWTH * x.elements() + SMALL_IMAGE
        {
            return Err("its windows lie mostly outside of its operand");
        }
        let [rows, columns] = axes;
        let image = self.stage(x, lane, &paddings, fill, (rows.taps - 1) * rows.dilation >= rows.stride);
        let along = |axis: usize, step: usize| image.strides[axis].wrapping_mul(step as i64);
        let moves = [
            along(1, rows.stride),
            along(2, columns.stride),
            along(1, rows.dilation),
            along(2, columns.dilation),
        ];
        Ok(image.with_strides([&image.strides[..1], &moves, &image.strides[3..]].concat()))
    }
}
