//! What `TFLITE_METADATA` says about the first subgraph's inputs and outputs.

use fusenest_graph::Limits;

use crate::error::Result;
use crate::file::schema::metadata::*;
use crate::file::{File, Table};

/// The name of the model's metadata entry.
pub(crate) const NAME: &str = "TFLITE_METADATA";

/// What a model's metadata says about one input or output.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct TensorMetadata {
    /// How a pixel from 0 to 255 becomes a real value: one entry for all channels, or one for each.
    pub normalization: Vec<Normalization>,
    /// The samples per second of sound.
    pub sample_rate: Option<u32>,
    /// The name of the attached file that labels the classes. Of translations, the English or the first.
    pub labels: Option<String>,
}

/// A pixel `p` stands for `(p − mean) / deviation`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the formula describes both")]
pub struct Normalization {
    pub mean: f32,
    pub deviation: f32,
}

/// By position among the first subgraph's inputs and outputs.
#[derive(Clone, Debug, Default)]
pub struct PortMetadata {
    /// Of the inputs.
    pub inputs: Vec<TensorMetadata>,
    /// Of the outputs.
    pub outputs: Vec<TensorMetadata>,
}

/// A model runs without its metadata, so damaged metadata counts as none.
pub(crate) fn read(bytes: &[u8], limits: &Limits) -> PortMetadata {
    let file = File::new(bytes, limits);
    let ports = || -> Result<_> {
        let subgraph = file.root()?.tables(SUBGRAPHS)?.get(0, "subgraph")?;
        let list = |slot| subgraph.tables(slot)?.iter().map(|table| tensor(table?)).collect::<Result<_>>();
        Ok(PortMetadata { inputs: list(INPUTS)?, outputs: list(OUTPUTS)? })
    };
    ports().unwrap_or_default()
}

fn tensor(table: Table) -> Result<TensorMetadata> {
    Ok(TensorMetadata {
        normalization: normalization(table)?,
        sample_rate: sample_rate(table)?,
        labels: labels(table)?,
    })
}

fn normalization(tensor: Table) -> Result<Vec<Normalization>> {
    for unit in tensor.tables(PROCESS_UNITS)?.iter() {
        let Some(options) = member(unit?, NORMALIZATION)? else { continue };
        let (means, deviations) = (options.numbers::<f32>(MEANS)?, options.numbers::<f32>(DEVIATIONS)?);
        // One number stands for all channels.
        let channels =
            means.iter().cycle().zip(deviations.iter().cycle()).take(means.len().max(deviations.len()));
        let channels: Vec<_> =
            channels.map(|(&mean, &deviation)| Normalization { mean, deviation }).collect();
        if channels.iter().all(|channel| channel.mean.is_finite() && channel.deviation.is_normal()) {
            return Ok(channels);
        }
    }
    Ok(Vec::new())
}

fn sample_rate(tensor: Table) -> Result<Option<u32>> {
    let Some(content) = tensor.table(CONTENT)? else { return Ok(None) };
    let Some(audio) = member(content, AUDIO)? else { return Ok(None) };
    Ok(Some(audio.get(SAMPLE_RATE)?).filter(|&rate| rate != 0))
}

fn labels(tensor: Table) -> Result<Option<String>> {
    let mut chosen = None;
    for file in tensor.tables(FILES)?.iter() {
        let file = file?;
        if file.get::<u8>(FILE_TYPE)? != AXIS_LABELS {
            continue;
        }
        let name = file.string(FILE_NAME)?.into_owned();
        if file.bytes(LOCALE)?.starts_with(b"en") {
            return Ok(Some(name));
        }
        chosen.get_or_insert(name);
    }
    Ok(chosen)
}

/// The union that a table starts with, if it has this `tag`.
fn member(table: Table, tag: u8) -> Result<Option<Table>> {
    if table.get::<u8>(UNION_TAG)? == tag { table.table(UNION) } else { Ok(None) }
}
