//! Rules for the operators that only move elements.

use super::types::{self, NUMBERS};
use super::{Application, Rule};
use crate::error::require;
use crate::op::{Activation, SliceMasks};
use crate::quant::is_quantized;
use crate::{Shape, geometry};

fn with_size(shape: &[usize], axis: usize, size: usize) -> Shape {
    let mut shape = shape.to_vec();
    shape[axis] = size;
    shape
}

pub(super) fn inserted(shape: &[usize], axis: usize, size: usize) -> Shape {
    [&shape[..axis], &[size], &shape[axis..]].concat()
}

pub(super) fn removed(shape: &[usize], axis: usize) -> Shape {
    [&shape[..axis], &shape[axis + 1..]].concat()
}

impl Application<'_> {
    /// Checks that the operands' elements can go into the result, with `rescale` through a table.
    fn joinable(&self, rescale: bool) -> Rule<()> {
        let result = self.result();
        for operand in self.operands {
            types::alike(self.x(), operand.ty)?;
        }
        self.moved()?;
        for operand in self.operands.iter().filter(|operand| is_quantized(operand.ty) || is_quantized(result))
        {
            if !(rescale && result.dtype.size() == 1) {
                types::same_quantization(operand.ty, result)?;
            }
            types::per_tensor("an operand", operand.ty)?;
            types::per_tensor("the result", result)?;
        }
        Ok(())
    }

    pub(super) fn concat(&self, axis: i32, activation: Activation, rescale: bool) -> Rule {
        self.joinable(rescale)?;
        if activation != Activation::None {
            types::one_of("operands with an activation", self.x(), NUMBERS)?;
        }
        let first = &self.x().shape;
        // Converters leave concatenations of constant scalars in their shape computations.
        if axis == 0
            && self.operands.iter().all(|operand| operand.ty.rank() == 0 && operand.contents.is_some())
        {
            return Ok(vec![self.operands.len()]);
        }
        let axis = geometry::axis(axis, first.len())?;
        let mut size = 0usize;
        for shape in self.operands.iter().map(|operand| &operand.ty.shape) {
            require!(
                shape.len() == first.len() && removed(shape, axis) == removed(first, axis),
                "shapes {first:?} and {shape:?} differ outside axis {axis}"
            );
            size = size.saturating_add(shape[axis]);
        }
        Ok(with_size(first, axis, size))
    }

    pub(super) fn stack(&self, axis: i32) -> Rule {
        self.joinable(false)?;
        let shape = self.common_shape()?;
        Ok(inserted(shape, geometry::axis(axis, shape.len() + 1)?, self.operands.len()))
    }

    pub(super) fn unstack(&self, axis: i32) -> Rule<Vec<Shape>> {
        let (shape, count) = (self.moved()?, self.results.len());
        let axis = geometry::axis(axis, shape.len())?;
        require!(shape[axis] == count, "axis {axis} of {shape:?} does not give {count} results");
        Ok(vec![removed(shape, axis); count])
    }

    pub(super) fn split(&self) -> Rule<Vec<Shape>> {
        let (shape, count) = (self.moved()?, self.results.len());
        let axis = self.axis(1, shape.len())?;
        require!(
            shape[axis].is_multiple_of(count),
            "axis {axis} of {shape:?} does not split into {count} equal parts"
        );
        Ok(vec![with_size(shape, axis, shape[axis] / count); count])
    }

    pub(super) fn split_sizes(&self) -> Rule<Vec<Shape>> {
        let shape = self.moved()?;
        self.holds(1, "the sizes", self.results.len())?;
        let axis = self.axis(2, shape.len())?;
        let sizes = geometry::split_sizes(shape[axis], &self.integers(1)?)?;
        Ok(sizes.into_iter().map(|size| with_size(shape, axis, size)).collect())
    }

    pub(super) fn squeeze(&self, axes: &[i32]) -> Rule {
        let shape = self.moved()?;
        let named =
            geometry::axis_set(&axes.iter().map(|&axis| axis.into()).collect::<Vec<_>>(), shape.len())?;
        let mut result = Shape::new();
        for (axis, &size) in shape.iter().enumerate() {
            require!(size == 1 || !named[axis], "cannot squeeze axis {axis} of {shape:?}");
            if !(named[axis] || (axes.is_empty() && size == 1)) {
                result.push(size);
            }
        }
        Ok(result)
    }

    pub(super) fn expand_dims(&self) -> Rule {
        let shape = self.moved()?;
        Ok(inserted(shape, self.axis(1, shape.len() + 1)?, 1))
    }

    pub(super) fn transpose(&self) -> Rule {
        let shape = self.moved()?;
        Ok(geometry::permutation(&self.integers(1)?, shape.len())?
            .into_iter()
            .map(|axis| shape[axis])
            .collect())
    }

    pub(super) fn slice(&self) -> Rule {
        let shape = self.moved()?;
        self.holds(1, "the begin", shape.len())?;
        self.holds(2, "the size", shape.len())?;
        let size = self.integers(2)?;
        // Where it begins does not change the shape of a slice whose sizes are all given.
        let anywhere = self.operands[1].contents.is_none() && !size.contains(&-1);
        let begin = if anywhere { vec![0; shape.len()] } else { self.integers(1)? };
        Ok(geometry::slice(shape, &begin, &size)?.iter().map(|span| span.len).collect())
    }

    pub(super) fn strided_slice(&self, masks: SliceMasks) -> Rule {
        let shape = self.moved()?;
        Ok(geometry::strided_slice(shape, &self.integers(1)?, &self.integers(2)?, &self.integers(3)?, masks)?
            .1)
    }

    pub(super) fn reverse(&self) -> Rule {
        let shape = self.moved()?;
        if let Some(axes) = self.operands[1].contents {
            geometry::axis_set(&axes.integers(), shape.len())?;
        }
        Ok(shape.to_vec())
    }

    pub(super) fn pad(&self) -> Rule {
        let shape = self.moved()?;
        if let Some(fill) = self.operands.get(2) {
            types::alike(self.x(), fill.ty)?;
            types::same_quantization(fill.ty, self.result())?;
            self.holds(2, "the fill value", 1)?;
        } else if is_quantized(self.result()) {
            types::per_tensor("the result", self.result())?;
        }
        Ok(geometry::padded(shape, &geometry::paddings(&self.integers(1)?, shape.len())?))
    }

    pub(super) fn mirror_pad(&self, symmetric: bool) -> Rule {
        let shape = self.moved()?;
        let paddings = geometry::paddings(&self.integers(1)?, shape.len())?;
        for (&size, &padding) in shape.iter().zip(&paddings) {
            geometry::mirror(size, padding, symmetric)?;
        }
        Ok(geometry::padded(shape, &paddings))
    }

    pub(super) fn tile(&self) -> Rule {
        let shape = self.moved()?;
        self.holds(1, "the multiples", shape.len())?;
        let multiples = geometry::sizes(&self.integers(1)?)?;
        Ok(shape.iter().zip(multiples).map(|(size, multiple)| size.saturating_mul(multiple)).collect())
    }

    pub(super) fn broadcast_to(&self) -> Rule {
        let shape = self.moved()?;
        let target = geometry::sizes(&self.integers(1)?)?;
        require!(geometry::broadcast(shape, &target)? == target, "cannot broadcast {shape:?} to {target:?}");
        Ok(target)
    }

    fn image_with_block(&self, block: usize) -> Rule<[usize; 4]> {
        self.moved()?;
        require!((1..=usize::from(u16::MAX)).contains(&block), "the block size cannot be {block}");
        self.sizes(0, "the operand")
    }

    pub(super) fn space_to_depth(&self, block: usize) -> Rule {
        let [n, h, w, c] = self.image_with_block(block)?;
        require!(h % block == 0 && w % block == 0, "blocks of {block} do not tile an image of {h} by {w}");
        Ok(vec![n, h / block, w / block, c.saturating_mul(block * block)])
    }

    pub(super) fn depth_to_space(&self, block: usize) -> Rule {
        let [n, h, w, c] = self.image_with_block(block)?;
        require!(c % (block * block) == 0, "{c} channels do not fill blocks of {block} by {block}");
        Ok(vec![n, h * block, w * block, c / (block * block)])
    }

    /// The block's size along each spatial axis, and the margins of those axes.
    fn blocks(&self) -> Rule<(Shape, Vec<[usize; 2]>)> {
        let shape = self.moved()?;
        let block = geometry::sizes(&self.integers(1)?)?;
        require!(
            block.len() < shape.len() && (1..=i32::MAX as usize).contains(&geometry::elements(&block)),
            "the block {block:?} does not suit the shape {shape:?}"
        );
        let margins = geometry::paddings(&self.integers(2)?, block.len())?;
        Ok((block, margins))
    }

    pub(super) fn space_to_batch(&self) -> Rule {
        let (block, paddings) = self.blocks()?;
        let mut shape = self.x().shape.clone();
        let padded = geometry::padded(&shape[1..], &paddings);
        for ((size, &whole), &part) in shape[1..].iter_mut().zip(&padded).zip(&block) {
            require!(whole % part == 0, "the block {block:?} does not tile the padded size {padded:?}");
            *size = whole / part;
        }
        shape[0] = shape[0].saturating_mul(geometry::elements(&block));
        super::check_shape(&[&padded[..], &shape[1 + block.len()..]].concat())?;
        Ok(shape)
    }

    pub(super) fn batch_to_space(&self) -> Rule {
        let (block, crops) = self.blocks()?;
        let (mut shape, count) = (self.x().shape.clone(), geometry::elements(&block));
        require!(shape[0] % count == 0, "a batch of {} does not fill blocks of {block:?}", shape[0]);
        shape[0] /= count;
        for (size, &part) in shape[1..].iter_mut().zip(&block) {
            *size = size.saturating_mul(part);
        }
        super::check_shape(&shape)?;
        for (size, [before, after]) in shape[1..].iter_mut().zip(crops) {
            require!(
                before.saturating_add(after) <= *size,
                "cannot crop {before} and {after} from a size of {size}"
            );
            *size -= before + after;
        }
        Ok(shape)
    }
}
