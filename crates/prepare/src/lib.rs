//! From a model as it was imported or built to the module that both backends of
//! [fusenest](https://docs.rs/fusenest) run.
//!
//! This crate is internal. Its items may change in any release.
//!
//! One walk over the entry copies its nodes into a new graph. Each is given its shapes and, if its operands are
//! constant, its contents, so each feeds the other: for `x` of shape `[5, 2, 3]`,
//! `reshape(x, stack(shape(x)[0], -1))` becomes `reshape(x, [5, -1])`, of shape `[5, 6]`.
//!
//! In the result:
//! - graph 0 is the entry, and every other graph is specialized for the one node that calls it;
//! - every shape is exact, or marked as depending on data;
//! - every node with exact operands has passed its shape rule, and none is unsupported;
//! - constants are folded, within a budget, and dead code is gone;
//! - variables keep their ids, and have exact types.

#![forbid(unsafe_code)]

mod error;
mod expansion;
mod fold;
mod index;
mod inference;
mod lookup;
mod partial;
mod prune;
mod site;
mod specializer;
mod state;
#[cfg(test)]
mod tests;
mod update;

use fusenest_graph::{Graph, GraphId, Limits, Module, Numerics, Shape, numerics, verify};

pub use self::error::{Error, MissingOperators};
use self::specializer::Specializer;

/// What a module is specialized for.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The graph to run.
    pub entry: GraphId,
    /// The shapes of the entry's first inputs. The others, and those with `None`, keep their own.
    pub input_shapes: Vec<Option<Shape>>,
    /// Whose rounding to reproduce.
    pub numerics: Numerics,
    /// Bounds on the result, and on the effort of getting it.
    pub limits: Limits,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            entry: GraphId(0),
            input_shapes: Vec::new(),
            numerics: Numerics::default(),
            limits: Limits::default(),
        }
    }
}

/// Infers shapes and folds constants, each feeding the other, from the entry's inputs on.
pub fn specialize(module: &Module, settings: &Settings) -> Result<Module, Error> {
    if settings.entry.0 >= module.graphs.len() {
        return Err(Error::Invalid(format!("the model has no subgraph {}", settings.entry.0)));
    }
    let mut graphs = vec![Graph::default(); module.graphs.len()];
    for id in prune::reachable(&module.graphs, settings.entry) {
        graphs[id.0] = module[id].clone();
    }
    let mut source = Module { graphs, variables: module.variables.clone(), signatures: Vec::new() };
    MissingOperators::check(&source)?;
    expansion::check(&source, settings.entry, &settings.limits)?;
    numerics::apply(&mut source, settings.numerics)?;
    let (specialized, entry) = Specializer::new(&source, &settings.limits).entry(settings)?;
    let specialized = prune::module(specialized, entry);
    debug_assert_eq!(verify(&specialized), Ok(()));
    Ok(specialized)
}
