//! Single nodes such as a damaged file holds: absurd scales, strides, sizes and types among plausible ones.

mod draw;
mod nodes;

use fusenest_graph::{Limits, Op, Tensor, TensorType};
use fusenest_interpreter::evaluate;

use self::draw::Draw;
use crate::{Case, Dice, Sketch};

/// A node that the shape rules may well refuse.
#[derive(Debug)]
pub struct WildNode {
    /// What it computes.
    pub op: Op,
    /// The contents of each operand, and whether it is a constant.
    operands: Vec<(Tensor, bool)>,
    results: Vec<TensorType>,
}

impl WildNode {
    /// Draws any operator.
    pub fn draw(dice: Dice) -> Self {
        let d = &mut Draw(dice);
        let (op, mut operands, results) = nodes::any(d);
        operands.truncate(d.or(usize::MAX, &[0, 1, 2]));
        let results = results.into_iter().map(|dtype| d.ty(dtype, &[])).collect();
        let is_constant = |index: usize| index > 0 && (op.is_parameter(index) || d.flag());
        let constants: Vec<_> = (0..operands.len()).map(is_constant).collect();
        Self { op, operands: operands.into_iter().zip(constants).collect(), results }
    }

    /// Whether the interpreter gives results, in little time and memory.
    pub fn evaluates(&self) -> bool {
        let mut limits = Limits::default();
        (limits.tensor_bytes, limits.work) = (1 << 16, 1 << 20);
        let operands = Vec::from_iter(self.operands.iter().map(|(contents, _)| contents));
        evaluate(&self.op, &operands, &Vec::from_iter(&self.results), &limits).is_ok()
    }

    /// A model of this node alone, if it [`evaluates`](Self::evaluates). All of its results must be exact.
    pub fn case(self) -> Option<Case> {
        self.evaluates().then_some(())?;
        let mut sketch = Sketch::new(0);
        let operand = |(contents, is_constant)| {
            if is_constant { sketch.constant(contents) } else { sketch.input(contents) }
        };
        let operands: Vec<_> = self.operands.into_iter().map(operand).collect();
        sketch.try_apply(self.op, &operands, &Vec::from_iter(&self.results)).ok()?;
        Some(Case { is_ordinary: false, ..sketch.finish_exact() })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn any_node_is_refused_or_evaluated() {
        let (mut drawn, mut evaluated) = (BTreeSet::new(), BTreeSet::new());
        for seed in 0..30_000 {
            let node = WildNode::draw(Dice::from_seed(seed));
            let evaluates = std::panic::catch_unwind(|| node.evaluates());
            drawn.insert(node.op.name());
            if evaluates.unwrap_or_else(|_| panic!("seed {seed}: {node:?}")) {
                evaluated.insert(node.op.name());
            }
        }
        assert_eq!(drawn, evaluated, "some operators were always refused");
    }
}
