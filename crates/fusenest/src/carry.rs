//! Outputs that are the inputs of the next run.
//!
//! Each such pair becomes a variable, which the entry reads first and assigns last. So every backend keeps it
//! between runs, and the compiler updates it in place. Empty tensors keep the pair's positions among the ports.

use std::sync::Arc;

use fusenest_graph::{
    DType, Graph, Module, Op, Origin, TensorType, Value, ValueId, Variable, VariableId, quoted,
};

use crate::{Error, Instance, Key, Signature};

const ORIGIN: Origin = Origin { graph: 0, index: 0, name: "CARRY" };

/// An output and an input that are one variable.
struct Carry {
    output: usize,
    input: usize,
    variable: VariableId,
    identity: Identity,
}

/// What makes variables of different programs of a model the same.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Identity {
    /// One that the model declares.
    Declared(VariableId),
    /// The name of a carried input, and how many inputs before it have that name too.
    Carried(Arc<str>, usize),
}

/// All of a program's.
#[derive(Default)]
pub(crate) struct Carries(Vec<Carry>);

impl Carries {
    /// Turns each of the `pairs` of an output and an input of a specialized module into a variable.
    pub fn new(module: &mut Module, signature: &Signature, pairs: &[[Key; 2]]) -> Result<Self, Error> {
        let mut carries = Self::default();
        for [output, input] in pairs {
            let (output, input) = (signature.outputs.find(output)?, signature.inputs.find(input)?);
            let (given, taken) = (&signature.outputs()[output], &signature.inputs()[input]);
            let refusal = |why: String| {
                let (output, input) = (signature.outputs.describe(output), signature.inputs.describe(input));
                Err(Error::Invalid(format!("{output} cannot be carried to {input}: {why}")))
            };
            if given.shape_depends_on_data {
                return refusal("its shape depends on the data".to_owned());
            } else if given.ty != taken.ty {
                return refusal(format!("it is {}, not {}", given.ty, taken.ty));
            } else if carries.of_input(input).or(carries.of_output(output)).is_some() {
                return refusal("one of them is carried already".to_owned());
            }
            let name: Arc<str> = taken.label().into();
            let namesakes =
                signature.inputs()[..input].iter().filter(|other| *other.label() == *name).count();
            let (variable, identity) =
                (VariableId(module.variables.len()), Identity::Carried(name.clone(), namesakes));
            carries.0.push(Carry { output, input, variable, identity });
            module.variables.push(Variable { name, ty: taken.ty.clone(), initial: None, is_resource: false });
        }
        if !carries.0.is_empty() {
            module.graphs[0] = carries.rewrite(&module.graphs[0]);
        }
        Ok(carries)
    }

    pub fn of_input(&self, position: usize) -> Option<VariableId> {
        self.0.iter().find(|carry| carry.input == position).map(|carry| carry.variable)
    }

    pub fn of_output(&self, position: usize) -> Option<VariableId> {
        self.0.iter().find(|carry| carry.output == position).map(|carry| carry.variable)
    }

    pub fn variables(&self) -> impl Iterator<Item = VariableId> {
        self.0.iter().map(|carry| carry.variable)
    }

    pub fn identity(&self, variable: VariableId) -> Identity {
        let carry = self.0.iter().find(|carry| carry.variable == variable);
        carry.map_or(Identity::Declared(variable), |carry| carry.identity.clone())
    }

    fn rewrite(&self, source: &Graph) -> Graph {
        let (mut graph, mut ids) = (Graph::with_room_for(source), vec![ValueId(0); source.values().len()]);
        let empty = Value::new("", TensorType::new(DType::U8, [0]));
        for (position, &input) in source.inputs().iter().enumerate() {
            ids[input.0] = match self.of_input(position) {
                Some(variable) => {
                    graph.add_input(empty.clone());
                    graph.add_node(
                        Op::ReadVariable(variable),
                        Vec::new(),
                        vec![source[input].clone()],
                        ORIGIN,
                    )[0]
                }
                None => graph.add_input(source[input].clone()),
            };
        }
        for (id, value) in source.values().iter().enumerate() {
            if let Some(contents) = value.constant() {
                ids[id] = graph.add_constant(value.clone(), contents.clone());
            }
        }
        for node in source.nodes() {
            let operands = node.inputs.iter().map(|input| ids[input.0]).collect();
            let results = node.outputs.iter().map(|&output| source[output].clone()).collect();
            let results = graph.add_node(node.op.clone(), operands, results, node.origin);
            node.outputs.iter().zip(results).for_each(|(old, new)| ids[old.0] = new);
        }
        graph.outputs = source.outputs.iter().map(|output| ids[output.0]).collect();
        for &Carry { output, input, variable, .. } in &self.0 {
            graph.add_node(Op::AssignVariable(variable), vec![graph.outputs[output]], Vec::new(), ORIGIN);
            graph.outputs[output] = graph.inputs()[input];
        }
        graph.name.clone_from(&source.name);
        graph
    }
}

impl Instance {
    /// Exchanges the [carried](crate::Options::carry) tensors with those of `other` whose inputs have the same
    /// names. Compiled instances trade the memory itself, so that nothing is copied.
    ///
    /// This is how the signatures of a language model share its cache: `decode.swap_carried(&mut prefill)`.
    pub fn swap_carried(&mut self, other: &mut Self) -> Result<(), Error> {
        let (ours, theirs) = (&self.program.0, &other.program.0);
        let pair = |own: &Carry| {
            let Variable { name, ty, .. } = &ours.module.variables[own.variable.0];
            let is_partner = |other: &&Carry| {
                other.identity == own.identity && theirs.module.variables[other.variable.0].ty == *ty
            };
            let missing =
                || Error::NotFound(format!("the other instance carries no {ty} named {}", quoted(name)));
            Ok([own.variable, theirs.carries.0.iter().find(is_partner).ok_or_else(missing)?.variable])
        };
        let pairs = ours.carries.0.iter().map(pair).collect::<Result<Vec<_>, Error>>()?;
        self.runner.swap_variables(&mut other.runner, &pairs);
        Ok(())
    }
}
