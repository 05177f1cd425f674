//! Slices and splits.

use crate::error::require;
use crate::op::SliceMasks;
use crate::{OpError, Shape};

/// Evenly spaced indices along one axis. All of them lie inside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first index; it means nothing in an empty span.
    pub start: usize,
    /// The distance to the next one.
    pub step: isize,
    /// The number of indices.
    pub len: usize,
}

impl Span {
    /// A whole axis.
    pub fn all(size: usize) -> Self {
        Self { start: 0, step: 1, len: size }
    }

    /// A whole axis, backwards.
    pub fn reversed(size: usize) -> Self {
        Self { start: size.saturating_sub(1), step: -1, len: size }
    }

    /// The indices in order.
    pub fn indices(self) -> impl Iterator<Item = usize> {
        (0..self.len).map(move |i| self.start.wrapping_add_signed(i as isize * self.step))
    }
}

/// What a slice takes from each axis. A size of −1 reaches the end.
pub fn slice(shape: &[usize], begin: &[i64], size: &[i64]) -> Result<Vec<Span>, OpError> {
    let span = |axis: usize| {
        let start = usize::try_from(begin[axis]).ok()?;
        let room = shape[axis].checked_sub(start)?;
        let len = if size[axis] == -1 { room } else { usize::try_from(size[axis]).ok()? };
        (len <= room).then_some(Span { start, step: 1, len })
    };
    let complete = begin.len() == shape.len() && size.len() == shape.len();
    let spans = complete.then(|| (0..shape.len()).map(span).collect()).flatten();
    spans.ok_or_else(|| {
        OpError::Invalid(format!("a slice of size {size:?} at {begin:?} does not fit {shape:?}"))
    })
}

/// What a strided slice takes from each axis of its operand, and the result's shape, which lacks
/// the axes that shrink and has the new ones.
pub fn strided_slice(
    shape: &[usize],
    begin: &[i64],
    end: &[i64],
    strides: &[i64],
    masks: SliceMasks,
) -> Result<(Vec<Span>, Shape), OpError> {
    let entries = begin.len();
    require!(
        end.len() == entries && strides.len() == entries && entries <= 32,
        "begin {begin:?}, end {end:?} and strides {strides:?} do not match"
    );
    let has = |mask: u32, entry: usize| mask >> entry & 1 == 1;
    let ellipses = (0..entries).filter(|&entry| has(masks.ellipsis, entry)).count();
    let indexed = (0..entries).filter(|&entry| !has(masks.ellipsis | masks.new_axis, entry)).count();
    require!(ellipses <= 1, "a slice has one ellipsis at most, not {ellipses}");
    require!(indexed <= shape.len(), "cannot slice {indexed} axes of {shape:?}");

    let (mut spans, mut result) = (Vec::new(), Shape::new());
    for entry in 0..entries {
        if has(masks.ellipsis, entry) {
            let whole = &shape[spans.len()..][..shape.len() - indexed];
            spans.extend(whole.iter().map(|&size| Span::all(size)));
            result.extend(whole);
            continue;
        }
        if has(masks.new_axis, entry) {
            result.push(1);
            continue;
        }
        let (size, step) = (shape[spans.len()] as i64, strides[entry]);
        require!(step != 0, "strides {strides:?} hold a zero");
        let wrap = |index: i64| if index < 0 { index + size } else { index };
        let (first, past) = if step > 0 { (0, size) } else { (size - 1, -1) };
        let start = if has(masks.begin, entry) { first } else { wrap(begin[entry]) };
        if has(masks.shrink, entry) {
            if !(0..size).contains(&start) {
                return Err(OpError::IndexOutOfRange { index: begin[entry], size: size as usize });
            }
            spans.push(Span { start: start as usize, step: 1, len: 1 });
            continue;
        }
        let limit = |index: i64| index.clamp(first.min(past), first.max(past));
        let start = limit(start);
        let origin = if masks.end_is_offset { start } else { 0 };
        let stop = if has(masks.end, entry) { past } else { limit(wrap(end[entry].saturating_add(origin))) };
        let distance = ((stop - start) * step.signum()).max(0).unsigned_abs();
        let len = distance.div_ceil(step.unsigned_abs()) as usize;
        let start = if len > 0 { start as usize } else { 0 };
        spans.push(Span { start, step: if len > 1 { step as isize } else { 1 }, len });
        result.push(len);
    }
    let rest = &shape[spans.len()..];
    spans.extend(rest.iter().map(|&size| Span::all(size)));
    result.extend(rest);
    Ok((spans, result))
}

/// The sizes of the parts that an axis is split into, with a −1 among them worked out.
pub fn split_sizes(size: usize, parts: &[i64]) -> Result<Vec<usize>, OpError> {
    let open = parts.iter().position(|&part| part == -1);
    let length = |i: usize| if Some(i) == open { 0 } else { usize::try_from(parts[i]).unwrap_or(usize::MAX) };
    let mut lengths: Vec<_> = (0..parts.len()).map(length).collect();
    let total = lengths.iter().fold(0usize, |total, &part| total.saturating_add(part));
    require!(
        total == size || (total < size && open.is_some()),
        "cannot split an axis of size {size} into {:?}",
        &parts[..parts.len().min(16)]
    );
    if let Some(open) = open {
        lengths[open] = size - total;
    }
    Ok(lengths)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn taken(begin: i64, end: i64, step: i64) -> Vec<usize> {
        strided_slice(&[5], &[begin], &[end], &[step], SliceMasks::default()).unwrap().0[0]
            .indices()
            .collect()
    }

    #[test]
    fn bounds_wrap_and_clamp_as_in_python() {
        assert_eq!(taken(1, -1, 2), [1, 3]);
        assert_eq!(taken(-1, -100, -2), [4, 2, 0]);
        assert_eq!(taken(3, 1, 1), []);
        assert_eq!(taken(i64::MAX, i64::MIN, i64::MIN), [4]);
    }

    #[test]
    fn masks_add_and_remove_axes() {
        let masks = SliceMasks { new_axis: 1, ellipsis: 2, shrink: 4, ..SliceMasks::default() };
        let (spans, shape) = strided_slice(&[2, 3, 4], &[0, 0, -1], &[0; 3], &[1; 3], masks).unwrap();
        assert_eq!(shape, [1, 2, 3]);
        assert_eq!(spans[2], Span { start: 3, step: 1, len: 1 });
    }

    #[test]
    fn one_part_of_a_split_may_be_open() {
        assert_eq!(split_sizes(6, &[1, -1, 2]), Ok(vec![1, 3, 2]));
        assert!(split_sizes(6, &[-1, -1]).is_err());
        assert!(split_sizes(6, &[1, 2]).is_err());
    }
}
