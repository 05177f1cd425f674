//! Compiled code on graphs that are written by hand, for each emitter and each target.

mod accuracy;
mod arithmetic;
mod channels;
mod corners;
mod in_place;
mod layers;
mod lookups;
mod narrow;
mod operators;
mod order;
mod partition;
mod recurrent;
mod rows;
mod scans;
mod schedules;
mod sharing;
mod snapshots;
mod writer;

use fusenest_graph::{DType, Tensor, TensorType};
use fusenest_testing::Case;

/// Insists that every target gives the interpreter's results.
#[track_caller]
fn check(case: &Case) {
    if let Err(problem) = case.check_targets() {
        panic!("{problem}\n{case}");
    }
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
