//! Hides sizes from the compiler, so that a case has shapes that depend on data and still gives the same results.

use fusenest_graph::{DType, Graph, Op, Origin, TensorType, Value, ValueId, Variable, VariableId};

use crate::{Case, Dice, Family, data};

const ORIGIN: Origin = Origin { graph: 0, index: 0, name: "HIDDEN" };

impl Case {
    /// As [`draw`](Self::draw), but some operands pass through a slice that takes all of them, with one of its
    /// sizes read from a variable.
    pub fn draw_dynamic(mut dice: Dice, families: &[Family]) -> Self {
        let mut case = Self::draw(dice.split(), families);
        for graph in &mut case.module.graphs {
            *graph = hide_sizes(graph, &mut case.module.variables, &mut dice);
        }
        Self { is_ordinary: false, ..case }
    }
}

fn hide_sizes(source: &Graph, variables: &mut Vec<Variable>, dice: &mut Dice) -> Graph {
    let (mut graph, mut ids) = (Graph::default(), vec![ValueId(0); source.values().len()]);
    for &input in source.inputs() {
        ids[input.0] = graph.add_input(source[input].clone());
    }
    for (id, value) in source.values().iter().enumerate() {
        if let Some(contents) = value.constant() {
            ids[id] = graph.add_constant(value.clone(), contents.clone());
        }
    }
    for node in source.nodes() {
        let mut operands = Vec::from_iter(node.inputs.iter().map(|input| ids[input.0]));
        for (index, operand) in operands.iter_mut().enumerate() {
            let rank = graph[*operand].ty.rank();
            if rank > 0 && !node.op.is_parameter(index) && dice.one_in(5) {
                *operand = hide_size(&mut graph, *operand, dice.below(rank), variables);
            }
        }
        let results = node.outputs.iter().map(|&output| source[output].clone()).collect();
        let results = graph.add_node(node.op.clone(), operands, results, node.origin);
        node.outputs.iter().zip(results).for_each(|(old, new)| ids[old.0] = new);
    }
    graph.outputs = source.outputs.iter().map(|output| ids[output.0]).collect();
    graph
}

fn hide_size(graph: &mut Graph, x: ValueId, axis: usize, variables: &mut Vec<Variable>) -> ValueId {
    let ty = graph[x].ty.clone();
    let (scalar, list) = (TensorType::new(DType::I32, []), TensorType::new(DType::I32, [ty.rank()]));
    let number = |size: usize| data::integers(scalar.clone(), [size as i64]);
    let step = |graph: &mut Graph, op, operands, ty: &TensorType| {
        graph.add_node(op, operands, vec![Value::new("", ty.clone())], ORIGIN)[0]
    };
    let constant = |&size: &usize| graph.add_constant(Value::new("", scalar.clone()), number(size));
    let mut sizes: Vec<_> = ty.shape.iter().map(constant).collect();
    sizes[axis] = step(graph, Op::ReadVariable(VariableId(variables.len())), Vec::new(), &scalar);
    variables.push(Variable {
        is_resource: true,
        name: "size".into(),
        ty: scalar.clone(),
        initial: Some(number(ty.shape[axis])),
    });
    let sizes = step(graph, Op::Stack { axis: 0 }, sizes, &list);
    let begin = graph.add_constant(Value::new("", list.clone()), data::integers(list, vec![0; ty.rank()]));
    step(graph, Op::Slice, vec![x, begin, sizes], &ty)
}
