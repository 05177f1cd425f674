//! Rows that several dynamic-range layers read, as those of a query, a key and a value do, are quantized once.

use fusenest_graph::quant::Contraction;
use fusenest_graph::{Graph, Node, Op, ValueId};
use rustc_hash::FxHashMap;

use super::hybrid::{QuantizedRows, quantize_as_rows};
use crate::lower::array::{Array, ArrayBuilder};

/// What a layer does to its data before it multiplies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Quantization {
    data: ValueId,
    row_len: usize,
    asymmetric: bool,
}

impl Quantization {
    fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let &[data, weights, ..] = &node.inputs[..] else { return None };
        let types = || Vec::from_iter(node.inputs.iter().map(|&input| &graph[input].ty));
        let asymmetric = match node.op {
            Op::BlockwiseFullyConnected { .. } => true,
            Op::FullyConnected { .. } if graph[data].ty.dtype.is_float() => {
                match Contraction::new(&node.op, &types(), &graph[node.outputs[0]].ty)? {
                    Contraction::Hybrid(hybrid) => hybrid.asymmetric,
                    _ => return None,
                }
            }
            _ => return None,
        };
        (graph[data].ty.elements() > 0).then(|| Self {
            data,
            row_len: graph[weights].ty.shape[1],
            asymmetric,
        })
    }
}

/// The quantizations of one graph that several layers ask for.
pub(in crate::lower) struct SharedRows(FxHashMap<Quantization, Option<QuantizedRows>>);

impl SharedRows {
    pub fn new(graph: &Graph) -> Self {
        let mut readers = FxHashMap::<_, usize>::default();
        graph
            .nodes()
            .filter_map(|node| Quantization::of(graph, node))
            .for_each(|it| *readers.entry(it).or_default() += 1);
        Self(readers.into_iter().filter(|&(_, readers)| readers > 1).map(|(it, _)| (it, None)).collect())
    }

    /// The quantized data of `node`, if it shares that with another.
    pub fn of(
        &mut self,
        build: &mut ArrayBuilder,
        graph: &Graph,
        node: &Node,
        operands: &[Array],
    ) -> Option<QuantizedRows> {
        let quantization = Quantization::of(graph, node)?;
        let rows = self.0.get_mut(&quantization)?.get_or_insert_with(|| {
            let Quantization { row_len, asymmetric, .. } = quantization;
            let rows = quantize_as_rows(build, operands[0].clone(), row_len, asymmetric);
            QuantizedRows { values: build.share(rows.values), scales: build.share(rows.scales), ..rows }
        });
        Some(rows.clone())
    }
}
