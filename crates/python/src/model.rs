//! A model and its description.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fusenest::{Numerics, Options, Quantization, TensorInfo};
use numpy::PyArray1;
use pyo3::prelude::*;

use crate::instance::Instance;
use crate::{runtime_error, value_error};

#[pyclass(frozen, module = "fusenest._native")]
pub struct Model(fusenest::Model);

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        py.detach(|| fusenest::Model::load(path)).map(Self).map_err(value_error)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, content: &[u8]) -> PyResult<Self> {
        py.detach(|| fusenest::Model::from_bytes(content)).map(Self).map_err(value_error)
    }

    fn subgraphs(&self) -> Vec<Subgraph> {
        let describe = |graph: fusenest::Subgraph| {
            let indices =
                |positions: &[usize]| positions.iter().filter_map(|&at| graph.tensors[at].index).collect();
            let (inputs, outputs) = (indices(&graph.inputs), indices(&graph.outputs));
            let tensors =
                graph.tensors.into_iter().filter_map(|tensor| Some((tensor.index?, Tensor(tensor))));
            Subgraph { tensors: tensors.collect(), inputs, outputs }
        };
        self.0.subgraphs().into_iter().map(describe).collect()
    }

    fn signatures(&self) -> Vec<Signature> {
        fn indices<'a>(
            names: impl Iterator<Item = (&'a str, usize)>,
            tensors: &[TensorInfo],
        ) -> BTreeMap<String, usize> {
            names.filter_map(|(name, position)| Some((name.to_owned(), tensors[position].index?))).collect()
        }
        let describe = |signature: fusenest::Signature| Signature {
            name: signature.name().to_owned(),
            subgraph: signature.subgraph(),
            inputs: indices(signature.input_names(), signature.inputs()),
            outputs: indices(signature.output_names(), signature.outputs()),
        };
        self.0.signatures().map(describe).collect()
    }

    /// Compiles the first subgraph or a signature, for one shape of each input.
    fn instantiate(
        &self,
        py: Python<'_>,
        signature: Option<String>,
        shapes: Vec<Vec<usize>>,
        threads: usize,
        micro: bool,
        keep_intermediates: bool,
    ) -> PyResult<Instance> {
        let numerics = if micro { Numerics::Micro } else { Numerics::LiteRt };
        let mut options =
            Options::default().threads(threads).numerics(numerics).keep_intermediates(keep_intermediates);
        if let Some(name) = signature {
            options = options.signature(name);
        }
        for (position, shape) in shapes.into_iter().enumerate() {
            options = options.input_shape(position, shape);
        }
        py.detach(|| Instance::new(&self.0.compile(&options)?)).map_err(runtime_error)
    }
}

#[pyclass(frozen, get_all, module = "fusenest._native")]
pub struct Subgraph {
    tensors: BTreeMap<usize, Tensor>,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

#[pyclass(frozen, get_all, module = "fusenest._native")]
pub struct Signature {
    name: String,
    subgraph: usize,
    inputs: BTreeMap<String, usize>,
    outputs: BTreeMap<String, usize>,
}

#[pyclass(frozen, module = "fusenest._native")]
#[derive(Clone)]
pub struct Tensor(TensorInfo);

impl Tensor {
    fn channels(&self) -> &[(f32, i32)] {
        self.0.ty.quantization.as_ref().map_or(&[], Quantization::channels)
    }
}

#[pymethods]
impl Tensor {
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[getter]
    fn dtype(&self) -> String {
        self.0.ty.dtype.to_string()
    }

    #[getter]
    fn shape(&self) -> &[usize] {
        &self.0.ty.shape
    }

    #[getter]
    fn dynamic_axes(&self) -> &[usize] {
        &self.0.dynamic_axes
    }

    #[getter]
    fn scales(&self) -> Vec<f32> {
        self.channels().iter().map(|&(scale, _)| scale).collect()
    }

    #[getter]
    fn zero_points(&self) -> Vec<i32> {
        self.channels().iter().map(|&(_, zero_point)| zero_point).collect()
    }

    #[getter]
    fn quantized_axis(&self) -> usize {
        self.0.ty.quantization.as_ref().and_then(Quantization::axis).unwrap_or(0)
    }

    fn constant<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyArray1<u8>>> {
        self.0.constant().map(|view| PyArray1::from_slice(py, view.bytes()))
    }
}
