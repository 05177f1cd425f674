//! A compiled model with its buffers.

use std::collections::HashMap;

use fusenest::{Error, Program, TensorInfo};
use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::runtime_error;

#[pyclass(module = "fusenest._native")]
pub struct State(fusenest::State);

#[pymethods]
impl State {
    #[new]
    fn new() -> Self {
        Self(fusenest::State::default())
    }
}

#[pyclass(module = "fusenest._native")]
pub struct Instance(fusenest::Instance);

impl Instance {
    /// LiteRT runs on inputs that were never set, so all count as set to zero.
    pub fn new(program: &Program) -> Result<Self, Error> {
        let mut instance = program.instantiate()?;
        for position in 0..program.inputs().len() {
            instance.input_bytes_mut(position)?;
        }
        Ok(Self(instance))
    }
}

fn find(tensors: &[TensorInfo], index: usize) -> Option<usize> {
    tensors.iter().position(|tensor| tensor.index == Some(index))
}

#[pymethods]
impl Instance {
    /// The shape of each tensor that the program has.
    fn shapes(&self) -> HashMap<usize, Vec<usize>> {
        let program = self.0.program();
        let entry = program.subgraphs().swap_remove(0);
        let tensors = entry.tensors.iter().chain(program.outputs()).chain(program.intermediates());
        tensors.filter_map(|tensor| Some((tensor.index?, tensor.ty.shape.clone()))).collect()
    }

    fn write(&mut self, index: usize, data: PyReadonlyArray1<'_, u8>) -> PyResult<()> {
        let (position, data) = (find(self.0.program().inputs(), index), data.as_slice()?);
        let input = position.and_then(|position| self.0.input_bytes_mut(position).ok());
        let misfit = || PyValueError::new_err(format!("tensor {index} is no input of {} bytes", data.len()));
        input.filter(|input| input.len() == data.len()).ok_or_else(misfit)?.copy_from_slice(data);
        Ok(())
    }

    /// The bytes and the shape of a tensor, if it is kept. Before a run, results are zero.
    fn read<'py>(&self, py: Python<'py>, index: usize) -> Option<(Bound<'py, PyArray1<u8>>, Vec<usize>)> {
        let (instance, program) = (&self.0, self.0.program());
        let (tensor, view) = if let Some(at) = find(program.inputs(), index) {
            (&program.inputs()[at], instance.input_view(at))
        } else if let Some(at) = find(program.outputs(), index) {
            (&program.outputs()[at], instance.output_view(at))
        } else {
            let at = find(program.intermediates(), index)?;
            (&program.intermediates()[at], instance.intermediates().map(|views| views[at]))
        };
        Some(match view {
            Ok(view) => (PyArray1::from_slice(py, view.bytes()), view.ty().shape.clone()),
            Err(_) if tensor.shape_depends_on_data => (PyArray1::zeros(py, 0, false), vec![0]),
            Err(_) => (PyArray1::zeros(py, tensor.ty.bytes(), false), tensor.ty.shape.clone()),
        })
    }

    /// Runs, and gives the shapes of outputs that depend on the data.
    fn run(&mut self, py: Python<'_>) -> PyResult<HashMap<usize, Vec<usize>>> {
        py.detach(|| self.0.run()).map_err(runtime_error)?;
        let outputs = self.0.program().outputs().iter().enumerate();
        let shape = |(at, tensor): (usize, &TensorInfo)| {
            Some((tensor.index?, self.0.output_view(at).ok()?.ty().shape.clone()))
        };
        Ok(outputs.filter(|(_, tensor)| tensor.shape_depends_on_data).filter_map(shape).collect())
    }

    fn reset(&mut self) {
        self.0.reset();
    }

    fn save_state(&self, mut state: PyRefMut<'_, State>) -> PyResult<()> {
        self.0.save_state(&mut state.0).map_err(runtime_error)
    }

    /// Tells whether the variables' shapes fit.
    fn load_state(&mut self, state: PyRef<'_, State>) -> bool {
        self.0.load_state(&state.0).is_ok()
    }
}
