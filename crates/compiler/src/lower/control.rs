//! State and control flow. An array may be computed long after it is made, so none reads a buffer that
//! is written twice: variables are copied when they are read, and loops work on copies.

use fusenest_graph::{GraphId, Node, Op, TensorType};
use fusenest_kernel::Lane;

use super::Lowering;
use super::array::{Array, lane_of};
use crate::loops::{BufferId, Role, Stmt};

impl Lowering<'_> {
    pub(super) fn effect(
        &mut self,
        node: &Node,
        mut operands: Vec<Array>,
        results: &[&TensorType],
    ) -> Vec<Array> {
        match node.op {
            Op::ReadVariable(variable) => {
                let (shape, lane) = (&results[0].shape, lane_of(results[0].dtype));
                let copy = self.store_as(
                    Array::dense(self.interface.variables[variable.0], shape, lane),
                    Role::Temporary,
                );
                vec![Array::dense(copy, shape, lane)]
            }
            Op::AssignVariable(variable) => {
                self.store_into(operands.swap_remove(0), self.interface.variables[variable.0]);
                Vec::new()
            }
            Op::CallOnce(graph) => {
                let known =
                    self.interface.called.iter().find(|called| called.0 == graph).map(|called| called.1);
                let condition = known.unwrap_or_else(|| self.buffers.add(1, Role::Interface));
                self.interface.called.extend(known.is_none().then_some((graph, condition)));
                let otherwise = self.nested(|this| {
                    this.graph(graph, &[], &[]);
                    this.store_into(Array::fill(&[], Lane::U8, 1), condition);
                });
                self.block.push(Stmt::If { condition, then: Vec::new(), otherwise });
                Vec::new()
            }
            Op::If { then, otherwise } => {
                let buffers: Vec<_> = operands.into_iter().map(|x| self.buffer_of(x)).collect();
                let (outputs, arrays) = self.results(results);
                let [then, otherwise] = [then, otherwise]
                    .map(|graph| self.nested(|this| this.graph(graph, &buffers[1..], &outputs)));
                self.block.push(Stmt::If { condition: buffers[0], then, otherwise });
                arrays
            }
            Op::While { condition, body } => self.repeat(node, [condition, body], operands, results),
            _ => Vec::new(),
        }
    }

    fn nested(&mut self, lower: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.block);
        lower(self);
        std::mem::replace(&mut self.block, outer)
    }

    fn repeat(
        &mut self,
        node: &Node,
        [test, body]: [GraphId; 2],
        operands: Vec<Array>,
        results: &[&TensorType],
    ) -> Vec<Array> {
        let graph = &self.module[body];
        let changes = |position: usize| graph.inputs()[position] != graph.outputs[position];
        let start = |(position, x): (usize, Array)| {
            if changes(position) { self.store_as(x, Role::Temporary) } else { self.buffer_of(x) }
        };
        let carried: Vec<BufferId> = operands.into_iter().enumerate().map(start).collect();
        let (fresh, next) = self.results(results);
        let targets: Vec<_> = (0..carried.len())
            .map(|position| if changes(position) { fresh[position] } else { carried[position] })
            .collect();
        let (condition, outer_work) = (self.buffers.add(1, Role::Temporary), std::mem::take(&mut self.work));
        let test = self.nested(|this| this.graph(test, &carried, &[condition]));
        let body = self.nested(|this| {
            this.graph(body, &carried, &targets);
            this.origin = Some(node.origin);
            next.into_iter()
                .enumerate()
                .filter(|&(position, _)| changes(position))
                .for_each(|(position, x)| this.store_into(x, carried[position]));
        });
        self.notes.loops.insert(condition, (node.origin, std::mem::replace(&mut self.work, outer_work)));
        self.block.push(Stmt::While { test, condition, body });
        carried
            .into_iter()
            .zip(results)
            .map(|(buffer, ty)| Array::dense(buffer, &ty.shape, lane_of(ty.dtype)))
            .collect()
    }
}
