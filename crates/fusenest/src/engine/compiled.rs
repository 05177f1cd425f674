//! Runs a module as generated code.

use std::sync::Arc;
use std::time::Duration;

use fusenest_graph::{Module, VariableId};

use crate::{Error, Options, Report, Stage};

/// A module's machine code, weights and plan.
pub(crate) enum Compiled {}

impl Compiled {
    /// Compiles a specialized module whose shapes are all static. [`Error::Unsupported`] declines it.
    pub fn compile(_module: &Arc<Module>, options: &Options) -> Result<Self, Error> {
        Err(Error::Unsupported(format!("there is no code generator for {:?}", options.isa)))
    }

    pub fn instantiate(&self) -> Result<CompiledInstance, Error> {
        match *self {}
    }

    pub fn report(&self) -> &Report {
        match *self {}
    }

    /// The text of any stage but [`Stage::Graph`].
    pub fn listing(&self, _stage: Stage) -> String {
        match *self {}
    }
}

/// One instance's buffers. Each is aligned to 64 bytes, starts as zeros and never moves.
pub(crate) enum CompiledInstance {}

impl CompiledInstance {
    pub fn input(&self, _position: usize) -> &[u8] {
        match *self {}
    }

    pub fn input_mut(&mut self, _position: usize) -> &mut [u8] {
        match *self {}
    }

    pub fn output(&self, _position: usize) -> &[u8] {
        match *self {}
    }

    pub fn run(&mut self) -> Result<(), Error> {
        match *self {}
    }

    pub fn run_profiled(&mut self, _times: &mut [Duration]) -> Result<(), Error> {
        match *self {}
    }

    pub fn reset(&mut self) {
        match *self {}
    }

    pub fn variable(&self, _id: VariableId) -> &[u8] {
        match *self {}
    }

    pub fn variable_mut(&mut self, _id: VariableId) -> &mut [u8] {
        match *self {}
    }
}
