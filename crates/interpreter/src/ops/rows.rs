//! Operators on each row of a tensor's last axis.

use fusenest_graph::fixed::{inverse_sqrt, round_shift};
use fusenest_graph::float::LEAST_NORM;
use fusenest_graph::op::Activation;
use fusenest_graph::quant::{L2Fraction, LogSoftmax8, Output, Softmax8, Softmax16};
use fusenest_graph::{DType, Tensor, float};

use crate::elements::{Outcome, collect, floats, integers, store_floats, store_integers};
use crate::layout;

fn row_len(x: &Tensor) -> usize {
    x.shape()[x.ty().rank() - 1]
}

fn float_rows(x: &Tensor, out: &mut Tensor, update: impl Fn(&mut [f32])) -> Outcome {
    let mut values = collect(x.ty().elements(), floats(x)?.iter().copied())?;
    values.chunks_mut(row_len(x)).for_each(update);
    store_floats(out, values);
    Ok(())
}

fn integer_rows(x: &Tensor, out: &mut Tensor, update: impl Fn(&mut [i64])) -> Outcome {
    let mut values = integers(x)?;
    values.chunks_mut(row_len(x)).for_each(update);
    store_integers(out, values);
    Ok(())
}

/// Subtracts the greatest element, which is never NaN.
fn lower(row: &mut [f32]) {
    let (_, greatest) = float::extremes(f32::MIN, row);
    row.iter_mut().for_each(|x| *x -= greatest);
}

/// Replaces each element by its distance below the greatest, and gives the saturated sum of a function of those.
fn distances(row: &mut [i64], term: impl Fn(usize) -> i32) -> i32 {
    let greatest = row.iter().fold(i64::MIN, |greatest, &x| greatest.max(x));
    row.iter_mut().for_each(|x| *x = greatest - *x);
    row.iter().fold(0, |sum, &distance| sum.saturating_add(term(distance as usize)))
}

pub fn softmax(x: &Tensor, beta: f32, out: &mut Tensor) -> Outcome {
    if x.ty().dtype.is_float() {
        float_rows(x, out, |row| {
            lower(row);
            row.iter_mut().for_each(|x| *x = float::exp(*x * beta));
            let sum: f32 = row.iter().sum();
            row.iter_mut().for_each(|x| *x /= sum);
        })
    } else if x.ty().dtype == DType::I16 {
        let softmax = Softmax16::new(x.ty(), beta);
        integer_rows(x, out, |row| {
            let normalizer = softmax.normalizer(distances(row, |distance| softmax.exp(distance as i32)));
            row.iter_mut().for_each(|x| *x = softmax.finish(softmax.exp(*x as i32), normalizer).into());
        })
    } else {
        let softmax = Softmax8::new(x.ty(), out.ty(), beta);
        integer_rows(x, out, |row| {
            let sum = distances(row, |distance| round_shift(softmax.exps[distance], Softmax8::SUM_SHIFT));
            let normalizer = softmax.normalizer(sum);
            row.iter_mut().for_each(|x| *x = softmax.finish(softmax.exps[*x as usize], normalizer).into());
        })
    }
}

pub fn log_softmax(x: &Tensor, out: &mut Tensor) -> Outcome {
    if x.ty().dtype.is_float() {
        return float_rows(x, out, |row| {
            lower(row);
            let normalizer = float::log(row.iter().map(|&x| float::exp(x)).sum::<f32>());
            row.iter_mut().for_each(|x| *x -= normalizer);
        });
    }
    let softmax = LogSoftmax8::new(x.ty(), out.ty());
    integer_rows(x, out, |row| {
        let sum = distances(row, |distance| round_shift(softmax.exps[distance], Softmax8::SUM_SHIFT));
        let normalizer = softmax.normalizer(sum);
        row.iter_mut().for_each(|x| *x = softmax.finish(softmax.differences[*x as usize], normalizer).into());
    })
}

pub fn l2_normalize(x: &Tensor, out: &mut Tensor) -> Outcome {
    if x.ty().dtype.is_float() {
        return float_rows(x, out, |row| {
            let norm = row.iter().map(|x| x * x).sum::<f32>().sqrt();
            row.iter_mut().for_each(|x| *x /= float::clamp(norm, (LEAST_NORM, f32::INFINITY)));
        });
    }
    let (zero_point, output) = (x.ty().zero_point(), Output::new(out.ty(), Activation::None));
    let L2Fraction { value_bits, multiplier_bits } = L2Fraction::of(x.ty().dtype);
    integer_rows(x, out, |row| {
        let squares = row.iter().fold(0i32, |sum, &x| sum.wrapping_add((x as i32 - zero_point).pow(2)));
        let multiplier = inverse_sqrt(squares).shifted(multiplier_bits);
        row.iter_mut()
            .for_each(|x| *x = output.store(multiplier.apply((*x as i32 - zero_point) << value_bits)).into());
    })
}

/// Equal elements keep their order, and NaN counts as the greatest.
pub fn top_k(x: &Tensor, results: &mut [Tensor]) -> Outcome {
    let key = |&x: &f32| match i64::from(x.abs().to_bits()) {
        _ if x.is_nan() => i64::MAX,
        magnitude if x < 0.0 => -magnitude,
        magnitude => magnitude,
    };
    let count = x.ty().elements();
    let keys =
        if x.ty().dtype.is_float() { collect(count, floats(x)?.iter().map(key))? } else { integers(x)? };
    let (len, k) = (row_len(x), row_len(&results[0]));
    let mut order = collect(count, 0..)?;
    for row in order.chunks_mut(len) {
        row.sort_unstable_by_key(|&at| (std::cmp::Reverse(keys[at]), at));
    }
    let chosen = || order.chunks(len).flat_map(|row| &row[..k]).copied();
    layout::read_runs(x, 1, chosen(), &mut results[0]);
    store_integers(&mut results[1], chosen().map(|at| (at % len) as i64));
    Ok(())
}
