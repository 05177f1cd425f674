//! Compiled code against the interpreter: `cargo bench`.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use criterion::{Criterion, criterion_group, criterion_main};
use fusenest::{Backend, DType, Error, GraphBuilder, Model, Options, Output, TensorType};

/// Stacks and concatenates feature maps, and scales each channel.
fn stack_concat_mul() -> Result<Model, Error> {
    let ty = |shape: &[usize]| TensorType::new(DType::I8, shape).quantized(0.02, -3);
    let mut g = GraphBuilder::new();
    let maps = ["a", "b"].map(|name| g.input(name, ty(&[56, 56, 16])));
    let (skip, gains) = (g.input("skip", ty(&[56, 56, 32])), g.input("gains", ty(&[64])));
    let pairs = g.stack(&maps, -1)?;
    let shuffled = g.reshape(pairs, &[56, 56, 32])?;
    let joined = g.concat(&[shuffled, skip], -1)?;
    let scaled = g.mul_with(joined, gains, Output::quantized(0.05, 1))?;
    g.output("scaled", scaled)?;
    Model::from_graph(g)
}

fn race(criterion: &mut Criterion, name: &str, model: &Model) -> Result<(), Error> {
    let mut group = criterion.benchmark_group(name);
    for (label, backend) in [("compiled", Backend::Jit), ("interpreter", Backend::Interpreter)] {
        let program = model.compile(&Options::default().backend(backend))?;
        let mut instance = program.instantiate()?;
        for position in 0..program.inputs().len() {
            for (index, byte) in instance.input_bytes_mut(position)?.iter_mut().enumerate() {
                *byte = (index * 37) as u8;
            }
        }
        group.bench_function(label, |bencher| bencher.iter(|| instance.run().expect("the run succeeds")));
    }
    group.finish();
    Ok(())
}

fn backends(criterion: &mut Criterion) {
    let digits = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/digits/digits.tflite"));
    for (name, model) in [("stack_concat_mul", stack_concat_mul()), ("digits", digits)] {
        model.and_then(|model| race(criterion, name, &model)).expect("the model compiles");
    }
}

criterion_group!(benches, backends);
criterion_main!(benches);
