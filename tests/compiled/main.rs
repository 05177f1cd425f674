//! Compiled code on graphs that are written by hand, for each emitter and each target.

mod accuracy;
mod arithmetic;
mod attention;
mod channels;
mod corners;
mod few_columns;
mod in_place;
mod layers;
mod layouts;
mod lookups;
mod narrow;
mod nesting;
mod operators;
mod order;
mod partition;
mod recurrent;
mod reproducible;
mod rows;
mod scans;
mod schedules;
mod sharing;
mod snapshots;
mod streams;
mod top_k;
mod writer;

use fusenest::{Model, Options, Report};
use fusenest_compiler::{Settings, WeightStore};
use fusenest_graph::{DType, Limits, Module, Tensor, TensorType};
use fusenest_kernel::{Core, Features, Level, Processor, Target, VerifiedPlan};
use fusenest_testing::{Case, Setup, typical_targets};

/// Insists that every target gives the interpreter's results.
#[track_caller]
fn check(case: &Case) {
    if let Err(problem) = case.check_targets() {
        panic!("{problem}\n{case}");
    }
}

/// What each target makes of a case. Unlike that of this host, it is the same wherever the test runs.
fn reports(case: &Case) -> Vec<Report> {
    reports_with(case, |options| options)
}

fn reports_with(case: &Case, change: impl Fn(Options) -> Options) -> Vec<Report> {
    let model = Model::from_module(case.module.clone()).unwrap();
    let report = |setup: Setup| model.compile(&change(setup.options)).unwrap().report().clone();
    typical_targets().into_iter().map(report).collect()
}

fn specialized(case: &Case) -> Module {
    let module = fusenest_prepare::specialize(&case.module, &fusenest_prepare::Settings::default()).unwrap();
    fusenest_prepare::optimize(module, &Limits::default())
}

fn settings(target: Target, threads: usize) -> Settings {
    Settings { target, threads, limits: Limits::default() }
}

/// The text of a case's schedule.
fn listing(case: &Case, target: Target, threads: usize) -> String {
    fusenest_compiler::schedule(&specialized(case), &settings(target, threads)).unwrap()
}

fn plan(case: &Case, target: Target, threads: usize) -> VerifiedPlan {
    fusenest_compiler::compile(&specialized(case), &settings(target, threads), &WeightStore::default())
        .unwrap()
        .plan
}

/// The code of all kernels, which any processor can make for any level.
fn assembly(case: &Case, level: Level) -> String {
    let processor = Processor::new(level, Features::all(), Core::TYPICAL);
    let machine = fusenest_codegen::Machine::new(processor);
    plan(case, processor.target(), 1).kernels.iter().map(|kernel| machine.assembly(kernel).unwrap()).collect()
}

fn float32(shape: &[usize]) -> TensorType {
    TensorType::new(DType::F32, shape)
}

fn quantized(dtype: DType, shape: &[usize], scale: f32, zero_point: i32) -> TensorType {
    TensorType::new(dtype, shape).quantized(scale, zero_point)
}

fn floats(shape: &[usize], elements: &[f32]) -> Tensor {
    Tensor::from_slice(float32(shape), elements).expect("one float for each element")
}
