//! The types of variables. A file often leaves them open, so that the first access settles each one.

use fusenest_graph::{DType, Graph, Limits, Op, TensorType, ValueId, Variable, VariableId, quoted};

use crate::Error;
use crate::error::check_port;
use crate::site::Site;

pub(crate) struct Variables {
    variables: Vec<Variable>,
    /// For each variable, how many nodes read or assign it so far.
    accesses: Vec<usize>,
}

impl Variables {
    pub fn new(declared: &[Variable]) -> Self {
        Self { variables: declared.to_vec(), accesses: vec![0; declared.len()] }
    }

    pub fn read(&mut self, id: VariableId, mut site: Site, graph: &mut Graph) -> Result<Vec<ValueId>, Error> {
        let variable = &self.variables[id.0];
        let ([], [result]) = (&site.operands[..], &site.results[..]) else {
            return Err(site.invalid("takes a variable and gives one result".into()));
        };
        let ty = result.ty.with_shape(variable.ty.shape.clone());
        if ty.dtype != variable.ty.dtype {
            let name = quoted(&variable.name);
            return Err(
                site.invalid(format!("reads {} from variable {name}, which holds {}", ty.dtype, variable.ty))
            );
        }
        self.accesses[id.0] += 1;
        site.results[0].ty = ty;
        Ok(site.add_to(graph))
    }

    pub fn assign(&mut self, id: VariableId, site: Site, graph: &mut Graph) -> Result<Vec<ValueId>, Error> {
        let variable = &mut self.variables[id.0];
        let (&[value], []) = (&site.operands[..], &site.results[..]) else {
            return Err(site.invalid("takes a variable and a value, and gives no result".into()));
        };
        let (ty, is_exact) = (&graph[value].ty, !graph[value].shape_depends_on_data);
        if self.accesses[id.0] == 0 && variable.initial.is_none() && is_exact {
            variable.ty = ty.clone();
        }
        if ty.dtype != variable.ty.dtype || (is_exact && ty.shape != variable.ty.shape) {
            let name = quoted(&variable.name);
            return Err(site.invalid(format!("assigns {ty} to variable {name}, which holds {}", variable.ty)));
        }
        self.accesses[id.0] += 1;
        Ok(site.add_to(graph))
    }

    /// If all that `initializer` does is to assign constants to variables that nothing has touched
    /// before, makes those their initial contents.
    pub fn absorb(&mut self, initializer: &Graph) -> bool {
        let assignments = initializer.nodes().map(|node| match node.op {
            Op::AssignVariable(id) if self.accesses[id.0] == 1 => {
                Some((id, initializer[node.inputs[0]].constant()?))
            }
            _ => None,
        });
        let Some(assignments) = assignments.collect::<Option<Vec<_>>>() else { return false };
        for (id, contents) in assignments {
            let variable = &mut self.variables[id.0];
            variable.initial = contents.reinterpreted(variable.ty.clone());
        }
        true
    }

    pub fn finish(mut self, limits: &Limits) -> Result<Vec<Variable>, Error> {
        for (variable, accesses) in self.variables.iter_mut().zip(self.accesses) {
            if accesses == 0 && variable.ty.dtype == DType::Opaque {
                (variable.ty, variable.initial) = (TensorType::new(DType::U8, [0]), None);
            }
            check_port("variable", &variable.name, &variable.ty, limits)?;
        }
        Ok(self.variables)
    }
}
