//! Reading and writing elements whatever their type: all floats as `f32`, all integers as `i64`.

use std::borrow::Cow;

use fusenest_graph::{DType, Element, OpError, Tensor, TensorType};
use half::f16;

/// The result of an operator that writes into a tensor.
pub type Outcome = Result<(), OpError>;

/// An element type that is computed with in a wider one.
pub trait Stored: Element {
    type Wide: Copy;

    fn to_wide(self) -> Self::Wide;

    /// Floats round, and integers wrap.
    fn from_wide(wide: Self::Wide) -> Self;
}

macro_rules! stored {
    ($wide:ty: $($narrow:ty),*) => {$(
        impl Stored for $narrow {
            type Wide = $wide;

            #[inline]
            fn to_wide(self) -> $wide {
                self.into()
            }

            #[inline]
            fn from_wide(wide: $wide) -> Self {
                wide as Self
            }
        }
    )*};
}

stored!(i64: i8, u8, i16, u16, i32, u32, i64);
stored!(f32: f32);

impl Stored for f16 {
    type Wide = f32;

    fn to_wide(self) -> f32 {
        self.to_f32()
    }

    fn from_wide(wide: f32) -> Self {
        Self::from_f32(wide)
    }
}

/// Evaluates `$body` with `$T` standing for the Rust type of an element type, out of one family.
/// A boolean is a `u8`, and `bits` are integers of the element's size.
macro_rules! with_type {
    ($T:ident: float = $dtype:expr, $body:expr) => {
        with_type!(@ $T, $dtype, $body, [F16 => half::f16], f32)
    };
    ($T:ident: integer = $dtype:expr, $body:expr) => {
        with_type!(@ $T, $dtype, $body, [I8 => i8, I16 => i16, U16 => u16, I32 => i32, U32 => u32, I64 => i64], u8)
    };
    ($T:ident: quantized = $dtype:expr, $body:expr) => {
        with_type!(@ $T, $dtype, $body, [I8 => i8, I16 => i16], u8)
    };
    ($T:ident: bits = $dtype:expr, $body:expr) => {
        with_type!(@ $T, $dtype, $body, [F16 | BF16 | I16 | U16 => i16, F32 | I32 | U32 => u32, I64 | F64 | Complex64 => i64], u8)
    };
    (@ $T:ident, $dtype:expr, $body:expr, [$($($variant:ident)|+ => $rust:ty),*], $other:ty) => {
        match $dtype {
            $($(fusenest_graph::DType::$variant)|+ => {
                type $T = $rust;
                $body
            })*
            _ => {
                type $T = $other;
                $body
            }
        }
    };
}

pub(crate) use with_type;

pub fn zeroed(ty: TensorType) -> Result<Tensor, OpError> {
    let bytes = ty.bytes();
    Tensor::zeroed(ty).map_err(|_| OpError::OutOfMemory { bytes })
}

/// The first `len` items, or an error if they do not fit in memory.
pub fn collect<T>(len: usize, items: impl IntoIterator<Item = T>) -> Result<Vec<T>, OpError> {
    let mut list = Vec::new();
    list.try_reserve_exact(len)
        .map_err(|_| OpError::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) })?;
    list.extend(items.into_iter().take(len));
    Ok(list)
}

pub fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>, OpError> {
    collect(len, std::iter::repeat(value))
}

fn converted<T: Stored, U>(x: &[T], convert: impl Fn(T::Wide) -> U) -> Result<Vec<U>, OpError> {
    collect(x.len(), x.iter().map(|&x| convert(x.to_wide())))
}

/// The real values of a float tensor, or of an integer one with a single scale.
pub fn floats(x: &Tensor) -> Result<Cow<'_, [f32]>, OpError> {
    let (scale, zero_point) = (x.ty().scale(), x.ty().zero_point());
    match x.ty().dtype {
        DType::F32 => Ok(Cow::Borrowed(x.view())),
        DType::F16 => converted(x.view::<f16>(), |x| x).map(Cow::Owned),
        dtype => with_type!(T: quantized = dtype, {
            converted(x.view::<T>(), |x| fusenest_graph::quant::dequantize(x, scale, zero_point)).map(Cow::Owned)
        }),
    }
}

/// The stored values of an integer tensor. A boolean is 0 or 1.
pub fn integers(x: &Tensor) -> Result<Vec<i64>, OpError> {
    match x.ty().dtype {
        DType::Bool => converted(x.bytes(), |x| i64::from(x != 0)),
        dtype => with_type!(T: integer = dtype, converted(x.view::<T>(), |x| x)),
    }
}

/// The stored values of a quantized tensor, less a zero point, which is 0 for int16.
pub fn centered(x: &Tensor, zero_point: i32) -> Result<Vec<i16>, OpError> {
    with_type!(T: quantized = x.ty().dtype, converted(x.view::<T>(), |x| x as i16 - zero_point as i16))
}

fn store<T: Stored>(out: &mut [T], values: impl IntoIterator<Item = T::Wide>) {
    out.iter_mut().zip(values).for_each(|(out, value)| *out = T::from_wide(value));
}

pub fn store_floats(out: &mut Tensor, values: impl IntoIterator<Item = f32>) {
    with_type!(T: float = out.ty().dtype, store(out.view_mut::<T>(), values));
}

pub fn store_integers(out: &mut Tensor, values: impl IntoIterator<Item = i64>) {
    with_type!(T: integer = out.ty().dtype, store(out.view_mut::<T>(), values));
}

/// Writes a function of each element of `x`.
pub fn map<T: Stored, U: Stored>(x: &Tensor, out: &mut Tensor, function: impl Fn(T::Wide) -> U::Wide) {
    store(out.view_mut::<U>(), x.view::<T>().iter().map(|&x| function(x.to_wide())));
}

/// Sets every element to the stored value that stands for zero.
pub fn fill_with_zero_point(out: &mut Tensor) {
    if fusenest_graph::quant::is_quantized(out.ty()) {
        let zero_point = out.ty().zero_point().into();
        store_integers(out, std::iter::repeat(zero_point));
    }
}
