//! The model's variables, taken out of an instance.

use std::collections::BTreeMap;

use fusenest_graph::{Module, Op, Tensor, Variable, VariableId, quoted};

use crate::carry::Identity;
use crate::{Error, Instance};

/// A copy of a model's variables, and of its [carried](crate::Options::carry) tensors.
///
/// It lets a stream go back to an earlier point, and lets the signatures of one model share their
/// state: save from the instance that ran last, and load into the one that runs next.
#[derive(Clone, Debug, Default)]
pub struct State {
    variables: BTreeMap<Identity, Tensor>,
}

impl Instance {
    /// Copies the variables that this instance uses into `state`, which keeps all others.
    pub fn save_state(&self, state: &mut State) -> Result<(), Error> {
        self.save(state, |_| true)
    }

    /// Like [`save_state`](Self::save_state), but only the resource variables, which all signatures share.
    /// Variable tensors, such as an LSTM's state, belong to one subgraph and one set of shapes.
    pub fn save_resources(&self, state: &mut State) -> Result<(), Error> {
        self.save(state, |variable| variable.is_resource)
    }

    fn save(&self, state: &mut State, is_wanted: impl Fn(&Variable) -> bool) -> Result<(), Error> {
        let program = &self.program.0;
        for &id in program.variables.iter().filter(|id| is_wanted(&program.module.variables[id.0])) {
            let ty = &program.module.variables[id.0].ty;
            let copy = Tensor::from_slice(ty.clone(), self.runner.variable(id));
            state
                .variables
                .insert(program.carries.identity(id), copy.ok_or_else(|| Error::out_of_memory(ty.bytes()))?);
        }
        Ok(())
    }

    /// Sets the variables that `state` holds. It must come from instances of the same model.
    pub fn load_state(&mut self, state: &State) -> Result<(), Error> {
        let program = &self.program.0;
        let saved = || {
            program
                .variables
                .iter()
                .filter_map(|&id| Some((id, state.variables.get(&program.carries.identity(id))?)))
        };
        for (id, tensor) in saved() {
            let variable = &program.module.variables[id.0];
            let (ty, given) = (&variable.ty, tensor.ty());
            if (ty.dtype, &ty.shape) != (given.dtype, &given.shape) {
                let name = quoted(&variable.name);
                return Err(Error::Invalid(format!("variable {name} is {ty}, but was saved as {given}")));
            }
        }
        for (id, tensor) in saved() {
            self.runner.variable_mut(id).copy_from_slice(tensor.bytes());
        }
        Ok(())
    }
}

/// The variables that a module reads or writes.
pub(crate) fn used_variables(module: &Module) -> Vec<VariableId> {
    let nodes = module.graphs.iter().flat_map(|graph| graph.nodes());
    let mut used: Vec<_> = nodes
        .filter_map(|node| match node.op {
            Op::ReadVariable(id) | Op::AssignVariable(id) => Some(id),
            _ => None,
        })
        .collect();
    used.sort_unstable();
    used.dedup();
    used
}
