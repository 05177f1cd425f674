//! The contents of constants, as dense tensors.

use fusenest_graph::{DType, Limit, Limits, Packed, SharedBytes, Tensor, TensorType};
use rustc_hash::FxHashMap;

use super::compressed::{Compression, Scheme};
use super::sparse;
use super::tensors::{Declaration, Encoding};
use crate::error::{ImportError, Result};
use crate::file::{File, Table};

/// What decides a constant's bytes.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    data: *const u8,
    bytes: usize,
    /// For contents that are not simply copied.
    expansion: Option<(Encoding, DType, Vec<usize>, Option<u64>)>,
}

/// The constants read so far. Tensors with one buffer share it.
#[derive(Default)]
pub(super) struct Constants {
    /// Constants that lie in this buffer are views of it.
    shared: SharedBytes,
    known: FxHashMap<Key, Tensor>,
    /// By their encoded bytes and their table.
    decompressed: FxHashMap<([*const [u8]; 2], Scheme), Tensor>,
    total_bytes: usize,
}

impl Constants {
    pub fn new(shared: SharedBytes) -> Self {
        Self { shared, ..Self::default() }
    }

    pub fn read(&mut self, tensor: &Declaration, file: &File, limits: &Limits) -> Result<Tensor> {
        let ty = &tensor.public.ty;
        if ty.dtype == DType::Opaque {
            return zeroed(ty.with_shape([0]));
        }
        if let Some(compression) = tensor.compression {
            return self.decompress(tensor, tensor.data, compression, file, limits);
        }
        let is_plain = tensor.encoding == Encoding::Plain && tensor.sparsity.is_none();
        let expansion =
            || (tensor.encoding, ty.dtype, ty.shape.clone(), tensor.sparsity.map(Table::identity));
        let key =
            Key { data: tensor.data.as_ptr(), bytes: ty.bytes(), expansion: (!is_plain).then(expansion) };
        let stored = stored_bytes(tensor)?;
        if let Some(known) = self.known.get(&key).and_then(|known| known.reinterpreted(ty.clone())) {
            return Ok(known);
        }

        self.reserve(ty, limits)?;
        file.charge(stored.len())?;
        let out_of_memory = || ImportError::OutOfMemory(ty.bytes());
        let packed = match tensor.encoding {
            Encoding::Packed { bits } => {
                let bytes = Tensor::view_of(&self.shared, TensorType::new(DType::U8, [stored.len()]), stored);
                Some(Packed::new(bytes.ok_or_else(out_of_memory)?, bits as u32, ty.dtype == DType::I8))
            }
            _ => None,
        };
        let contents = match (tensor.sparsity, packed) {
            (None, None) => Tensor::view_of(&self.shared, ty.clone(), stored).ok_or_else(out_of_memory)?,
            (None, Some(packed)) => Tensor::from_packed(ty.clone(), packed).ok_or_else(out_of_memory)?,
            (Some(sparsity), packed) => {
                let elements = packed.as_ref().map_or(stored, Packed::unpacked);
                let layout = sparse::Layout::read(sparsity, tensor)?;
                let mut dense = zeroed(ty.clone())?;
                layout.expand(elements, &mut dense).map_err(|problem| tensor.label().error(problem))?;
                dense
            }
        };
        self.known.insert(key, contents.clone());
        Ok(contents)
    }

    /// The contents of `tensor`, from their `encoded` form.
    pub fn decompress(
        &mut self,
        tensor: &Declaration,
        encoded: &[u8],
        compression: Compression,
        file: &File,
        limits: &Limits,
    ) -> Result<Tensor> {
        let ty = &tensor.public.ty;
        let key = ([encoded, compression.table].map(std::ptr::from_ref), compression.scheme);
        if let Some(known) = self.decompressed.get(&key).filter(|known| known.ty() == ty) {
            return Ok(known.clone());
        }
        self.reserve(ty, limits)?;
        file.charge(encoded.len())?;
        let mut contents = zeroed(ty.clone())?;
        compression.expand(encoded, &mut contents).map_err(|problem| tensor.label().error(problem))?;
        self.decompressed.insert(key, contents.clone());
        Ok(contents)
    }

    fn reserve(&mut self, ty: &TensorType, limits: &Limits) -> Result<()> {
        self.total_bytes = self.total_bytes.saturating_add(ty.bytes());
        limits.check_tensor(ty)?;
        Ok(limits.check(Limit::MemoryBytes, self.total_bytes)?)
    }
}

fn zeroed(ty: TensorType) -> Result<Tensor> {
    let bytes = ty.bytes();
    Tensor::zeroed(ty).map_err(|_| ImportError::OutOfMemory(bytes))
}

/// The part of a constant's buffer that holds its elements.
fn stored_bytes<'a>(tensor: &Declaration<'a>) -> Result<&'a [u8]> {
    let ty = &tensor.public.ty;
    let needed = match tensor.encoding {
        _ if tensor.sparsity.is_some() => tensor.data.len(),
        Encoding::Packed { bits } => ty.elements().div_ceil(8 / bits),
        _ => ty.bytes(),
    };
    tensor.data.get(..needed).ok_or_else(|| {
        let found = tensor.data.len();
        tensor.label().error(format!("needs {needed} bytes for {ty}, but its buffer has only {found}"))
    })
}
