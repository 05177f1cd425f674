//! From the file's tables to a module.

mod builtin;
mod constants;
mod control;
mod custom;
mod operator;
mod recurrent;
mod sparse;
mod subgraph;
mod tensors;

use fusenest_graph::{Graph, GraphId, Limits, Module, Signature, quoted};
use rustc_hash::FxHashMap;

use self::constants::Constants;
use self::control::{Instances, Variables};
use self::operator::Code;
use self::subgraph::Builder;
use self::tensors::{Declaration, Declarer};
use crate::Imported;
use crate::container::{Format, attached_files};
use crate::error::{ImportError, Result};
use crate::file::schema::{self, model, named_index, signature};
use crate::file::{File, Table, Tables};

/// What all subgraphs refer to.
struct Model<'a> {
    file: &'a File<'a>,
    format: Format,
    limits: &'a Limits,
    codes: Vec<Code>,
    subgraphs: Vec<Subgraph<'a>>,
}

struct Subgraph<'a> {
    table: Table<'a>,
    tensors: Vec<Declaration<'a>>,
}

/// What grows as the subgraphs are translated.
#[derive(Default)]
struct Progress {
    constants: Constants,
    variables: Variables,
    instances: Instances,
    operators: usize,
}

pub(crate) fn model<'a>(file: &'a File<'a>, format: Format, limits: &'a Limits) -> Result<Imported> {
    let root = file.root()?;
    let version = root.get::<u32>(model::VERSION)?;
    if format == Format::Tflite && version != 3 {
        return Err(ImportError::Version(version));
    }
    let buffers = root.tables(model::BUFFERS)?;
    let codes = root.tables(model::OPERATOR_CODES)?.iter().map(|table| Code::read(table?, format));
    let codes = codes.collect::<Result<_>>()?;
    let mut declarer = Declarer::new(file, format, buffers);
    let subgraphs = root.tables(model::SUBGRAPHS)?.iter().map(|table| {
        let table = table?;
        Ok(Subgraph { table, tensors: declarer.declare_all(table.tables(schema::subgraph::TENSORS)?)? })
    });
    let model = Model { file, format, limits, codes, subgraphs: subgraphs.collect::<Result<_>>()? };
    if model.subgraphs.is_empty() {
        return Err(ImportError::Damaged("it has no subgraph".into()));
    }

    let mut progress = Progress { instances: Instances::new(model.subgraphs.len()), ..Progress::default() };
    let mut graphs = Vec::new();
    while let Some(instance) = progress.instances.next() {
        graphs.resize_with(progress.instances.len(), Graph::default);
        graphs[instance.id.0] = Builder::new(&model, &mut progress, &instance).translate()?;
    }
    let signatures = signatures(file, root.tables(model::SIGNATURES)?, &graphs[..model.subgraphs.len()])?;
    let declared = |subgraph: Subgraph| subgraph.tensors.into_iter().map(|tensor| tensor.public).collect();
    Ok(Imported {
        module: Module { graphs, variables: progress.variables.into_list(), signatures },
        format,
        description: root.string(model::DESCRIPTION)?.into_owned(),
        metadata: metadata(file, root.tables(model::METADATA)?, buffers)?,
        attached_files: attached_files(file.bytes()),
        tensors: model.subgraphs.into_iter().map(declared).collect(),
    })
}

fn signatures(file: &File, tables: Tables, graphs: &[Graph]) -> Result<Vec<Signature>> {
    // Each graph's inputs and outputs by their tensor index; of repeated ones, the first.
    let positions: Vec<[FxHashMap<usize, usize>; 2]> = graphs
        .iter()
        .map(|graph| {
            [graph.inputs(), &graph.outputs].map(|values| {
                let indexed = values.iter().enumerate().rev();
                indexed.filter_map(|(position, &value)| Some((graph[value].file_index?, position))).collect()
            })
        })
        .collect();
    let read = |table: Table| {
        let name = table.string(signature::KEY)?.into_owned();
        let damaged = |what| ImportError::Damaged(format!("signature {} names {what}", quoted(&name)));
        let graph = table.get::<u32>(signature::SUBGRAPH)? as usize;
        let [inputs, outputs] =
            positions.get(graph).ok_or_else(|| damaged(format!("subgraph {graph}, which is missing")))?;
        // A description of a signature lists all ports of its graph, named in it or not.
        let all_ports = graphs[graph].inputs().iter().chain(&graphs[graph].outputs);
        file.charge(all_ports.map(|&port| 1 + graphs[graph][port].name.len()).sum())?;
        let ports = |slot, positions: &FxHashMap<usize, usize>, kind| {
            let port = |entry: Table| {
                let tensor = entry.get::<u32>(named_index::INDEX)? as usize;
                let position = positions
                    .get(&tensor)
                    .ok_or_else(|| damaged(format!("tensor {tensor}, which is no {kind}")))?;
                Ok((entry.string(named_index::NAME)?.into_owned(), *position))
            };
            table.tables(slot)?.iter().map(|entry| port(entry?)).collect::<Result<_>>()
        };
        let inputs = ports(signature::INPUTS, inputs, "input")?;
        let outputs = ports(signature::OUTPUTS, outputs, "output")?;
        Ok(Signature { name, graph: GraphId(graph), inputs, outputs })
    };
    tables.iter().map(|table| read(table?)).collect()
}

fn metadata<'a>(file: &File<'a>, entries: Tables<'a>, buffers: Tables<'a>) -> Result<Vec<(String, Vec<u8>)>> {
    let mut metadata = Vec::new();
    for entry in entries.iter() {
        let entry = entry?;
        let index = entry.get::<u32>(named_index::INDEX)? as usize;
        // Tools that drop buffers leave such entries behind, and the model runs without them.
        if index < buffers.len() {
            let bytes = tensors::buffer_bytes(file, buffers, index)?;
            file.charge(bytes.len())?;
            metadata.push((entry.string(named_index::NAME)?.into_owned(), bytes.to_vec()));
        }
    }
    Ok(metadata)
}
