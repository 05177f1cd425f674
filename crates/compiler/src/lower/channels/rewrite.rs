//! Copies a graph without the channels that its families lose. `None` means that memory ran out.

use fusenest_graph::{
    ConstantId, DType, Graph, Node, Op, Quantization, Source, Tensor, TensorType, Value, ValueId,
};

use super::layer::Layer;
use super::{Families, Role};

pub(super) fn graph(old: &Graph, families: &Families) -> Option<Graph> {
    let mut new = Graph::with_room_for(old);
    let mut ids = vec![ValueId(0); old.values().len()];
    for &input in old.inputs() {
        ids[input.0] = new.add_input(old[input].clone());
    }
    for (id, value) in old.values().iter().enumerate() {
        if let Source::Constant(tensor) = &value.source {
            ids[id] = new.add_constant(value.clone(), tensor.clone());
        }
    }
    for (node, role) in old.nodes().zip(&families.roles) {
        let narrowed = |&result: &ValueId| {
            let mut value = old[result].clone();
            if let (Some(kept), Some(channels)) = (families.kept(result), value.ty.shape.last_mut()) {
                *channels = kept.len();
            }
            value
        };
        let results = Vec::from_iter(node.outputs.iter().map(narrowed));
        let mut operands = Vec::from_iter(node.inputs.iter().map(|input| ids[input.0]));
        let is_narrowed =
            node.inputs.iter().chain(&node.outputs).any(|&value| families.kept(value).is_some());
        let parameters = match role {
            Role::Layer(layer) if is_narrowed => Vec::from(weights_and_bias(layer, node, families)?),
            Role::Channelwise if is_narrowed && node.op == Op::Reshape => {
                let sizes = Vec::from_iter(results[0].ty.shape.iter().map(|&size| size as i64));
                vec![Tensor::from_slice(TensorType::new(DType::I64, [sizes.len()]), &sizes)?]
            }
            _ => Vec::new(),
        };
        if !parameters.is_empty() {
            let add = |tensor: Tensor| new.add_constant(Value::new("", tensor.ty().clone()), tensor);
            operands.splice(1.., parameters.into_iter().map(add));
        }
        for (result, id) in
            node.outputs.iter().zip(new.add_node(node.op.clone(), operands, results, node.origin))
        {
            ids[result.0] = id;
        }
    }
    new.name.clone_from(&old.name);
    new.outputs = old.outputs.iter().map(|output| ids[output.0]).collect();
    Some(new)
}

fn weights_and_bias(layer: &Layer, node: &Node, families: &Families) -> Option<[Tensor; 2]> {
    let kept = |value: ValueId, count: usize| {
        families.kept(value).map_or_else(|| (0..count).collect(), <[_]>::to_vec)
    };
    let (inputs, outputs) = (kept(node.inputs[0], layer.inputs), kept(node.outputs[0], layer.outputs));

    let mut ty = layer.weights.ty().clone();
    let filters = if layer.is_depthwise { &outputs[..1] } else { &outputs };
    ty.shape[0] = filters.len();
    *ty.shape.last_mut()? = inputs.len();
    if let Some(all) = &ty.quantization
        && let Some(axis) = all.axis()
    {
        ty.quantization =
            Some(Quantization::per_channel(axis, outputs.iter().map(|&output| all.channel(output))));
    }
    let mut weights = Tensor::zeroed(ty).ok()?;
    for (index, row) in weights.view_mut::<i8>().chunks_mut(inputs.len()).enumerate() {
        let (output, tap) = (filters[index / layer.taps()], index % layer.taps());
        for (weight, &input) in row.iter_mut().zip(&inputs) {
            *weight = layer.weight(output, tap, input);
        }
    }
    let weights = weights.identified_as(ConstantId::derived(&(
        layer.weights.id(),
        layer.weights.shape(),
        &inputs,
        filters,
    )));

    let mut bias = Vec::from_iter(outputs.iter().map(|&output| layer.bias(output)));
    if !layer.is_depthwise {
        for input in (0..layer.inputs).filter(|input| inputs.binary_search(input).is_err()) {
            let constant = families.members[&node.inputs[0]].constants[input];
            for (bias, &output) in bias.iter_mut().zip(&outputs) {
                let [share, _] = layer.share(output, input, constant).expect("an input that varies is kept");
                *bias = bias.wrapping_add(share as i32);
            }
        }
    }
    let bias = Tensor::from_slice(TensorType::new(DType::I32, [bias.len()]), &bias)?;
    Some([weights, bias.identified_by_contents()])
}
