//! Random inputs, the same on every call.

use std::ops::RangeInclusive;

use fastrand::Rng;
use fusenest::{DType, Error, Instance};

/// Wide integers may be indices, sizes or divisors. These ranges are tried until a run succeeds.
const WIDE_INTEGERS: [RangeInclusive<u8>; 4] = [0..=8, 1..=2, 1..=1, 0..=0];

/// Fills all inputs with data that the model accepts, and runs it once.
pub fn fill_and_run(instance: &mut Instance) -> Result<(), Error> {
    let mut result = Ok(());
    for integers in WIDE_INTEGERS {
        fill(instance, &integers)?;
        result = instance.run();
        if !matches!(result, Err(Error::Run(_))) {
            break;
        }
        instance.reset();
    }
    result
}

fn fill(instance: &mut Instance, integers: &RangeInclusive<u8>) -> Result<(), Error> {
    let (program, mut rng) = (instance.program().clone(), Rng::with_seed(0));
    for (position, input) in program.inputs().iter().enumerate() {
        let (dtype, bytes) = (input.ty.dtype, instance.input_bytes_mut(position)?);
        for element in bytes.chunks_exact_mut(dtype.size()) {
            let bits: u64 = match dtype {
                DType::F32 => (2.0 * rng.f32() - 1.0).to_bits().into(),
                DType::F16 => fusenest::f16::from_f32(2.0 * rng.f32() - 1.0).to_bits().into(),
                DType::BF16 => fusenest::bf16::from_f32(2.0 * rng.f32() - 1.0).to_bits().into(),
                DType::F64 => (2.0 * rng.f64() - 1.0).to_bits(),
                DType::Complex64 => bytemuck::cast([2.0 * rng.f32() - 1.0, 2.0 * rng.f32() - 1.0]),
                DType::Bool => rng.bool().into(),
                DType::I8 | DType::U8 | DType::I16
                    if input.ty.quantization.is_some() || *integers.end() > 2 =>
                {
                    rng.u64(..)
                }
                _ => rng.u8(integers.clone()).into(),
            };
            element.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
        }
    }
    Ok(())
}
