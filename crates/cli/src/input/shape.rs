//! How the shape of data meets the shape of an input.

use anyhow::{Context, Result, ensure};
use fusenest::TensorInfo;

/// The input's shape for data of shape `given`, which may lack a batch axis of 1.
pub fn fit(given: &[usize], input: &TensorInfo) -> Option<Vec<usize>> {
    let declared = &input.ty.shape;
    let fits = |shape: &Vec<usize>| {
        let axis_fits = |axis: usize| shape[axis] == declared[axis] || input.dynamic_axes.contains(&axis);
        shape.len() == declared.len() && (0..shape.len()).all(axis_fits)
    };
    [given.to_vec(), [&[1], given].concat()].into_iter().find(fits)
}

/// The input's shape with this many elements. The last dynamic axis takes what the others leave.
pub fn holding(elements: usize, input: &TensorInfo) -> Option<Vec<usize>> {
    let mut shape = input.ty.shape.clone();
    if let Some(&axis) = input.dynamic_axes.last() {
        shape[axis] = 1;
        shape[axis] = elements.checked_div(count(&shape))?;
    }
    (count(&shape) == elements).then_some(shape)
}

fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

/// The shape of an array that is `bytes` of the input's own elements.
pub fn of_raw(bytes: u64, input: &TensorInfo, sequence: bool) -> Result<Vec<usize>> {
    let (bytes, ty) = (usize::try_from(bytes)?, &input.ty);
    let is_whole_items = ty.bytes() > 0 && bytes.is_multiple_of(ty.bytes());
    let misfit = || {
        let hint = if is_whole_items { "\nto run once for each item in it, pass --sequence" } else { "" };
        format!("the raw file has {bytes} bytes, but {ty} takes {}{hint}", ty.bytes())
    };
    if sequence {
        ensure!(is_whole_items, misfit());
        return Ok([&[bytes / ty.bytes()], &ty.shape[..]].concat());
    }
    ensure!(bytes.is_multiple_of(ty.dtype.size()), misfit());
    holding(bytes / ty.dtype.size(), input).with_context(misfit)
}

/// Shows both shapes, and the likely way out.
pub fn misfit(given: &[usize], input: &TensorInfo, sequence: bool) -> String {
    let declared = &input.ty.shape;
    let sorted = |shape: &[usize]| {
        let mut sizes: Vec<_> = shape.iter().copied().filter(|&size| size != 1).collect();
        sizes.sort_unstable();
        sizes
    };
    let hint = if sequence {
        "with --sequence, an array has one more leading axis than its input"
    } else if sorted(given) == sorted(declared) {
        "the sizes are the same, so transpose or reshape the array; images have their channels last as a rule"
    } else if given.get(1..).and_then(|item| fit(item, input)).is_some() {
        "to run once for each item along the first axis, pass --sequence"
    } else {
        "to compile the model for another shape, pass --shape INPUT=SHAPE"
    };
    let size = |(axis, size): (usize, &usize)| {
        if input.dynamic_axes.contains(&axis) { "any".into() } else { size.to_string() }
    };
    let declared: Vec<_> = declared.iter().enumerate().map(size).collect();
    format!("the array has shape {given:?}, but the input has shape [{}]\n{hint}", declared.join(", "))
}
