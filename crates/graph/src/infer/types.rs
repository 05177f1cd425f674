//! Checks of element types and quantization parameters. `what` names a tensor in the message.

use crate::DType::{self, F16, F32, I8, I16, I32, I64, U8, U32};
use crate::error::require;
use crate::{Op, OpError, Quantization, TensorType};

pub const FLOATS: &[DType] = &[F32, F16];
pub const QUANTIZED: &[DType] = &[I8, U8, I16];
pub const REALS: &[DType] = &[F32, F16, I8, U8, I16];
pub const NUMBERS: &[DType] = &[F32, F16, I8, U8, I16, I32, U32, I64];
pub const INTEGERS: &[DType] = &[I8, U8, I16, DType::U16, I32, U32, I64];
pub const INDICES: &[DType] = &[I16, I32, I64];

type Checked = Result<(), OpError>;

/// Refuses the types that are not computed with, except where they are only moved or converted.
pub fn is_taken_by(op: &Op, dtype: DType) -> Checked {
    let knows_its_types =
        matches!(op, Op::Cast | Op::Bitcast | Op::Shape | Op::ZerosLike | Op::Rfft2d | Op::Binary(..));
    match dtype {
        DType::Opaque => {
            Err(OpError::Unsupported("a tensor has an element type that is not supported".into()))
        }
        DType::F64 | DType::BF16 | DType::U16 | DType::Complex64 if !op.moves_data() && !knows_its_types => {
            Err(OpError::Unsupported(format!("it does not take {dtype}")))
        }
        _ => Ok(()),
    }
}

pub fn one_of(what: &str, ty: &TensorType, allowed: &[DType]) -> Checked {
    if allowed.contains(&ty.dtype) {
        return Ok(());
    }
    let names: Vec<_> = allowed.iter().map(DType::to_string).collect();
    Err(OpError::Unsupported(format!("{what} must be {}, not {}", names.join(" or "), ty.dtype)))
}

/// Two operands have one element type.
pub fn alike(a: &TensorType, b: &TensorType) -> Checked {
    require!(a.dtype == b.dtype, "the operands differ in type: {a} and {b}");
    Ok(())
}

/// A result has the element type of an operand.
pub fn keeps(x: &TensorType, result: &TensorType) -> Checked {
    require!(
        x.dtype == result.dtype,
        "the result is declared as {}, but the operand is {}",
        result.dtype,
        x.dtype
    );
    Ok(())
}

/// Stored values mean the same in both types, so that they can be copied.
pub fn same_quantization(x: &TensorType, result: &TensorType) -> Checked {
    let parameters = |ty: &TensorType| (ty.scale(), ty.zero_point());
    let unknown = x.quantization.is_none() || result.quantization.is_none();
    require!(
        unknown || !QUANTIZED.contains(&x.dtype) || parameters(x) == parameters(result),
        "an operand has scale {} and zero point {}, but the result has scale {} and zero point {}",
        x.scale(),
        x.zero_point(),
        result.scale(),
        result.zero_point()
    );
    Ok(())
}

fn parameters<'a>(what: &str, ty: &'a TensorType) -> Result<&'a Quantization, OpError> {
    let present = ty.quantization.as_ref().filter(|quantization| !quantization.channels().is_empty());
    present
        .ok_or_else(|| OpError::Invalid(format!("{what} ({}) must have a scale and a zero point", ty.dtype)))
}

/// A scale is positive and finite, and a zero point is a value of its type.
pub fn channel(what: &str, dtype: DType, (scale, zero_point): (f32, i32)) -> Checked {
    require!(
        scale > 0.0 && scale.is_finite(),
        "the scale of {what} must be positive and finite, not {scale}"
    );
    let (least, greatest) = dtype.integer_range().unwrap_or((0, 0));
    require!(
        (least..=greatest).contains(&zero_point.into()),
        "the zero point {zero_point} of {what} is out of range for {dtype}"
    );
    Ok(())
}

/// The type has one scale and one zero point.
pub fn per_tensor(what: &str, ty: &TensorType) -> Checked {
    let channels = parameters(what, ty)?.channels();
    require!(channels.len() == 1, "{what} must have one scale, not {}", channels.len());
    channel(what, ty.dtype, channels[0])
}

/// As [`per_tensor`], and an int16 type has the zero point 0.
pub fn symmetric_if_wide(what: &str, ty: &TensorType) -> Checked {
    per_tensor(what, ty)?;
    let zero_point = ty.zero_point();
    require!(
        ty.dtype != I16 || zero_point == 0,
        "{what} (int16) must have the zero point 0, not {zero_point}"
    );
    Ok(())
}

/// The type has one scale and zero point, or a pair for each index along some axis of `shape`.
pub fn per_channel(what: &str, ty: &TensorType, shape: &[usize]) -> Checked {
    let quantization = parameters(what, ty)?;
    let channels = quantization.channels();
    let axis = quantization.axis().unwrap_or(0);
    require!(
        channels.len() == 1 || shape.get(axis) == Some(&channels.len()),
        "{what} has {} scales along axis {axis} of {shape:?}",
        channels.len()
    );
    channels.iter().try_for_each(|&parameters| channel(what, ty.dtype, parameters))
}

/// Weights have one scale, or one for each index along `axis`. In that case a channel may be
/// switched off by a scale of 0.
pub fn weights(ty: &TensorType, axis: usize, ignores_zero: bool) -> Checked {
    let quantization = parameters("the weights", ty)?;
    let channels = quantization.channels();
    if channels.len() == 1 {
        return symmetric_if_wide("the weights", ty);
    }
    require!(
        quantization.axis() == Some(axis) && channels.len() == ty.shape[axis],
        "the weights {ty} need one scale, or {} along axis {axis}",
        ty.shape[axis]
    );
    for &(scale, zero_point) in channels {
        let zero_point = if ignores_zero { 0 } else { zero_point };
        channel("the weights", ty.dtype, (if scale == 0.0 { 1.0 } else { scale }, zero_point))?;
        require!(
            ty.dtype != I16 || zero_point == 0,
            "the weights (int16) must have the zero point 0, not {zero_point}"
        );
    }
    Ok(())
}

/// A result has the parameters that its operator's arithmetic assumes.
pub fn fixed_output(ty: &TensorType, scale: f32, zero_point: i64) -> Checked {
    per_tensor("the result", ty)?;
    require!(
        (ty.scale() / scale - 1.0).abs() < 0.01 && i64::from(ty.zero_point()) == zero_point,
        "the result must have scale {scale} and zero point {zero_point}, not scale {} and zero point {}",
        ty.scale(),
        ty.zero_point()
    );
    Ok(())
}
