//! Compiled code among threads, past 2 GiB, and in a process that guards its memory.

use std::thread;

use fusenest::{Backend, DType, GraphBuilder, Isa, Limits, Model, Options, Output, Program, TensorType};

fn gated(elements: usize) -> Model {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", TensorType::new(DType::I8, [elements]).quantized(0.05, 3));
    let gate = graph.logistic(x).unwrap();
    let gated = graph.mul_with(x, gate, Output::quantized(0.05, 3)).unwrap();
    let y = graph.stack(&[x, gated], -1).unwrap();
    graph.output("y", y).unwrap();
    Model::from_graph(graph).unwrap()
}

fn outputs(program: &Program, seed: usize, runs: usize) -> Vec<Vec<i8>> {
    let mut instance = program.instantiate().unwrap();
    let run = |run: usize| {
        let input = instance.input_mut::<i8>(0).unwrap();
        input.iter_mut().enumerate().for_each(|(i, x)| *x = (i * (seed + run + 1) / 3) as i8);
        instance.run().unwrap();
        instance.output::<i8>(0).unwrap().to_vec()
    };
    (0..runs).map(run).collect()
}

#[test]
fn instances_on_many_threads_give_the_same_results() {
    let model = gated(400_001);
    let [compiled, reference] = [Backend::Jit, Backend::Interpreter]
        .map(|backend| model.compile(&Options::default().backend(backend).threads(3)).unwrap());
    assert!(compiled.listing(fusenest::Stage::Kernels).unwrap().contains("task 2"));
    let expected = outputs(&reference, 0, 10);
    thread::scope(|scope| {
        for seed in 0..8 {
            let (compiled, expected) = (&compiled, &expected);
            scope.spawn(move || assert!(outputs(compiled, seed, 3) == expected[seed..][..3]));
        }
    });
}

#[test]
fn tensors_past_2_gib_are_addressed_correctly() {
    const ROW: usize = (1 << 31) - 64;
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", TensorType::new(DType::U8, [3, ROW]));
    let ends = graph.slice(x, &[0, ROW as i32 - 100], &[3, 100]).unwrap();
    graph.output("ends", ends).unwrap();
    let model = Model::from_graph(graph).unwrap();
    let mut limits = Limits::default();
    (limits.tensor_bytes, limits.memory_bytes) = (8 << 30, 8 << 30);
    for isa in [Isa::Native, Isa::Portable] {
        let options = Options::default().backend(Backend::Jit).isa(isa).limits(limits.clone());
        // Pages that are never touched cost nothing.
        let mut instance = model.compile(&options).unwrap().instantiate().unwrap();
        let expected: Vec<u8> = (0..300).map(|i| (i % 251 + 1) as u8).collect();
        for (row, end) in instance.input_mut::<u8>(0).unwrap().chunks_mut(ROW).zip(expected.chunks(100)) {
            row[ROW - 100..].copy_from_slice(end);
        }
        instance.run().unwrap();
        assert_eq!(instance.output::<u8>(0).unwrap(), expected);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn no_memory_is_writable_and_executable() {
    let _program = gated(64).compile(&Options::default().backend(Backend::Jit)).unwrap();
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let is_anonymous_code = |line: &&str| line.contains(" r-xp ") && line.split_whitespace().count() == 5;
    assert!(maps.lines().any(|line| is_anonymous_code(&line)) && !maps.contains(" rwx"), "{maps}");
}
