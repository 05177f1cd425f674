//! Whose integers a model gives.

use crate::op::{Lstm, Rounding};
use crate::{DType, Module, Node, NodeError, Op, OpError, TensorType};

/// The runtime whose integer results are reproduced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Numerics {
    /// LiteRT's reference kernels.
    #[default]
    LiteRt,
    /// TFLite Micro's reference kernels.
    Micro,
}

/// Rewrites the operators of an imported module, which round as LiteRT does, for `numerics`.
/// It fails on an operator whose results differ there and are not reproduced.
pub fn apply(module: &mut Module, numerics: Numerics) -> Result<(), NodeError> {
    if numerics == Numerics::LiteRt {
        return Ok(());
    }
    for graph in &mut module.graphs {
        let rewrite = |node: &Node| {
            let operands: Vec<_> = node.inputs.iter().map(|&input| &graph[input].ty).collect();
            for_micro(node.op.clone(), &operands).map_err(|error| error.at(node.origin))
        };
        let rewritten: Vec<_> = graph.nodes().map(rewrite).collect::<Result<_, _>>()?;
        graph.ops_mut().zip(rewritten).for_each(|(op, new)| *op = new);
    }
    Ok(())
}

fn for_micro(mut op: Op, operands: &[&TensorType]) -> Result<Op, OpError> {
    let dtype = |index: usize| operands.get(index).map(|ty| ty.dtype);
    let refuse = |form: &str| {
        Err(OpError::Unsupported(format!("TFLite Micro's results for {form} are not reproduced")))
    };
    let weighted = op.product().is_some() || matches!(op, Op::Lstm(_) | Op::Svdf { .. });
    if weighted && dtype(0) == Some(DType::F32) && dtype(1) == Some(DType::I8) {
        return refuse("float data with int8 weights");
    }
    match &mut op {
        Op::FullyConnected { product, .. } => {
            let wide = dtype(0) == Some(DType::I16) && dtype(2) != Some(DType::I32);
            product.rounding = if wide { Rounding::Wide } else { Rounding::Double };
        }
        Op::Lstm(lstm) => {
            let extras = [Lstm::PEEPHOLES[3], Some(Lstm::PROJECTION), Some(Lstm::LAYER_NORM + 3)];
            if lstm.operand(Lstm::WEIGHTS).is_none()
                || extras.into_iter().flatten().any(|slot| lstm.operand(slot).is_some())
            {
                return refuse("coupled gates, peepholes, a projection or a layer norm");
            }
            lstm.micro = true;
        }
        _ => {}
    }
    Ok(op)
}
