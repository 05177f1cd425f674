//! Element types, shapes and quantization parameters.

use std::fmt;
use std::sync::Arc;

/// The highest rank that a tensor may have.
pub const MAX_RANK: usize = 8;

/// The size of each axis, outermost first. A scalar has none.
pub type Shape = Vec<usize>;

/// The size of each axis, where it is known.
pub type PartialShape = Vec<Option<usize>>;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DType {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// Signed 8-bit integers.
    I8,
    /// Unsigned 8-bit integers.
    U8,
    /// Signed 16-bit integers.
    I16,
    /// Signed 32-bit integers.
    I32,
    /// Unsigned 32-bit integers.
    U32,
    /// Signed 64-bit integers.
    I64,
    /// One byte each: zero is false, anything else is true.
    Bool,
    /// IEEE double precision. It can be cast and moved, but not computed with.
    F64,
    /// The upper half of an `F32`. It can be cast and moved, but not computed with.
    BF16,
    /// Unsigned 16-bit integers, for casts, moves and operations on bits.
    U16,
    /// A real and an imaginary part in single precision, viewed as `[f32; 2]`.
    Complex64,
    /// A type that a file may name but that cannot be computed with, such as a string.
    Opaque,
}

impl DType {
    /// The bytes that one element takes.
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 | Self::Bool | Self::Opaque => 1,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::I64 | Self::F64 | Self::Complex64 => 8,
        }
    }

    /// Whether this is a real or complex floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::F64 | Self::BF16 | Self::Complex64)
    }

    /// The least and the greatest value of an integer type.
    pub fn integer_range(self) -> Option<(i64, i64)> {
        Some(match self {
            Self::I8 => (i8::MIN.into(), i8::MAX.into()),
            Self::U8 => (0, u8::MAX.into()),
            Self::I16 => (i16::MIN.into(), i16::MAX.into()),
            Self::U16 => (0, u16::MAX.into()),
            Self::I32 => (i32::MIN.into(), i32::MAX.into()),
            Self::U32 => (0, u32::MAX.into()),
            Self::I64 => (i64::MIN, i64::MAX),
            _ => return None,
        })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "float32",
            Self::F16 => "float16",
            Self::I8 => "int8",
            Self::U8 => "uint8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::U32 => "uint32",
            Self::I64 => "int64",
            Self::Bool => "bool",
            Self::F64 => "float64",
            Self::BF16 => "bfloat16",
            Self::U16 => "uint16",
            Self::Complex64 => "complex64",
            Self::Opaque => "opaque",
        })
    }
}

/// How stored integers stand for real values: `real = scale · (stored − zero_point)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantization {
    channels: Arc<[(f32, i32)]>,
    axis: Option<usize>,
}

impl Quantization {
    /// One scale and zero point for the whole tensor.
    pub fn per_tensor(scale: f32, zero_point: i32) -> Self {
        Self { channels: Arc::new([(scale, zero_point)]), axis: None }
    }

    /// One scale and zero point for each index along `axis`.
    pub fn per_channel(axis: usize, channels: impl IntoIterator<Item = (f32, i32)>) -> Self {
        Self { channels: channels.into_iter().collect(), axis: Some(axis) }
    }

    /// The axis along which the parameters vary, if they do.
    pub fn axis(&self) -> Option<usize> {
        self.axis
    }

    /// Each channel's scale and zero point. Per-tensor parameters are one channel.
    pub fn channels(&self) -> &[(f32, i32)] {
        &self.channels
    }

    /// The scale and zero point that hold at `index` along the axis.
    pub fn channel(&self, index: usize) -> (f32, i32) {
        self.channels.get(index).or(self.channels.first()).copied().unwrap_or((1.0, 0))
    }

    /// The scale of the tensor, or of its first channel.
    pub fn scale(&self) -> f32 {
        self.channel(0).0
    }

    /// The zero point of the tensor, or of its first channel.
    pub fn zero_point(&self) -> i32 {
        self.channel(0).1
    }
}

/// A tensor's element type, shape and quantization.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TensorType {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis, outermost first.
    pub shape: Shape,
    /// What the stored integers stand for, if they are quantized.
    pub quantization: Option<Quantization>,
}

impl TensorType {
    /// A type without quantization.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into(), quantization: None }
    }

    /// This type with one scale and zero point.
    #[must_use]
    pub fn quantized(self, scale: f32, zero_point: i32) -> Self {
        self.with_quantization(Some(Quantization::per_tensor(scale, zero_point)))
    }

    /// This type with other quantization parameters.
    #[must_use]
    pub fn with_quantization(self, quantization: Option<Quantization>) -> Self {
        Self { quantization, ..self }
    }

    /// This type with another shape.
    #[must_use]
    pub fn with_shape(&self, shape: impl Into<Shape>) -> Self {
        Self { dtype: self.dtype, shape: shape.into(), quantization: self.quantization.clone() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements. It saturates, so that an absurd shape fails every size limit.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// The bytes that the elements take. It saturates like [`elements`](Self::elements).
    pub fn bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }

    /// The scale of the tensor or its first channel; 1 without quantization.
    pub fn scale(&self) -> f32 {
        self.quantization.as_ref().map_or(1.0, Quantization::scale)
    }

    /// The zero point of the tensor or its first channel; 0 without quantization.
    pub fn zero_point(&self) -> i32 {
        self.quantization.as_ref().map_or(0, Quantization::zero_point)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        let Some(quantization) = &self.quantization else { return Ok(()) };
        match quantization.axis {
            None => write!(f, " (scale {}, zero point {})", self.scale(), self.zero_point()),
            Some(axis) => write!(f, " ({} scales along axis {axis})", quantization.channels.len()),
        }
    }
}
