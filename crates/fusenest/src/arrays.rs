//! Inputs and outputs as `ndarray` views.

use ndarray::{ArrayView, ArrayViewD, ArrayViewMutD, Dimension, ShapeError};

use crate::{Element, Error, Instance, Key};

impl Instance {
    /// Copies an array of any memory layout into an input of the same shape.
    ///
    /// ```
    /// # use fusenest::{Model, Options};
    /// # let program = Model::load("examples/digits/digits.tflite")?.compile(&Options::default())?;
    /// # let mut instance = program.instantiate()?;
    /// let image = ndarray::Array4::from_elem((1, 8, 8, 1), -128_i8);
    /// instance.set_input_array("image", image.view())?;
    /// instance.run()?;
    /// assert_eq!(instance.output_array::<i8>(0)?.shape(), [1, 10]);
    /// # Ok::<(), fusenest::Error>(())
    /// ```
    pub fn set_input_array<'k, T: Element, D: Dimension>(
        &mut self,
        input: impl Into<Key<'k>>,
        array: ArrayView<'_, T, D>,
    ) -> Result<(), Error> {
        let position = self.typed_input::<T>(&input.into())?;
        if array.shape() != self.program.inputs()[position].ty.shape {
            return Err(self.wrong_shape(position, array.shape()));
        }
        self.input_array_mut(position)?.assign(&array);
        Ok(())
    }

    /// An input as an array, for writing. From now on the input counts as set.
    pub fn input_array_mut<'k, T: Element>(
        &mut self,
        input: impl Into<Key<'k>>,
    ) -> Result<ArrayViewMutD<'_, T>, Error> {
        let position = self.typed_input::<T>(&input.into())?;
        let shape = self.program.inputs()[position].ty.shape.clone();
        ArrayViewMutD::from_shape(shape, self.input_mut(position)?).map_err(too_large)
    }

    /// An output after the last run, as an array.
    pub fn output_array<'k, T: Element>(
        &self,
        output: impl Into<Key<'k>>,
    ) -> Result<ArrayViewD<'_, T>, Error> {
        let output = output.into();
        let shape = &self.output_view(output.clone())?.ty().shape;
        ArrayViewD::from_shape(&shape[..], self.output(output)?).map_err(too_large)
    }
}

/// The length always fits, but `ndarray` also bounds the other sizes of an empty tensor.
fn too_large(error: ShapeError) -> Error {
    Error::Limit(error.to_string())
}
