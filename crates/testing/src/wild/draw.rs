//! Plausible choices, any of which is now and then replaced by a wild one.

use fusenest_graph::DType::{self, Bool, F16, F32, I8, I16, I32, I64, U8, U32};
use fusenest_graph::op::{Activation, Padding, Window};
use fusenest_graph::{Quantization, Shape, Tensor, TensorType};

use crate::Dice;

pub struct Draw(pub Dice);

impl Draw {
    pub fn below(&mut self, count: usize) -> usize {
        self.0.below(count)
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn flag(&mut self) -> bool {
        self.0.flip()
    }

    /// `usual`, or now and then one of `wild`.
    pub fn or<T: Clone>(&mut self, usual: T, wild: &[T]) -> T {
        if self.0.one_in(25) { self.pick(wild) } else { usual }
    }

    pub fn dtype(&mut self) -> DType {
        let usual = self.pick(&[F32, F32, F16, I8, I8, U8, I16, I16, I32, U32, I64, Bool]);
        self.or(usual, &[DType::F64, DType::BF16, DType::U16, DType::Complex64])
    }

    pub fn size(&mut self) -> usize {
        let usual = 1 + self.below(3);
        self.or(usual, &[0, 0, 7, 1 << 31, usize::MAX])
    }

    pub fn axis(&mut self) -> i32 {
        let usual = self.pick(&[-1, 0, 1]);
        self.or(usual, &[-9, 4, i32::MIN, i32::MAX])
    }

    pub fn real(&mut self, usual: f32) -> f32 {
        let factor = self.pick(&[1.0, 1.0, 1.0, 0.37, 64.0]);
        self.or(usual * factor, &[0.0, -1.0, 1e-44, 1e-20, 1e-7, 1e7, 3e38, f32::INFINITY, f32::NAN])
    }

    pub fn ty(&mut self, dtype: DType, shape: &[usize]) -> TensorType {
        let other = self.dtype();
        let dtype = self.or(dtype, &[other]);
        let mut shape: Shape = shape.iter().map(|&size| self.or(size.min(40), &[0, 1, 2])).collect();
        shape.resize(self.or(shape.len(), &[0, 1, 5, 9]), 1);
        let scale =
            if dtype == I16 { 1.0 / 32768.0 } else { self.pick(&[1.0 / 16.0, 1.0 / 128.0, 1.0 / 256.0]) };
        let zero_point =
            if dtype == I16 { 0 } else { self.pick(&[0, 127, if dtype == I8 { -128 } else { 255 }]) };
        let parameters = (self.real(scale), self.or(zero_point, &[-32768, 32767, i32::MIN, i32::MAX]));
        let usual = Some(Quantization::per_tensor(parameters.0, parameters.1));
        let wild = Quantization::per_channel(self.below(4), vec![parameters; self.below(4)]);
        TensorType::new(dtype, shape).with_quantization(self.or(usual, &[None, Some(wild)]))
    }

    pub fn tensor(&mut self, dtype: DType, shape: &[usize]) -> Tensor {
        let mut tensor = Tensor::zeroed(self.ty(dtype, shape)).unwrap();
        let bytes =
            self.pick(&[&[0][..], &[0x80, 0], &[0x7f, 0xff], &[0, 1, 0x3f, 0x40, 0x7f, 0x80, 0xc0, 0xff]]);
        let mut bulk = self.0.split();
        tensor.bytes_mut().fill_with(|| bulk.pick(bytes));
        tensor
    }

    /// Integers that are near `values`.
    pub fn list(&mut self, shape: &[usize], values: &[i64]) -> Tensor {
        let ty = TensorType::new(I64, self.ty(I64, shape).shape);
        let wild = [-2, -1, 0, 5, 1 << 20, i32::MAX.into(), i32::MIN.into(), i64::MAX, i64::MIN];
        let values: Vec<_> = values.iter().cycle().take(ty.elements()).map(|&x| self.or(x, &wild)).collect();
        Tensor::from_slice(ty.clone(), &values).unwrap_or_else(|| Tensor::zeroed(ty).unwrap())
    }

    pub fn small(&mut self, shape: &[usize]) -> Tensor {
        let values = [0; 7].map(|_| self.pick(&[0, 1, 1, 2, -1]));
        self.list(shape, &values)
    }

    pub fn activation(&mut self) -> Activation {
        self.pick(&[
            Activation::None,
            Activation::None,
            Activation::Relu,
            Activation::Relu6,
            Activation::ReluN1To1,
        ])
    }

    pub fn window(&mut self) -> Window {
        let dilation = [self.or(1, &[0, 2, 1 << 30]), self.or(1, &[2, usize::MAX])];
        Window { stride: [self.size(), 1], dilation, padding: self.pick(&[Padding::Same, Padding::Valid]) }
    }
}
