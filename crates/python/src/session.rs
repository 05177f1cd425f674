//! A model's compiled subgraphs, with their buffers and state.

use std::collections::HashMap;

use fusenest::{Numerics, Options, TensorInfo};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

use crate::model::Model;
use crate::{runtime_error, value_error};

/// Shapes by tensor index.
type Shapes = HashMap<usize, Vec<usize>>;

#[pyclass(module = "fusenest._native")]
pub struct Session(fusenest_session::Session);

fn shapes<'a>(tensors: impl Iterator<Item = &'a TensorInfo>) -> Shapes {
    tensors.filter_map(|tensor| Some((tensor.index?, tensor.ty.shape.clone()))).collect()
}

#[pymethods]
impl Session {
    #[new]
    fn new(model: &Model, threads: usize, micro: bool, keep_intermediates: bool) -> Self {
        let options = Options::default()
            .limits(model.limits.clone())
            .threads(threads)
            .numerics(if micro { Numerics::Micro } else { Numerics::LiteRt })
            .keep_intermediates(keep_intermediates);
        Self(fusenest_session::Session::new(model.model.clone(), options))
    }

    /// Makes a subgraph ready for one shape of each input, and gives the shapes of its outputs.
    fn allocate(
        &mut self,
        py: Python<'_>,
        subgraph: usize,
        input_shapes: Vec<Vec<usize>>,
    ) -> PyResult<Shapes> {
        py.detach(|| self.0.allocate(subgraph, &input_shapes)).map_err(runtime_error)?;
        Ok(shapes(self.0.instance(subgraph).map_err(runtime_error)?.program().outputs().iter()))
    }

    /// The shape of each tensor that the subgraph's program has.
    fn shapes(&self, subgraph: usize) -> PyResult<Shapes> {
        let program = self.0.instance(subgraph).map_err(runtime_error)?.program();
        Ok(shapes(program.subgraphs().swap_remove(0).tensors.iter().chain(program.intermediates())))
    }

    fn write(&mut self, subgraph: usize, index: usize, data: PyReadonlyArray1<'_, u8>) -> PyResult<()> {
        self.0.write(subgraph, index, data.as_slice()?).map_err(value_error)
    }

    /// The bytes and the shape of a tensor, if it is kept. Before a run, results are zero.
    fn read<'py>(
        &self,
        py: Python<'py>,
        subgraph: usize,
        index: usize,
    ) -> Option<(Bound<'py, PyArray1<u8>>, Vec<usize>)> {
        Some(match self.0.read(subgraph, index)? {
            (_, Some(view)) => (PyArray1::from_slice(py, view.bytes()), view.ty().shape.clone()),
            (tensor, None) if tensor.shape_depends_on_data => (PyArray1::zeros(py, 0, false), vec![0]),
            (tensor, None) => (PyArray1::zeros(py, tensor.ty.bytes(), false), tensor.ty.shape.clone()),
        })
    }

    /// Runs, and gives the shapes of outputs that depend on the data.
    fn run(&mut self, py: Python<'_>, subgraph: usize) -> PyResult<Shapes> {
        py.detach(|| self.0.run(subgraph)).map_err(runtime_error)?;
        let instance = self.0.instance(subgraph).map_err(runtime_error)?;
        let outputs = instance.program().outputs().iter().enumerate();
        let shape = |(at, tensor): (usize, &TensorInfo)| {
            Some((tensor.index?, instance.output_view(at).ok()?.ty().shape.clone()))
        };
        Ok(outputs.filter(|(_, tensor)| tensor.shape_depends_on_data).filter_map(shape).collect())
    }

    fn reset(&mut self) {
        self.0.reset();
    }
}
