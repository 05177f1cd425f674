//! One user's inputs, outputs and state.

use std::time::Duration;

use fusenest_graph::Element;
use fusenest_runtime::with_default_float_mode;

use crate::engine::Runner;
use crate::view::{self, cast, cast_mut, check_type};
use crate::{Error, Key, Program, TensorInfo, TensorView};

/// Runs a [`Program`]. It owns the inputs, the outputs, the working memory and the model's state.
///
/// Inputs and outputs are picked by position or by name (see [`Key`]). Their elements are dense and
/// in row-major order, and booleans are `u8`. A run leaves the inputs as they are, unless
/// they are [carried](crate::Options::carry).
///
/// ```
/// # use fusenest::{Model, Options};
/// let program = Model::load("examples/digits/digits.tflite")?.compile(&Options::default())?;
/// let mut instance = program.instantiate()?;
///
/// // An upright stroke, in real values from 0 to 1.
/// let image: Vec<f32> = (0..64).map(|i| if matches!(i % 8, 3 | 4) { 1.0 } else { 0.0 }).collect();
/// instance.quantize_input("image", &image)?;
/// instance.run()?;
/// assert!(instance.dequantize_output("digit")?[1] > 0.5);
/// # Ok::<(), fusenest::Error>(())
/// ```
pub struct Instance {
    pub(crate) program: Program,
    pub(crate) runner: Runner,
    /// For each input, whether it still waits for its first contents.
    unset: Vec<bool>,
    /// Whether the last run succeeded.
    has_outputs: bool,
}

impl Instance {
    pub(crate) fn new(program: Program, runner: Runner) -> Self {
        let is_unset = |(position, input): (usize, &TensorInfo)| {
            input.ty.elements() > 0 && program.0.carries.of_input(position).is_none()
        };
        let unset = program.inputs().iter().enumerate().map(is_unset).collect();
        Self { program, runner, unset, has_outputs: false }
    }

    /// The program that it runs.
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// An input's elements, for writing. From now on the input counts as set.
    pub fn input_mut<'k, T: Element>(&mut self, input: impl Into<Key<'k>>) -> Result<&mut [T], Error> {
        let position = self.typed_input::<T>(&input.into())?;
        Ok(cast_mut(self.written(position)))
    }

    /// An input's bytes, for writing. From now on the input counts as set.
    pub fn input_bytes_mut<'k>(&mut self, input: impl Into<Key<'k>>) -> Result<&mut [u8], Error> {
        let position = self.program.signature().inputs.find(&input.into())?;
        Ok(self.written(position))
    }

    /// Copies `elements` into an input.
    pub fn set_input<'k, T: Element>(
        &mut self,
        input: impl Into<Key<'k>>,
        elements: &[T],
    ) -> Result<(), Error> {
        let position = self.typed_input::<T>(&input.into())?;
        self.check_length(position, elements.len())?;
        cast_mut(self.written(position)).copy_from_slice(elements);
        Ok(())
    }

    /// Sets an input of any type from real values. A quantized input rounds and saturates as the
    /// QUANTIZE operator does. A plain integer input takes only values that it can hold.
    pub fn quantize_input<'k>(&mut self, input: impl Into<Key<'k>>, values: &[f32]) -> Result<(), Error> {
        let inputs = &self.program.signature().inputs;
        let position = inputs.find(&input.into())?;
        self.check_length(position, values.len())?;
        let ty = &inputs.tensors[position].ty;
        if let Some(value) = with_default_float_mode(|| view::misfit(ty, values)) {
            return Err(Error::WrongValue { tensor: inputs.describe(position), dtype: ty.dtype, value });
        }
        let bytes = input_mut(&self.program, &mut self.runner, position);
        with_default_float_mode(|| view::quantize(ty, values, bytes));
        self.unset[position] = false;
        Ok(())
    }

    /// An input with its type. Its bytes are zero until it is set.
    pub fn input_view<'k>(&self, input: impl Into<Key<'k>>) -> Result<TensorView<'_>, Error> {
        let position = self.program.signature().inputs.find(&input.into())?;
        let bytes = match self.program.0.carries.of_input(position) {
            Some(variable) => self.runner.variable(variable),
            None => self.runner.input(position),
        };
        Ok(TensorView::new(&self.program.inputs()[position].ty, bytes))
    }

    /// Runs the model once. When all of it is compiled, this allocates nothing.
    ///
    /// It refuses to start while an input was never set. After an error the instance stays usable.
    pub fn run(&mut self) -> Result<(), Error> {
        self.run_with(Runner::run)
    }

    /// Runs the model once, and gives the time of each of the [steps](crate::Report::steps).
    pub fn run_profiled(&mut self) -> Result<Vec<Duration>, Error> {
        let mut times = vec![Duration::ZERO; self.program.report().steps.len()];
        self.run_with(|runner| runner.run_profiled(&mut times))?;
        Ok(times)
    }

    /// Puts the model's state back as it was before the first run. Inputs and outputs stay, unless they
    /// are carried.
    pub fn reset(&mut self) {
        self.runner.reset();
    }

    /// An output's elements after the last run.
    pub fn output<'k, T: Element>(&self, output: impl Into<Key<'k>>) -> Result<&[T], Error> {
        let outputs = &self.program.signature().outputs;
        let position = outputs.find(&output.into())?;
        check_type::<T>(&outputs.tensors[position].ty, || outputs.describe(position))?;
        Ok(cast(self.output_view(position)?.bytes()))
    }

    /// An output after the last run, with its exact shape even where that depends on the data.
    pub fn output_view<'k>(&self, output: impl Into<Key<'k>>) -> Result<TensorView<'_>, Error> {
        let position = self.program.signature().outputs.find(&output.into())?;
        self.result(position, &self.program.outputs()[position])
    }

    /// An output's real values after the last run. See [`TensorView::dequantize`].
    pub fn dequantize_output<'k>(&self, output: impl Into<Key<'k>>) -> Result<Vec<f32>, Error> {
        Ok(self.output_view(output)?.dequantize())
    }

    /// The tensors of [`Program::intermediates`] after the last run.
    pub fn intermediates(&self) -> Result<Vec<TensorView<'_>>, Error> {
        let first = self.program.outputs().len();
        (first..)
            .zip(self.program.intermediates())
            .map(|(position, info)| self.result(position, info))
            .collect()
    }

    fn result<'a>(&'a self, position: usize, info: &'a TensorInfo) -> Result<TensorView<'a>, Error> {
        match self.program.0.carries.of_output(position) {
            _ if !self.has_outputs => Err(Error::NotRun),
            Some(variable) => Ok(TensorView::new(&info.ty, self.runner.variable(variable))),
            None => Ok(self.runner.output(position, &info.ty)),
        }
    }

    fn run_with(&mut self, run: impl FnOnce(&mut Runner) -> Result<(), Error>) -> Result<(), Error> {
        // An input cannot become unset again, so one good run settles the question.
        if !self.has_outputs
            && let Some(position) = self.unset.iter().position(|&unset| unset)
        {
            return Err(Error::UnsetInput { tensor: self.program.signature().inputs.describe(position) });
        }
        let result = with_default_float_mode(|| run(&mut self.runner));
        self.has_outputs = result.is_ok();
        result
    }

    pub(crate) fn typed_input<T: Element>(&self, key: &Key<'_>) -> Result<usize, Error> {
        let inputs = &self.program.signature().inputs;
        let position = inputs.find(key)?;
        check_type::<T>(&inputs.tensors[position].ty, || inputs.describe(position))?;
        Ok(position)
    }

    fn check_length(&self, position: usize, length: usize) -> Result<(), Error> {
        let fits = length == self.program.inputs()[position].ty.elements();
        if fits { Ok(()) } else { Err(self.wrong_shape(position, &[length])) }
    }

    pub(crate) fn wrong_shape(&self, position: usize, given: &[usize]) -> Error {
        let inputs = &self.program.signature().inputs;
        let expected = inputs.tensors[position].ty.shape.clone();
        Error::WrongShape { tensor: inputs.describe(position), expected, given: given.to_vec() }
    }

    fn written(&mut self, position: usize) -> &mut [u8] {
        self.unset[position] = false;
        input_mut(&self.program, &mut self.runner, position)
    }
}

fn input_mut<'a>(program: &Program, runner: &'a mut Runner, position: usize) -> &'a mut [u8] {
    match program.0.carries.of_input(position) {
        Some(variable) => runner.variable_mut(variable),
        None => runner.input_mut(position),
    }
}

impl std::fmt::Debug for Instance {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Instance").field("program", &self.program).finish_non_exhaustive()
    }
}
