//! Named entry points.
//!
//! A signature names tensors by their indices. Quantizers renumber and add tensors without mending
//! it, so a name may lead to any tensor. An output's name then gives that tensor, as in LiteRT. A name
//! for a tensor that cannot be set, or that nothing computes, is dropped: the model runs without it.

use fusenest_graph::{Graph, GraphId, Signature, ValueId, quoted};
use rustc_hash::FxHashMap;

use super::Model;
use crate::error::{ImportError, Result};
use crate::file::schema::{named_index, signature};
use crate::file::{Table, Tables};

/// Where a graph has the tensors of the file, by their indices.
struct Places {
    /// Positions among the inputs; of repeated ones, the first.
    inputs: FxHashMap<usize, usize>,
    /// Positions among the outputs, likewise.
    outputs: FxHashMap<usize, usize>,
    /// The last value that each tensor holds.
    values: FxHashMap<usize, ValueId>,
}

impl Places {
    fn of(graph: &Graph) -> Self {
        let positions = |ports: &[ValueId]| {
            let indexed = ports.iter().enumerate().rev();
            indexed.filter_map(|(position, &port)| Some((graph[port].file_index?, position))).collect()
        };
        let values = graph.values().iter().enumerate();
        Self {
            inputs: positions(graph.inputs()),
            outputs: positions(&graph.outputs),
            values: values.filter_map(|(id, value)| Some((value.file_index?, ValueId(id)))).collect(),
        }
    }
}

pub(super) fn read(model: &Model, tables: Tables, graphs: &[Graph]) -> Result<Vec<Signature>> {
    let mut places = FxHashMap::default();
    let mut read_one = |table: Table| {
        let name = table.string(signature::KEY)?.into_owned();
        let missing = |what| {
            ImportError::Damaged(format!("signature {} names {what}, which is missing", quoted(&name)))
        };
        let id = table.get::<u32>(signature::SUBGRAPH)? as usize;
        let subgraph = model.subgraphs.get(id).ok_or_else(|| missing(format!("subgraph {id}")))?;
        let graph = &graphs[id];
        let places: &Places = places.entry(id).or_insert_with(|| Places::of(graph));
        // A description of a signature lists all ports of its graph, named in it or not.
        let all_ports = graph.inputs().iter().chain(&graph.outputs);
        model.file.charge(all_ports.map(|&port| 1 + graph[port].name.len()).sum())?;
        let named_tensor = |entry: Table| {
            let tensor = entry.get::<u32>(named_index::INDEX)? as usize;
            if tensor >= subgraph.tensors.len() {
                return Err(missing(format!("tensor {tensor}")));
            }
            Ok((entry.string(named_index::NAME)?.into_owned(), tensor))
        };

        let (mut inputs, mut outputs, mut inner_outputs) = (Vec::new(), Vec::new(), Vec::new());
        for entry in table.tables(signature::INPUTS)?.iter() {
            let (name, tensor) = named_tensor(entry?)?;
            if let Some(&position) = places.inputs.get(&tensor) {
                inputs.push((name, position));
            }
        }
        for entry in table.tables(signature::OUTPUTS)?.iter() {
            let (name, tensor) = named_tensor(entry?)?;
            if let Some(&position) = places.outputs.get(&tensor) {
                outputs.push((name, position));
            } else if let Some(&value) = places.values.get(&tensor) {
                model.file.charge(graph[value].name.len())?;
                outputs.push((name, graph.outputs.len() + inner_outputs.len()));
                inner_outputs.push(value);
            }
        }
        Ok(Signature { name, graph: GraphId(id), inputs, outputs, inner_outputs })
    };
    tables.iter().map(|table| read_one(table?)).collect()
}
