//! Tensors as C sees them.
//!
//! Programs read a `TfLiteTensor`'s fields as well as calling its accessors, and keep its data pointer from
//! one run to the next. So a [`Tensor`] starts with LiteRT's layout, and has memory of its own that moves
//! only when its size changes. A run copies the inputs in and the outputs out.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use fusenest::{Quantization, TensorInfo};

use crate::report::Failure;

/// The element types by their codes: fusenest's name, and LiteRT's.
pub const TYPES: [(&str, &CStr); 20] = [
    ("opaque", c"NOTYPE"),
    ("float32", c"FLOAT32"),
    ("int32", c"INT32"),
    ("uint8", c"UINT8"),
    ("int64", c"INT64"),
    ("string", c"STRING"),
    ("bool", c"BOOL"),
    ("int16", c"INT16"),
    ("complex64", c"COMPLEX64"),
    ("int8", c"INT8"),
    ("float16", c"FLOAT16"),
    ("float64", c"FLOAT64"),
    ("complex128", c"COMPLEX128"),
    ("uint64", c"UINT64"),
    ("resource", c"RESOURCE"),
    ("variant", c"VARIANT"),
    ("uint32", c"UINT32"),
    ("uint16", c"UINT16"),
    ("int4", c"INT4"),
    ("bfloat16", c"BFLOAT16"),
];

/// LiteRT aligns a tensor's data to this many bytes.
const ALIGNMENT: usize = 64;
const NO_BUFFER_HANDLE: c_int = -1;

#[repr(C)]
enum Allocation {
    ReadOnly = 1,
    Arena = 2,
    Dynamic = 4,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct QuantizationParams {
    scale: f32,
    zero_point: i32,
}

#[repr(C)]
struct TaggedQuantization {
    is_affine: c_int,
    affine: *const AffineQuantization,
}

#[repr(C)]
struct AffineQuantization {
    scales: *const c_int,
    zero_points: *const c_int,
    axis: i32,
}

/// A `TfLiteIntArray`, or the bits of a `TfLiteFloatArray`: a length, and then the elements.
struct Counted(Vec<c_int>);

impl Counted {
    fn new(elements: impl ExactSizeIterator<Item = c_int>) -> Self {
        Self([elements.len() as c_int].into_iter().chain(elements).collect())
    }

    fn sizes(shape: &[usize]) -> Self {
        Self::new(shape.iter().map(|&size| size.try_into().unwrap_or(c_int::MAX)))
    }
}

/// A `TfLiteTensor`, followed by what its pointers lead to.
#[repr(C)]
pub struct Tensor {
    pub type_code: c_int,
    pub data: *mut u8,
    dims: *const c_int,
    pub params: QuantizationParams,
    allocation_type: Allocation,
    pub bytes: usize,
    allocation: *const c_void,
    pub name: *const c_char,
    delegate: *const c_void,
    buffer_handle: c_int,
    data_is_stale: bool,
    is_variable: bool,
    quantization: TaggedQuantization,
    sparsity: *const c_void,
    dims_signature: *const c_int,

    owned: Owned,
}

struct Owned {
    info: TensorInfo,
    memory: Vec<u8>,
    dims: Counted,
    _name: CString,
    _dims_signature: Counted,
    _affine: Option<Affine>,
}

struct Affine {
    /// One element. Unlike a `Box`, a `Vec` may move while pointers lead into it.
    header: Vec<AffineQuantization>,
    _arrays: [Counted; 2],
}

impl Affine {
    fn new(quantization: &Quantization) -> Self {
        let channels = quantization.channels().iter();
        let scales = Counted::new(channels.clone().map(|(scale, _)| scale.to_bits().cast_signed()));
        let zero_points = Counted::new(channels.map(|&(_, zero_point)| zero_point));
        let axis = quantization.axis().unwrap_or(0) as i32;
        let header =
            AffineQuantization { scales: scales.0.as_ptr(), zero_points: zero_points.0.as_ptr(), axis };
        Self { header: vec![header], _arrays: [scales, zero_points] }
    }
}

impl Tensor {
    /// A tensor without data.
    pub fn new(info: TensorInfo) -> Self {
        let dtype = info.ty.dtype.to_string();
        let name = c_string(&info.name);
        let (dims, mut dims_signature) = (Counted::sizes(&info.ty.shape), Counted::sizes(&info.ty.shape));
        for &axis in &info.dynamic_axes {
            dims_signature.0[1 + axis] = -1;
        }
        let affine = info.declared_quantization.as_ref().map(Affine::new);
        Self {
            type_code: TYPES.iter().position(|&(known, _)| known == dtype).unwrap_or(0) as c_int,
            data: null_mut(),
            dims: dims.0.as_ptr(),
            params: match info.declared_quantization.as_ref().map(Quantization::channels) {
                Some(&[(scale, zero_point)]) => QuantizationParams { scale, zero_point },
                _ => QuantizationParams::default(),
            },
            allocation_type: Allocation::Arena,
            bytes: info.ty.bytes(),
            allocation: null(),
            name: name.as_ptr(),
            delegate: null(),
            buffer_handle: NO_BUFFER_HANDLE,
            data_is_stale: false,
            is_variable: false,
            quantization: TaggedQuantization {
                is_affine: affine.is_some().into(),
                affine: affine.as_ref().map_or(null(), |affine| affine.header.as_ptr()),
            },
            sparsity: null(),
            dims_signature: dims_signature.0.as_ptr(),
            owned: Owned {
                info,
                memory: Vec::new(),
                dims,
                _name: name,
                _dims_signature: dims_signature,
                _affine: affine,
            },
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.owned.info.ty.shape
    }

    pub fn dims(&self) -> &[c_int] {
        &self.owned.dims.0[1..]
    }

    /// A change of size leaves the tensor without data.
    pub fn set_shape(&mut self, shape: &[usize]) {
        if shape == self.shape() {
            return;
        }
        self.owned.info.ty.shape = shape.to_vec();
        self.owned.dims = Counted::sizes(shape);
        self.dims = self.owned.dims.0.as_ptr();
        let bytes = self.owned.info.ty.bytes();
        if bytes != self.bytes {
            (self.bytes, self.data) = (bytes, null_mut());
        }
    }

    /// Marks the tensor as one whose shape only a run can tell.
    pub fn set_dynamic(&mut self, is_dynamic: bool) {
        self.allocation_type = if is_dynamic { Allocation::Dynamic } else { Allocation::Arena };
    }

    /// Gives the tensor data, unless it has some. Memory that is large enough is used again.
    pub fn allocate(&mut self) -> Result<(), Failure> {
        if self.data.is_null() {
            let (memory, size) = (&mut self.owned.memory, self.bytes.saturating_add(ALIGNMENT));
            memory.clear();
            memory
                .try_reserve_exact(size)
                .map_err(|_| Failure(format!("{size} bytes cannot be allocated")))?;
            memory.resize(size, 0);
            let start = memory.as_mut_ptr();
            self.data = start.wrapping_add(start.addr().next_multiple_of(ALIGNMENT) - start.addr());
        }
        Ok(())
    }

    /// Gives a constant a copy of its contents. That waits until somebody asks for the tensor.
    pub fn load_constant(&mut self) -> Result<(), Failure> {
        let info = self.owned.info.clone();
        if let (true, Some(contents)) = (self.data.is_null(), info.constant()) {
            self.allocate()?;
            self.allocation_type = Allocation::ReadOnly;
            self.store(contents.bytes());
        }
        Ok(())
    }

    pub fn contents(&self) -> Option<&[u8]> {
        // SAFETY: `data` leads to `bytes` bytes: those of `allocate`, or those that the caller has put there.
        (!self.data.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.data, self.bytes) })
    }

    /// Copies `bytes` into the data, and tells whether there is data of that size.
    pub fn store(&mut self, bytes: &[u8]) -> bool {
        let fits = !self.data.is_null() && bytes.len() == self.bytes;
        if fits {
            // SAFETY: As in `contents`. The two may overlap.
            unsafe { self.data.copy_from(bytes.as_ptr(), self.bytes) };
        }
        fits
    }
}

/// A name as C reads it, up to its first zero byte.
pub fn c_string(name: &str) -> CString {
    CString::new(name.split('\0').next().unwrap_or_default()).unwrap_or_default()
}
