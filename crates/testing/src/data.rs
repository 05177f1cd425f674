//! Awkward shapes, quantization parameters and contents.

use std::ops::RangeInclusive;

use fusenest_graph::{DType, Quantization, Shape, Tensor, TensorType};
use half::{bf16, f16};

use crate::Dice;

pub const ALL: &[DType] = &[
    DType::F32,
    DType::I8,
    DType::U8,
    DType::F32,
    DType::I8,
    DType::I16,
    DType::I32,
    DType::I64,
    DType::U32,
    DType::F16,
    DType::Bool,
];
/// The types that networks compute in.
pub const NEURAL: &[DType] = &[DType::I8, DType::F32, DType::U8, DType::I8, DType::I16];
pub const QUANTIZED: &[DType] = &[DType::I8, DType::U8, DType::I16];
pub const INDICES: &[DType] = &[DType::I32, DType::I64];

/// The greatest magnitude of a float that is not wild.
pub const TAME: f32 = 4.0;

/// What a tensor's elements are drawn from.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    /// Any integer, or a float up to [`TAME`].
    Tame,
    /// Also infinities, NaN, and floats of every magnitude.
    Wild,
    /// Integers from the first to the second.
    Between(i64, i64),
}

impl Dice {
    /// A size at, just below or just above a vector's or a tile's width.
    pub(crate) fn size(&mut self) -> usize {
        match self.below(8) {
            0..4 => self.within(1..=5),
            4..7 => self.pick(&[4, 8, 8, 16, 16, 24, 32, 48, 64]) + self.pick(&[1, 0, 1, 2]) - 1,
            _ => self.within(1..=150),
        }
    }

    /// A shape of at most `room` elements, now and then an empty one.
    pub(crate) fn shape(&mut self, ranks: RangeInclusive<usize>, room: usize) -> Shape {
        let rank = self.pick(&[1, 2, 2, 3, 3, 4, 4, 4, 0, 5, 6, 8]).clamp(*ranks.start(), *ranks.end());
        let mut shape: Shape = (0..rank).map(|_| self.size()).collect();
        while shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size)) > room {
            let first = self.below(rank);
            let axis = (first..rank).chain(0..first).find(|&axis| shape[axis] > 1).unwrap_or(0);
            shape[axis] = shape[axis].div_ceil(3);
        }
        if rank > 0 && self.one_in(32) {
            shape[self.below(rank)] = 0;
        }
        shape
    }

    /// A shape that broadcasts with `shape`, on either side.
    pub(crate) fn broadcast_partner(&mut self, shape: &[usize]) -> Shape {
        if self.flip() {
            return shape.to_vec();
        }
        let dropped = if self.flip() { self.within(0..=shape.len()) } else { 0 };
        let mut side = |size| match size {
            1 if self.one_in(3) => self.within(2..=5),
            _ if self.one_in(3) => 1,
            size => size,
        };
        shape[dropped..].iter().map(|&size| side(size)).collect()
    }

    /// A type whose integers of up to 16 bits are quantized.
    pub(crate) fn tensor_type(&mut self, dtype: DType, shape: impl Into<Shape>) -> TensorType {
        let typical = if dtype == DType::I16 { 1.0 / 8192.0 } else { 1.0 / 32.0 };
        self.scaled(TensorType::new(dtype, shape), typical)
    }

    /// `ty` with a scale near `typical`, or now and then far from it.
    pub(crate) fn scaled(&mut self, ty: TensorType, typical: f32) -> TensorType {
        let Some((least, most)) = ty.dtype.integer_range().filter(|_| QUANTIZED.contains(&ty.dtype)) else {
            return ty.with_quantization(None);
        };
        let scale = self.scale(typical);
        let zero_point = match self.below(6) {
            _ if ty.dtype == DType::I16 => 0,
            0 | 1 => least,
            2 => (least + most + 1) / 2,
            3 if self.one_in(3) => most,
            _ => self.signed(least, most),
        };
        ty.quantized(scale, zero_point as i32)
    }

    pub(crate) fn scale(&mut self, typical: f32) -> f32 {
        // Powers of two put many results exactly between two integers.
        let power_of_two = f32::from_bits(typical.to_bits() & 0x7f80_0000);
        let shifted = |scale: f32, shift: i64| (scale * 2_f32.powi(shift as i32)).clamp(1e-30, 1e30);
        match self.below(10) {
            0..7 => shifted(typical * self.real(1.0, 2.0), self.signed(-2, 1)),
            7 | 8 => shifted(power_of_two, self.signed(-2, 2)),
            _ => shifted(typical * self.real(1.0, 2.0), self.signed(-20, 20)),
        }
    }

    /// Symmetric parameters, for the whole tensor or for each index along `axis`.
    pub(crate) fn symmetric(&mut self, ty: TensorType, axis: usize, typical: f32) -> TensorType {
        if self.one_in(3) || ty.shape[axis] < 2 {
            return ty.quantized(self.scale(typical), 0);
        }
        let mut dice = self.split();
        let channels = (0..ty.shape[axis]).map(|_| (dice.scale(typical), 0));
        let quantization = Quantization::per_channel(axis, channels);
        ty.with_quantization(Some(quantization))
    }

    /// A scale and a zero point for each index along `axis`.
    pub(crate) fn asymmetric(&mut self, ty: TensorType, axis: usize, typical: f32) -> TensorType {
        let (least, most) = ty.dtype.integer_range().expect("it is quantized");
        let mut dice = self.split();
        let channels = (0..ty.shape[axis]).map(|_| (dice.scale(typical), dice.signed(least, most) as i32));
        let quantization = Quantization::per_channel(axis, channels);
        ty.with_quantization(Some(quantization))
    }

    pub(crate) fn tensor(&mut self, ty: &TensorType, contents: Contents) -> Tensor {
        let (style, mut dice) = (self.below(12), self.split());
        let count = ty.elements();
        if ty.dtype.is_float() {
            let floats = (0..count).map(|_| dice.float(style, contents));
            let tensor = match ty.dtype {
                DType::F32 => Tensor::from_slice(ty.clone(), &floats.collect::<Vec<_>>()),
                DType::F64 => {
                    // Most of these lie between two singles.
                    let doubles =
                        floats.map(|x| f64::from(x) * if style % 2 == 0 { 1.0 } else { 0.999_999_9 });
                    Tensor::from_slice(ty.clone(), &doubles.collect::<Vec<_>>())
                }
                DType::BF16 => {
                    Tensor::from_slice(ty.clone(), &floats.map(bf16::from_f32).collect::<Vec<_>>())
                }
                DType::Complex64 => {
                    Tensor::from_slice(ty.clone(), &floats.map(|x| [x, 1.0 - x]).collect::<Vec<_>>())
                }
                _ => Tensor::from_slice(ty.clone(), &floats.map(f16::from_f32).collect::<Vec<_>>()),
            };
            return tensor.expect("one float for each element");
        }
        let (least, most) = match contents {
            Contents::Between(least, most) => (least, most),
            _ => ty.dtype.integer_range().unwrap_or((0, 1)),
        };
        let is_wide = most.abs_diff(least) >= u32::MAX.into();
        let elements = (0..count).map(|_| match style {
            0 => least,
            1 => dice.pick(&[least, most]),
            2 => dice.pick(&[least, most, least + 1, most - 1, 0, 1, -1]).clamp(least, most),
            3..9 if is_wide => dice.signed(-100, 100).max(least),
            3 => (i64::from(ty.zero_point()) + dice.signed(-3, 3)).clamp(least, most),
            _ => least.wrapping_add_unsigned(dice.bits() % most.abs_diff(least).saturating_add(1)),
        });
        integers(ty.clone(), elements)
    }

    fn float(&mut self, style: usize, contents: Contents) -> f32 {
        const SPECIAL: [f32; 8] =
            [0.0, f32::INFINITY, f32::NAN, f32::MAX, 1e-40, 65504.0, 2147483648.0, 0.49999997];
        match self.below(8) {
            0 if contents == Contents::Wild => self.pick(&SPECIAL) * self.pick(&[1.0, -1.0]),
            1 if contents == Contents::Wild => f32::from_bits(self.bits() as u32),
            _ if style < 3 => self.signed(-8, 8) as f32 * (TAME / 8.0),
            _ => self.real(-TAME, TAME),
        }
    }
}

/// A tensor of an integer or boolean type, whose `elements` fit it.
pub fn integers(ty: TensorType, elements: impl IntoIterator<Item = i64>) -> Tensor {
    let size = ty.dtype.size();
    let bytes: Vec<u8> = elements.into_iter().flat_map(|x| x.to_le_bytes().into_iter().take(size)).collect();
    Tensor::from_slice(ty, &bytes).expect("one integer for each element")
}
