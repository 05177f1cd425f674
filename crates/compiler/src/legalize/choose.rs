//! Chooses the direction of a nest's lanes, and a contraction's instruction: the cheapest row of the target's
//! list that can take its operands.

use fusenest_kernel::{Lane, ProductForm, ProductInstruction};

use super::recode::centered_weights_fit;
use super::{Direction, LegalNest, Pairing, Product};
use crate::cost::CostModel;
use crate::loops::{Access, Buffers, Nest, Node, Part};

/// A loop of this many iterations fills enough of a vector to be worth the lanes.
const LONG_LOOP: usize = 8;

/// The vectors of partial sums that hide the latency of an addition.
const INDEPENDENT_SUMS: usize = 4;

pub(super) fn choose(mut nest: Nest, buffers: &Buffers, costs: CostModel) -> LegalNest {
    let part = &mut nest.parts[0];
    if has_few_columns(part) {
        part.change_contraction(|contraction| contraction.as_reduction());
    }
    let lanes = match part.body.contraction() {
        Some(_) => Direction::Product(product(part, buffers, costs)),
        None => without_product(part),
    };
    LegalNest { nest, lanes }
}

/// Lanes run along a reduction whose terms lie side by side while its results do not.
pub(super) fn without_product(part: &Part) -> Direction {
    let may_reorder = part.body.terms().iter().any(|term| match &term.node {
        Node::Reduce(reduction, ..) => !reduction.in_order || !term.lane.is_float(),
        _ => false,
    });
    let is_along_sum = |access: &Access| {
        access.inner.last() == Some(&1) && access.strides.last().is_none_or(|stride| stride.abs() > 1)
    };
    if may_reorder && part.body.accesses().any(is_along_sum) && has_long_run(part) {
        Direction::Sum { vectors: (INDEPENDENT_SUMS / part.points()).max(1) }
    } else {
        Direction::Results
    }
}

fn has_long_run(part: &Part) -> bool {
    part.body.inner_extents().last().is_some_and(|&extent| extent >= LONG_LOOP)
}

/// Whether a contraction has hardly any columns to fill the lanes, which had then better run along the sum.
fn has_few_columns(part: &Part) -> bool {
    let (Some((id, [left, right])), Some(reduction)) = (part.body.contraction(), part.body.reduction())
    else {
        return false;
    };
    let columns: usize = right.moving().map(|dim| part.extents[dim]).product();
    let are_few =
        if part.body[id].lane.is_float() { columns <= 2 && !reduction.in_order } else { columns == 1 };
    are_few && has_long_run(part) && [left, right].iter().all(|access| access.inner.last() == Some(&1))
}

fn product(part: &mut Part, buffers: &Buffers, costs: CostModel) -> Product {
    join_columns(part);
    let Some((_, [left, right])) = part.body.contraction() else { unreachable!("it has a contraction") };
    let fitness = |&dim: &usize| (matches!(left.strides[dim], 0 | 1), part.extents[dim].min(LONG_LOOP), dim);
    let columns = right.moving().max_by_key(fitness).unwrap_or(part.extents.len() - 1);
    let pairing = match (left.strides[columns], left.inner.last()) {
        (0, _) => Pairing::Broadcast,
        (2.., Some(1)) => Pairing::Gathered,
        _ => Pairing::Interleaved,
    };
    let candidates = costs.0.products.iter().filter_map(|instruction| {
        let product = Product { instruction, columns, pairing, transposes_weights: false };
        Some((product, cycles(product, part, buffers, costs)?))
    });
    let cheapest = candidates.min_by(|a, b| a.1.total_cmp(&b.1));
    cheapest.expect("every target multiplies floats in order, and 16-bit integers").0
}

/// Merges the loops over the weights that a reshape has split, and makes sure that there is a loop.
fn join_columns(part: &mut Part) {
    for dim in (1..part.extents.len()).rev() {
        let moves_weights = part.body.contraction().is_some_and(|(_, [_, right])| right.strides[dim] != 0);
        if moves_weights && part.can_merge(dim - 1) {
            part.merge(dim - 1);
        }
    }
    if part.extents.is_empty() {
        part.insert(0, 1);
    }
}

/// What one result takes with this instruction, if it can be used at all.
fn cycles(product: Product, part: &Part, buffers: &Buffers, costs: CostModel) -> Option<f64> {
    let (&ProductInstruction { form, left: wanted, .. }, body) = (product.instruction, &part.body);
    let ([data, weights], (_, [left, _])) = (body.factor_lanes()?, body.contraction()?);
    let is_broadcast = product.pairing == Pairing::Broadcast;
    let can_take = match wanted {
        Lane::F32 => data.is_float() && (form == ProductForm::MulThenAdd || !body.reduction()?.in_order),
        Lane::I16 => !data.is_float(),
        // Matrix registers come in both signs, so the data keeps its own.
        _ if product.is_matrix() => {
            data == wanted && weights.size() == 1 && is_broadcast && left.inner.last() == Some(&1)
        }
        _ if product.instruction.m > 1
            && !(is_broadcast && left.inner.last() == Some(&1) && product.shape(part).rows > 1) =>
        {
            false
        }
        _ => data.size() == 1 && weights.size() == 1,
    };
    if !can_take {
        return None;
    }
    let products = product.cycles(part, costs);
    if wanted.size() > data.size() {
        return Some(products + costs.widening(product.instruction, product.shape(part)));
    }
    if wanted.size() > 1 || centered_weights_fit(part, buffers) {
        return Some(products);
    }
    // A lane with terms of its own would need a sum of its own, which is as much work as its products.
    is_broadcast.then(|| products + costs.row_sums(product.instruction, product.shape(part)))
}
