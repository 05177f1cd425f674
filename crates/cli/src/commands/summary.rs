//! What `run` prints about the outputs: their values, or their best classes.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Result, ensure};
use fusenest::{Instance, Program, TensorType, TensorView};

use crate::args::RunArgs;
use crate::labels::{LabelFile, Names};
use crate::output::is_dequantized;
use crate::scalar::{Number, Scalar};
use crate::session::Session;
use crate::terminal::{self, BOLD, Stdout, plural, some_of};

const SHOWN_ELEMENTS: usize = 16;
/// Of an output with a row of scores for each pixel or box, only the first rows are shown.
const SHOWN_ROWS: usize = 32;
const DEFAULT_TOP: usize = 5;

pub enum Summary {
    Values { dequantize: bool },
    Classes { top: usize, names: Vec<Option<Names>> },
}

impl Summary {
    /// What the flags ask to be printed, if anything.
    pub fn new(args: &RunArgs, session: &Session, program: &Program) -> Result<Option<Self>> {
        if args.top.is_none() && args.labels.is_none() {
            return Ok(args.output_dir.is_none().then_some(Self::Values { dequantize: args.dequantize }));
        }
        let counts: Vec<_> = program.outputs().iter().map(|output| classes(&output.ty)).collect();
        let names = match &args.labels {
            Some(path) => given_names(path, &counts)?,
            None => packed_names(session, &counts),
        };
        Ok(Some(Self::Classes { top: args.top.map_or(DEFAULT_TOP, NonZeroUsize::get), names }))
    }

    pub fn print(&self, instance: &Instance, item: Option<usize>, out: &mut Stdout) -> Result<()> {
        let item = item.map(|item| format!("item {item}, ")).unwrap_or_default();
        for (position, output) in instance.program().outputs().iter().enumerate() {
            let view = instance.output_view(position)?;
            let port = terminal::port("output", position, output);
            writeln!(out, "{BOLD}{item}{port}{BOLD:#}: {}", view.ty())?;
            match self {
                Self::Classes { top, names } => print_classes(&view, *top, names[position].as_ref(), out)?,
                Self::Values { dequantize } if is_dequantized(view.ty(), *dequantize) => {
                    print_values(view.dequantize().iter().map(|&x| Number::Float(x.into())), out)?;
                }
                Self::Values { .. } => {
                    print_values(Scalar::from(view.ty().dtype).numbers(view.bytes()), out)?
                }
            }
        }
        Ok(())
    }
}

/// The names of `--labels`, for each output with that many classes.
fn given_names(path: &Path, counts: &[usize]) -> Result<Vec<Option<Names>>> {
    let file = LabelFile::open(path)?;
    let names: Vec<_> = counts.iter().map(|&count| file.names(count)).collect();
    ensure!(
        names.iter().any(Option::is_some),
        "{} has {}, but the model scores {} classes\n\
         give one line for each class, without a heading, and with any background class",
        path.display(),
        plural(file.labels().count(), "label"),
        some_of(counts.iter().map(usize::to_string), 4),
    );
    Ok(names)
}

/// The names that the metadata ties to each output. Where it ties none, a packed file is taken only if
/// it can belong to no other output.
fn packed_names(session: &Session, counts: &[usize]) -> Vec<Option<Names>> {
    let attachments = session.model.attachments();
    if session.model.output_metadata().iter().any(|output| output.labels.is_some()) {
        let tied = |(position, &count): (usize, &usize)| {
            let name = session.output_metadata(position).labels?;
            LabelFile::unpack(attachments.iter().find(|file| file.name == name)?)?.names(count)
        };
        return counts.iter().enumerate().map(tied).collect();
    }
    let files = LabelFile::packed(attachments);
    let guess = |&count: &usize| {
        let is_shared = counts.iter().filter(|&&other| other == count).nth(1).is_some();
        if is_shared { None } else { files.iter().find_map(|file| file.names(count)) }
    };
    counts.iter().map(guess).collect()
}

/// Classes lie along the last axis, not counting those of size 1 as in `[1, 1000, 1, 1]`.
fn classes(ty: &TensorType) -> usize {
    ty.shape.iter().copied().rfind(|&size| size != 1).unwrap_or(1)
}

fn print_values(numbers: impl ExactSizeIterator<Item = Number> + Clone, out: &mut Stdout) -> Result<()> {
    writeln!(out, "  [{}]", some_of(numbers.clone().map(|x| x.to_string()), SHOWN_ELEMENTS))?;
    if numbers.len() <= SHOWN_ELEMENTS {
        return Ok(());
    }
    let order = |a: &(usize, Number), b: &(usize, Number)| a.1.to_f64().total_cmp(&b.1.to_f64());
    let ordered = numbers.clone().enumerate().filter(|(_, x)| !x.to_f64().is_nan());
    // Of equal elements `min_by` keeps the first.
    if let Some(((_, least), (at, greatest))) =
        ordered.clone().min_by(order).zip(ordered.min_by(|a, b| order(b, a)))
    {
        let mean = numbers.clone().map(Number::to_f64).sum::<f64>() / numbers.len() as f64;
        writeln!(out, "  min {least}, mean {}, max {greatest} at element {at}", Number::Float(mean))?;
    }
    Ok(())
}

fn print_classes(view: &TensorView<'_>, top: usize, names: Option<&Names>, out: &mut Stdout) -> Result<()> {
    let scores = view.dequantize();
    let rows = scores.chunks(classes(view.ty()).max(1));
    let count = rows.len();
    for (index, row) in rows.take(SHOWN_ROWS).enumerate() {
        if count > 1 {
            writeln!(out, "row {index} of {count}")?;
        }
        let rank = |class: usize| if row[class].is_nan() { f32::NEG_INFINITY } else { row[class] };
        let mut best: Vec<_> = (0..row.len()).collect();
        best.sort_by(|&a, &b| rank(b).total_cmp(&rank(a)));
        let line = |&class: &usize| {
            let name = names.and_then(|names| names.get(&class)).map(|name| terminal::name(name));
            vec![format!("{:.4}", row[class]), class.to_string(), name.unwrap_or_default()]
        };
        out.table(">><", &best.iter().take(top).map(line).collect::<Vec<_>>())?;
    }
    if count > SHOWN_ROWS {
        writeln!(out, "and {} more; --output-dir saves all", plural(count - SHOWN_ROWS, "row"))?;
    }
    Ok(())
}
