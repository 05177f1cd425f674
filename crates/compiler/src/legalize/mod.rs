//! Fits each nest to the target: which way its lanes run, and which instruction makes its products.
//!
//! Lowering leaves a contraction in the model's own types, with its zero points. No instruction takes that,
//! so this pass rewrites the loops until one does. For int8 data with the zero point 5, and `vpdpbusd`:
//!
//! ```text
//! bias + Σ (x − 5) · w         as lowered: x and w are i8
//! bias + Σ (x' − 133) · w      recode: whoever stores x stores x' = x + 128, as u8
//! bias' + Σ x' · w             zero_points: bias' = bias − 133 · Σ w, a constant
//! bias' + Σ x' · panels        panels: w in the order in which the instruction takes it
//! ```
//!
//! With `pmaddwd`, `x'` would be `x` as `i16`. What comes out is still loops, and computes the same.

mod choose;
mod fields;
mod matrix;
mod panels;
mod recode;
mod zero_points;

use std::borrow::{Borrow, BorrowMut};

use fusenest_graph::Origin;
use fusenest_kernel::{Lane, ProductForm, ProductInstruction, Target};
pub(crate) use panels::PanelLayout;
pub(crate) use zero_points::fold_data_zero_point;

use crate::cost::{CostModel, ProductShape};
use crate::loops::{Axis, BufferId, Buffers, Nest, Part, Program, Role};

/// A nest that the target can run as it is.
#[derive(Clone, Debug)]
pub(crate) struct LegalNest {
    pub nest: Nest,
    pub lanes: Direction,
}

/// What the lanes of a vector run along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    /// The results.
    Results,
    /// The innermost loop of the reduction, in up to this many vectors for each result. That is settled
    /// before the nest is cut, so that no sum depends on the thread count.
    Sum { vectors: usize },
    /// One loop of a contraction's results.
    Product(Product),
}

/// How a contraction meets its instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Product {
    pub instruction: &'static ProductInstruction,
    /// The loop that the lanes run along.
    pub columns: usize,
    pub pairing: Pairing,
    /// Whether each column's terms lie side by side, so that the tile transposes them in registers.
    pub transposes_weights: bool,
    /// Whether the weights are constants of a program that has too many for them to stay cached from run to run.
    pub has_cold_weights: bool,
    /// The bits of each weight, if the tile unpacks them from [`fields`].
    pub field_bits: Option<u32>,
    /// Whether the weights are the instruction's left operand.
    pub is_swapped: bool,
}

/// How the left operand reaches the lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pairing {
    /// All lanes have the same terms, as in a matrix product. Each vector of the right operand is one load.
    Broadcast,
    /// Each lane has terms of its own, as in a depthwise convolution. Those of several taps are loaded for
    /// all lanes, and interleaved.
    Interleaved,
    /// Each lane has terms of its own that lie together, as in a convolution of many small groups.
    Gathered,
    /// The lanes run along the sum, in this many vectors for each result. Both operands are read as they lie.
    AlongSum { vectors: usize },
}

impl Product {
    /// The terms of one sum that lie together in a vector of either operand.
    pub fn depth(&self) -> usize {
        let instruction = self.instruction;
        if self.is_matrix() { instruction.sum.size() / instruction.left.size() } else { instruction.k }
    }

    /// The terms that the sum may be cut at multiples of: those whose weights are loaded together.
    pub fn unit(&self) -> usize {
        self.depth() * self.field_bits.map_or(1, |bits| (u8::BITS / bits) as usize)
    }

    /// The types that the instruction takes the data and the weights in.
    pub fn lanes(&self) -> [Lane; 2] {
        let ProductInstruction { left, right, .. } = *self.instruction;
        if self.is_swapped { [right, left] } else { [left, right] }
    }

    pub fn is_along_sum(&self) -> bool {
        matches!(self.pairing, Pairing::AlongSum { .. })
    }

    pub fn is_matrix(&self) -> bool {
        self.instruction.form == ProductForm::Matrix
    }

    /// The sizes that its cost depends on.
    pub fn shape(&self, part: &Part) -> ProductShape {
        let Some((_, [left, right])) = part.body.contraction() else { unreachable!("it is a product") };
        let is_row = |&dim: &usize| dim != self.columns && right.strides[dim] == 0;
        let rows = (0..part.extents.len()).filter(is_row);
        let rows =
            Axis::merged(rows.map(|dim| Axis { extent: part.extents[dim], stride: left.strides[dim] }));
        let (&run, runs) = part.body.inner_extents().split_last().unwrap_or((&1, &[]));
        ProductShape {
            results: part.points(),
            columns: part.extents[self.columns],
            rows: rows.iter().map(|axis| axis.extent).fold(1, usize::max),
            runs: runs.iter().product(),
            run,
        }
    }

    /// What the products of one result take.
    pub fn cycles(&self, part: &Part, costs: CostModel) -> f64 {
        let shape = self.shape(part);
        if self.is_matrix() {
            costs.matrix_products(self.instruction, shape, shape.matrix_depth(self.instruction, self.depth()))
        } else if self.is_along_sum() {
            costs.products_along_sum(self.instruction, shape)
        } else {
            costs.vector_products(self.instruction, shape)
        }
    }
}

impl LegalNest {
    /// A nest without a contraction that this pass adds, on behalf of these operators.
    fn helper(mut part: Part, sources: &[Origin]) -> Self {
        part.normalize();
        Self {
            lanes: choose::without_product(&part),
            nest: Nest { parts: vec![part], sources: sources.to_vec() },
        }
    }

    pub fn product(&self) -> Option<Product> {
        match self.lanes {
            Direction::Product(product) => Some(product),
            _ => None,
        }
    }
}

impl Borrow<Nest> for LegalNest {
    fn borrow(&self) -> &Nest {
        &self.nest
    }
}

impl BorrowMut<Nest> for LegalNest {
    fn borrow_mut(&mut self) -> &mut Nest {
        &mut self.nest
    }
}

/// Panels that are yet to be filled from a constant.
#[derive(Clone, Debug)]
pub(crate) struct Packing {
    pub source: BufferId,
    pub panels: BufferId,
    pub layout: PanelLayout,
}

/// One contraction on its way to its instruction.
struct Legalizer<'a> {
    costs: CostModel<'a>,
    buffers: &'a mut Buffers,
    packings: &'a mut panels::Packings,
    product: Product,
    part: Part,
    sources: Vec<Origin>,
    /// The nests that prepare its operands.
    before: Vec<LegalNest>,
}

impl Legalizer<'_> {
    fn prepare(&mut self, part: Part) {
        self.before.push(LegalNest::helper(part, &self.sources));
    }
}

pub(crate) fn legalize(program: Program, target: &Target) -> (Program<LegalNest>, Vec<Packing>) {
    let (costs, mut packings) = (CostModel(target), panels::Packings::default());
    let constants = program.buffers.all.iter().filter(|buffer| matches!(buffer.role, Role::Constant(_)));
    let are_cold = costs.is_distant(constants.map(|buffer| buffer.bytes).fold(0, usize::saturating_add));
    let mut program = program.flat_map(|nest, buffers| vec![choose::choose(nest, buffers, are_cold, costs)]);
    // Whether a buffer can change its type depends on the instructions of all its readers.
    recode::at_writers(&mut program, costs);
    let program = program.flat_map(|legal, buffers| {
        let Some(product) = legal.product() else { return vec![legal] };
        let Nest { mut parts, sources } = legal.nest;
        let (part, packings) = (parts.swap_remove(0), &mut packings);
        let mut legalizer =
            Legalizer { costs, buffers, packings, product, part, sources, before: Vec::new() };
        legalizer.recode_data();
        let recode = legalizer.keep_fields().unwrap_or_else(|| legalizer.weight_recode());
        legalizer.correct_for_zero_points(recode.add);
        legalizer.arrange_weights(recode);
        legalizer.finish()
    });
    (program, packings.all)
}
