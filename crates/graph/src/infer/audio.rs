//! Rules for the operators that work on spectra.

use super::types;
use super::{Application, Rule};
use crate::DType::{Complex64, F32, I32};
use crate::error::require;
use crate::geometry;
use crate::op::{Mfcc, Spectrogram};

impl Application<'_> {
    pub(super) fn rfft(&self) -> Rule {
        types::one_of("the operand", self.x(), &[F32])?;
        types::one_of("the result", self.result(), &[Complex64])?;
        let shape = &self.x().shape;
        require!(shape.len() >= 2, "the operand must have at least two axes, not the shape {shape:?}");
        self.holds(1, "the lengths", 2)?;
        let lengths = geometry::sizes(&self.integers(1)?)?;
        require!(!lengths.contains(&0), "a transform cannot have the lengths {lengths:?}");
        Ok([&shape[..shape.len() - 2], &[lengths[0], lengths[1] / 2 + 1]].concat())
    }

    pub(super) fn spectrogram(&self, options: Spectrogram) -> Rule {
        let Spectrogram { window, stride, .. } = options;
        types::one_of("the samples", self.x(), &[F32])?;
        self.moved()?;
        let [samples, channels] = self.sizes(0, "the samples")?;
        require!(
            (2..=i32::MAX as usize).contains(&window) && stride > 0,
            "windows cannot have the size {window} and the stride {stride}"
        );
        let frames = samples.checked_sub(window).map_or(0, |room| room / stride + 1);
        Ok(vec![channels, frames, window.next_power_of_two() / 2 + 1])
    }

    pub(super) fn mfcc(&self, options: Mfcc) -> Rule {
        let Mfcc { lowest, highest, bands, coefficients } = options;
        types::one_of("the spectrogram", self.x(), &[F32])?;
        types::one_of("the sample rate", self.ty(1), &[I32])?;
        self.moved()?;
        self.holds(1, "the sample rate", 1)?;
        let [channels, frames, bins] = self.sizes(0, "the spectrogram")?;
        require!(bins >= 2, "a spectrum needs two frequencies or more, not {bins}");
        require!(lowest < highest, "there are no frequencies from {lowest} to {highest} Hz");
        require!(
            (1..=bands).contains(&coefficients),
            "{bands} bands do not give {coefficients} coefficients"
        );
        Ok(vec![channels, frames, coefficients])
    }
}
