//! One module for each command.

pub mod bench;
pub mod build;
pub mod compare;
pub mod inspect;
pub mod run;
mod saved;
mod summary;

use fusenest::{Instance, Origin, Program, Report, TensorInfo, TensorView};
use serde_json::{Value, json};

use crate::terminal::plural;

/// The inputs, and then every operator's results.
fn all_tensors(program: &Program) -> impl Iterator<Item = &TensorInfo> {
    program.inputs().iter().chain(program.intermediates())
}

/// The contents of [`all_tensors`] after a run.
fn all_views(instance: &Instance) -> Result<Vec<TensorView<'_>>, fusenest::Error> {
    let inputs = (0..instance.program().inputs().len()).map(|position| instance.input_view(position));
    inputs.chain(instance.intermediates()?.into_iter().map(Ok)).collect()
}

fn origin_json(origin: &Origin) -> Value {
    json!({ "name": origin.name, "subgraph": origin.graph, "index": origin.index })
}

/// How many kernels there are, and for which level.
fn kernels(report: &Report) -> String {
    let count = plural(report.kernels, "distinct kernel");
    report.isa.map_or(count.clone(), |isa| format!("{count} for {isa}"))
}
