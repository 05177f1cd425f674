//! Chooses the direction of a nest's lanes, and a contraction's instruction: the cheapest row of the target's
//! list that can take its operands.

use fusenest_kernel::{Lane, ProductForm, ProductInstruction};

use super::fields::Fields;
use super::recode::centered_weights_fit;
use super::{Direction, LegalNest, Pairing, Product};
use crate::cost::CostModel;
use crate::loops::{Access, Buffers, Nest, Node, Part};

/// A loop of this many iterations fills enough of a vector to be worth the lanes.
const LONG_LOOP: usize = 8;

/// The vectors of partial sums that hide the latency of an addition.
const INDEPENDENT_SUMS: usize = 4;

/// The same for products, of which a core starts two in each cycle.
const INDEPENDENT_PRODUCTS: usize = 8;

pub(super) fn choose(
    mut nest: Nest,
    buffers: &Buffers,
    constants_are_cold: bool,
    costs: CostModel,
) -> LegalNest {
    let part = &mut nest.parts[0];
    let lanes = match part.body.contraction() {
        Some((_, [_, weights])) => {
            let has_cold_weights = constants_are_cold && buffers.is_constant(weights.buffer);
            Direction::Product(Product { has_cold_weights, ..product(part, buffers, costs) })
        }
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
    let of = |pairing: Pairing, instruction: &'static ProductInstruction| {
        // Data that keeps its sign leaves no correction for each run of each column.
        let is_swapped = part.body.scales_runs() && instruction.left != instruction.right;
        Product {
            instruction,
            columns,
            pairing,
            transposes_weights: false,
            has_cold_weights: false,
            field_bits: None,
            is_swapped,
        }
    };
    let cheapest = |pairing: Pairing| {
        let products = costs.0.products.iter().map(|instruction| of(pairing, instruction));
        let timed = products.filter_map(|product| Some((product, cycles(product, part, buffers, costs)?)));
        timed.min_by(|a, b| a.1.total_cmp(&b.1))
    };
    let (usual, cycles) =
        cheapest(pairing).expect("every target multiplies floats in order, and 16-bit integers");
    let along_sum = along_sum(usual, part, buffers).and_then(cheapest);
    let is_faster = |&(_, own): &(Product, f64)| own < cycles + idle_cycles(usual, part, costs);
    along_sum.filter(is_faster).map_or(usual, |(product, _)| product)
}

/// How the lanes would run along the sum, if they can.
fn along_sum(usual: Product, part: &Part, buffers: &Buffers) -> Option<Pairing> {
    let ((id, operands), sum) = (part.body.contraction()?, part.body.reduction()?);
    let may_reorder = !(sum.in_order && part.body[id].lane.is_float());
    let lie_along = has_long_run(part) && operands.iter().all(|access| access.inner.last() == Some(&1));
    // Only panels keep weights narrow.
    let wants_panels =
        Fields::of(part, buffers).is_some() && part.extents[usual.columns] >= usual.instruction.n;
    let vectors = 1 << (INDEPENDENT_PRODUCTS / part.points()).max(1).ilog2();
    (may_reorder && lie_along && !wants_panels).then_some(Pairing::AlongSum { vectors })
}

/// What one result takes beyond its products, where the lanes run along the results.
fn idle_cycles(product: Product, part: &Part, costs: CostModel) -> f64 {
    let (instruction, shape) = (product.instruction, product.shape(part));
    match product.pairing {
        _ if product.is_matrix() => costs.idle_lanes(instruction, shape, product.cycles(part, costs)),
        Pairing::Gathered => costs.gathering(instruction, shape) + costs.waiting(instruction, shape),
        _ => costs.waiting(instruction, shape),
    }
}

/// Merges the loops over the weights that a reshape has split, and makes sure that there is a loop.
fn join_columns(part: &mut Part) {
    for dim in (1..part.extents.len()).rev() {
        let moves_weights = part.body.contraction().is_some_and(|(_, [_, right])| right.strides[dim] != 0);
        if moves_weights && part.can_merge(dim - 1) {
            part.merge(dim - 1);
        }
    }
    // Scaled sums take their weights from panels, even for one column.
    let has_one_column = part.body.contraction().is_some_and(|(_, [_, right])| right.moving().count() == 0);
    if part.extents.is_empty() || (has_one_column && part.body.scaling().is_some()) {
        part.insert(part.extents.len(), 1);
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
        _ if body.scales_runs() && product.is_matrix() => false,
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
    (is_broadcast || product.is_along_sum())
        .then(|| products + costs.row_sums(product.instruction, product.shape(part)))
}
