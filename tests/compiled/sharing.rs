//! What the compiler derives from a model is made once, however many operators need it.

use fusenest::{
    Backend, DType, Error, GraphBuilder, Limits, Model, Options, Output, Padding, Program, TensorType, Value,
    Window,
};
use fusenest_kernel::Target;

use crate::{float32, quantized};

fn compile(graph: GraphBuilder, backend: Backend, memory_bytes: u64) -> Result<Program, Error> {
    let mut limits = Limits::default();
    limits.memory_bytes = memory_bytes;
    Model::from_graph(graph)?.compile(&Options::default().backend(backend).limits(limits))
}

fn chain(
    ty: TensorType,
    layer: impl Fn(&mut GraphBuilder, Value, Value) -> Result<Value, Error>,
    weights: impl FnOnce(&mut GraphBuilder) -> Value,
    length: usize,
) -> GraphBuilder {
    let mut graph = GraphBuilder::new();
    let (x, weights) = (graph.input("x", ty), weights(&mut graph));
    let y = (0..length).try_fold(x, |x, _| layer(&mut graph, x, weights)).unwrap();
    graph.output("y", y).unwrap();
    graph
}

fn products(length: usize) -> GraphBuilder {
    let bytes = Vec::from_iter((0..128 * 128).map(|i| (i % 256) as u8));
    chain(
        quantized(DType::U8, &[1, 128], 0.1, 128),
        |graph, x, weights| graph.fully_connected(x, weights, None, Output::quantized(0.1, 128)),
        |graph| graph.constant(quantized(DType::U8, &[128, 128], 0.01, 3), &bytes).unwrap(),
        length,
    )
}

fn convolutions(length: usize) -> GraphBuilder {
    chain(
        float32(&[1, 8, 8, 16]),
        |graph, x, weights| graph.conv(x, weights, None, Window::new(Padding::Same), Output::default()),
        |graph| graph.constant(float32(&[16, 3, 3, 16]), &[0.5f32; 16 * 9 * 16]).unwrap(),
        length,
    )
}

/// A tangent of each of `count` inputs.
fn tangents(count: usize, scale: impl Fn(usize) -> f32) -> GraphBuilder {
    let mut graph = GraphBuilder::new();
    for index in 0..count {
        let x = graph.input(&format!("x{index}"), quantized(DType::I16, &[4], scale(index), 0));
        let y = graph.tanh(x).unwrap();
        graph.output(&format!("y{index}"), y).unwrap();
    }
    graph
}

#[test]
fn shared_weights_and_tables_are_derived_once() {
    for graph in [products, convolutions, |count| tangents(count, |_| 0.001)] {
        let [few, many] = [2, 40].map(|length| compile(graph(length), Backend::Jit, 512 << 10).unwrap());
        assert!(many.report().packed_weight_bytes < 2 * few.report().packed_weight_bytes);
    }
}

#[test]
fn packed_weights_count_as_memory() {
    let within = |memory_bytes: u64| {
        let mut limits = Limits::default();
        limits.memory_bytes = memory_bytes;
        Model::from_graph(products(1))?.compile(&Options::default().limits(limits).emulate(Target::BASELINE))
    };
    // The weights take 16 KiB, and twice that in panels without their zero point.
    assert!(matches!(within(24 << 10), Err(Error::Limit(_))));
    assert!(within(40 << 10).is_ok());
}

#[test]
fn functions_past_the_ration_of_tables_are_interpreted() {
    let [compiled, reference] = [Backend::Auto, Backend::Interpreter].map(|backend| {
        let program = compile(tangents(6, |index| 0.001 * (index + 1) as f32), backend, 1 << 20).unwrap();
        let mut instance = program.instantiate().unwrap();
        (0..6).for_each(|index| instance.set_input(index, &[-900i16, -1, 70, 400]).unwrap());
        instance.run().unwrap();
        let outputs = Vec::from_iter((0..6).map(|index| instance.output::<i16>(index).unwrap().to_vec()));
        (program.report().interpreted.len(), outputs)
    });
    assert_eq!(compiled, (2, reference.1));
}
