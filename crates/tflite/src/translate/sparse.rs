//! Sparse constants.
//!
//! The stored elements are the leaves of a tree. Each level of it runs along one axis of the tensor
//! or of its blocks, and lists either every index or only some.

use fusenest_graph::{MAX_RANK, Tensor};

use super::tensors::Declaration;
use crate::error::{ImportError, Result};
use crate::file::Table;
use crate::file::schema::{sparse_level, sparsity};

const INCONSISTENT: &str = "is sparse, and its indices do not fit its shape or its data";

pub(super) struct Layout {
    levels: Vec<Level>,
}

struct Level {
    size: usize,
    /// The distance in the dense tensor between two neighbouring indices, in elements.
    stride: usize,
    listed: Option<Listed>,
}

/// The children of node `n` of the level above have the indices from `segments[n]` to `segments[n + 1]`.
struct Listed {
    segments: Vec<usize>,
    indices: Vec<usize>,
}

impl Layout {
    pub fn read(table: Table, tensor: &Declaration) -> Result<Self> {
        let inconsistent = || tensor.label().error(INCONSISTENT);
        let order = indices::<u32>(table, sparsity::TRAVERSAL_ORDER)?;
        let blocked_axes = indices::<u32>(table, sparsity::BLOCK_MAP)?;
        let tables = table.tables(sparsity::LEVELS)?;
        let shape = &tensor.public.ty.shape;
        let depth = shape.len() + blocked_axes.len();
        if depth > 2 * MAX_RANK || order.len() != depth || tables.len() != depth {
            return Err(inconsistent());
        }

        // The size and stride of each of the tensor's axes, and then of each of a block's.
        let stride = |axis: usize| shape[axis + 1..].iter().fold(1_usize, |n, &size| n.saturating_mul(size));
        let mut axes: Vec<_> = (0..shape.len()).map(|axis| Some((shape[axis], stride(axis)))).collect();
        for &axis in &blocked_axes {
            let level = order.iter().position(|&entry| entry == axes.len()).ok_or_else(inconsistent)?;
            let block = tables.get(level, "level")?.get::<u32>(sparse_level::DENSE_SIZE)? as usize;
            let Some(Some((size, stride))) = axes[..shape.len()].get_mut(axis) else {
                return Err(inconsistent());
            };
            if block == 0 || *size % block != 0 {
                return Err(inconsistent());
            }
            let inner = (block, *stride);
            (*size, *stride) = (*size / block, stride.saturating_mul(block));
            axes.push(Some(inner));
        }

        let levels = tables.iter().zip(order).map(|(table, axis)| {
            let table = table?;
            let (size, stride) = axes.get_mut(axis).and_then(Option::take).ok_or_else(inconsistent)?;
            let listed = match table.get::<u8>(sparse_level::FORMAT)? {
                0 => None,
                _ => Some(Listed {
                    segments: index_vector(table, sparse_level::SEGMENTS_TYPE)?,
                    indices: index_vector(table, sparse_level::INDICES_TYPE)?,
                }),
            };
            Ok(Level { size, stride, listed })
        });
        Ok(Self { levels: levels.collect::<Result<_>>()? })
    }

    /// Scatters the `stored` elements over `dense`, which is all zero.
    pub fn expand(&self, stored: &[u8], dense: &mut Tensor) -> Result<(), &'static str> {
        if dense.bytes().is_empty() {
            return Ok(());
        }
        let width = dense.ty().dtype.size();
        let (mut stored, dense) = (stored.chunks_exact(width), dense.bytes_mut());
        let mut place = |offset: usize| {
            dense[offset * width..][..width].copy_from_slice(stored.next()?);
            Some(())
        };
        walk(&self.levels, 0, 0, &mut place).ok_or(INCONSISTENT)
    }
}

/// Calls `place` with the dense offset of each leaf under a `node` that lies at `offset`.
fn walk(
    levels: &[Level],
    node: usize,
    offset: usize,
    place: &mut impl FnMut(usize) -> Option<()>,
) -> Option<()> {
    let Some((level, below)) = levels.split_first() else { return place(offset) };
    let Some(Listed { segments, indices }) = &level.listed else {
        return (0..level.size).try_for_each(|index| {
            walk(below, node * level.size + index, offset + index * level.stride, place)
        });
    };
    let children = *segments.get(node)?..*segments.get(node + 1)?;
    // No more children than indices, so that the walk is no longer than the dense tensor.
    if children.len() > level.size {
        return None;
    }
    children.into_iter().try_for_each(|child| {
        let index = indices.get(child).filter(|&&index| index < level.size)?;
        walk(below, child, offset + index * level.stride, place)
    })
}

fn indices<T: crate::file::Scalar + Into<u32>>(table: Table, slot: usize) -> Result<Vec<usize>> {
    Ok(table.numbers::<T>(slot)?.into_iter().map(|index| index.into() as usize).collect())
}

/// A union of vectors of three widths, whose tag is in `slot` and whose table follows it.
fn index_vector(level: Table, slot: usize) -> Result<Vec<usize>> {
    match (level.get::<u8>(slot)?, level.table(slot + 1)?) {
        (1, Some(table)) => indices::<u32>(table, 0),
        (2, Some(table)) => indices::<u16>(table, 0),
        (3, Some(table)) => indices::<u8>(table, 0),
        _ => Err(ImportError::Damaged("a sparse tensor lacks its indices".into())),
    }
}
