//! Dense tensors: a type and its elements.

use std::collections::TryReserveError;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use half::f16;

use crate::{DType, TensorType};

/// A Rust type that a tensor's elements can be viewed as. Booleans are viewed as `u8`.
pub trait Element: Pod + PartialOrd + fmt::Debug + Send + Sync {
    /// The element type that `Self` stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        })*
    };
}

elements!(f32 => F32, f16 => F16, i8 => I8, u8 => U8, i16 => I16, i32 => I32, u32 => U32, i64 => I64);

/// A dense, row-major tensor. Clones share their elements until one is written.
#[derive(Clone, PartialEq)]
pub struct Tensor {
    ty: TensorType,
    /// Words, so that every element type is aligned.
    words: Arc<Vec<u64>>,
}

impl Tensor {
    /// A tensor whose bytes are all zero.
    pub fn zeroed(ty: TensorType) -> Result<Self, TryReserveError> {
        let count = ty.bytes().div_ceil(size_of::<u64>());
        let mut words = Vec::new();
        words.try_reserve_exact(count)?;
        words.resize(count, 0);
        Ok(Self { ty, words: Arc::new(words) })
    }

    /// A copy of `elements`, or `None` unless they are exactly as many bytes as `ty` holds.
    pub fn from_slice<T: Pod>(ty: TensorType, elements: &[T]) -> Option<Self> {
        let bytes: &[u8] = bytemuck::cast_slice(elements);
        if bytes.len() != ty.bytes() {
            return None;
        }
        let mut tensor = Self::zeroed(ty).ok()?;
        tensor.bytes_mut().copy_from_slice(bytes);
        Some(tensor)
    }

    /// The same bytes under another type, or `None` if its size differs.
    pub fn reinterpreted(&self, ty: TensorType) -> Option<Self> {
        (ty.bytes() == self.ty.bytes()).then(|| Self { ty, words: Arc::clone(&self.words) })
    }

    /// The element type, shape and quantization.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.ty.shape
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.ty.bytes()]
    }

    /// The elements' bytes, for writing.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        let words: &mut Vec<u64> = Arc::make_mut(&mut self.words);
        &mut bytemuck::cast_slice_mut(words)[..self.ty.bytes()]
    }

    /// The bytes viewed as `T`, whatever the element type.
    pub fn view<T: Element>(&self) -> &[T] {
        &bytemuck::cast_slice(&self.words)[..self.ty.bytes() / size_of::<T>()]
    }

    /// The bytes viewed as `T`, for writing.
    pub fn view_mut<T: Element>(&mut self) -> &mut [T] {
        let words: &mut Vec<u64> = Arc::make_mut(&mut self.words);
        &mut bytemuck::cast_slice_mut(words)[..self.ty.bytes() / size_of::<T>()]
    }

    /// The elements of an integer or boolean tensor, widened. Other types have none.
    pub fn integers(&self) -> Vec<i64> {
        fn widen<T: Element + Into<i64>>(tensor: &Tensor) -> Vec<i64> {
            tensor.view::<T>().iter().map(|&x| x.into()).collect()
        }
        match self.ty.dtype {
            DType::I8 => widen::<i8>(self),
            DType::U8 => widen::<u8>(self),
            DType::I16 => widen::<i16>(self),
            DType::I32 => widen::<i32>(self),
            DType::U32 => widen::<u32>(self),
            DType::I64 => widen::<i64>(self),
            DType::Bool => self.bytes().iter().map(|&x| i64::from(x != 0)).collect(),
            DType::F32 | DType::F16 | DType::Opaque => Vec::new(),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({})", self.ty)
    }
}
