//! WAV files as arrays of samples.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use fusenest::{DType, TensorInfo};
use hound::{SampleFormat, WavReader, WavSpec};

use super::shape;
use crate::npy::Array;
use crate::session::Session;
use crate::terminal::{self, plural};

/// What full scale is in the 16-bit samples that a plain integer input takes.
const PCM_SCALE: f32 = 32768.0;

pub struct Sound {
    spec: WavSpec,
    /// From −1 to 1, with the channels interleaved.
    samples: Vec<f32>,
}

impl Sound {
    pub fn read(bytes: &[u8], session: &Session) -> Result<Self> {
        let damaged = "the WAV file is cut short or damaged, or holds no plain PCM";
        // A sample of one byte becomes four, and is copied once.
        session.check_memory(bytes.len().saturating_mul(2 * size_of::<f32>()))?;
        let reader = WavReader::new(bytes).context(damaged)?;
        let spec = reader.spec();
        let full_scale = 2_f32.powi(i32::from(spec.bits_per_sample) - 1);
        let samples: Result<_, _> = match spec.sample_format {
            SampleFormat::Float => reader.into_samples().collect(),
            SampleFormat::Int => {
                reader.into_samples::<i32>().map(|x| x.map(|x| x as f32 / full_scale)).collect()
            }
        };
        Ok(Self { spec, samples: samples.context(damaged)? })
    }

    /// The real values for an input, or with `sequence` for one run after another. The sound is never
    /// resampled, so it must have the `sample_rate` that the model names.
    pub fn samples(self, input: &TensorInfo, sample_rate: Option<u32>, sequence: bool) -> Result<Array> {
        let (ty, rate) = (&input.ty, self.spec.sample_rate);
        match sample_rate {
            Some(wanted) => ensure!(
                rate == wanted,
                "the sound has {rate} Hz, but the model takes {wanted} Hz; resample it"
            ),
            None => terminal::note(format_args!(
                "the sound has {rate} Hz, and the model does not say what it takes"
            )),
        }
        let mut samples = self.for_channels_of(input)?;
        if !ty.dtype.is_float() && ty.quantization.is_none() {
            samples.iter_mut().for_each(|x| *x = (*x * PCM_SCALE).round().clamp(-PCM_SCALE, PCM_SCALE - 1.0));
        }
        let (count, frame) = (samples.len(), ty.elements());
        let shape = if sequence && frame > 0 {
            let items = count.div_ceil(frame);
            if items * frame > count {
                terminal::note(format_args!(
                    "the last item ends in {} of silence",
                    plural(items * frame - count, "sample")
                ));
            }
            samples.try_reserve_exact(items * frame - count)?;
            samples.resize(items * frame, 0.0);
            [&[items], &ty.shape[..]].concat()
        } else {
            shape::holding(count, input).with_context(|| {
                format!(
                    "the sound has {count} samples, but {ty} takes {frame}\n\
                     --sequence cuts it into runs of that length, and fills the last with silence"
                )
            })?
        };
        Ok(Array::raw(DType::F32.into(), shape, Cursor::new(bytemuck::cast_slice(&samples).to_vec())))
    }

    /// An input has one axis of time, and may have the sound's channels after it. If not, they are averaged.
    fn for_channels_of(self, input: &TensorInfo) -> Result<Vec<f32>> {
        let (channels, shape) = (usize::from(self.spec.channels), &input.ty.shape);
        let long_axes = shape.iter().filter(|&&size| size > 1).count();
        if channels > 1 && shape.len() > 1 && shape.last() == Some(&channels) && long_axes <= 2 {
            return Ok(self.samples);
        }
        ensure!(
            long_axes <= 1,
            "the input has shape {shape:?}, but this sound is [samples] or [samples, {channels}]\n\
             a model that takes a spectrogram needs it as an array"
        );
        if channels > 1 {
            terminal::note(format_args!("the sound's {channels} channels are averaged"));
        }
        Ok(self.samples.chunks(channels).map(|frame| frame.iter().sum::<f32>() / channels as f32).collect())
    }
}
