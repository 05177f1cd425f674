//! From the files of `--input` to an instance's inputs.

mod archive;
mod convert;
mod picture;
pub mod random;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fusenest::{Instance, Signature, TensorInfo};

use self::convert::Reading;
use self::picture::Picture;
use crate::args::InputArgs;
use crate::npy::{self, Array};
use crate::session::{Session, input_position};
use crate::terminal::{self, plural, some_of};

/// Items without elements cost a file nothing, so their count needs a bound of its own.
const MAX_EMPTY_ITEMS: usize = 1 << 20;

/// Data for one input, and where it came from.
pub struct Source {
    pub path: String,
    pub contents: Contents,
}

pub enum Contents {
    Array(Array),
    Picture(Picture),
}

/// A source that has been checked against its input.
struct Feed {
    /// Names the file and the input, for messages.
    context: String,
    array: Array,
    reading: Reading,
    shape: Vec<usize>,
}

/// The data for all inputs, read one run at a time.
pub struct Inputs {
    feeds: Vec<Feed>,
    /// The length of the sequence, if this is one.
    pub items: Option<usize>,
}

impl Inputs {
    pub fn open(args: &InputArgs, sequence: bool, session: &Session) -> Result<Self> {
        Self::new(assign(args, session)?, args, sequence, session)
    }

    /// Checks one source for each input.
    pub fn new(sources: Vec<Source>, args: &InputArgs, sequence: bool, session: &Session) -> Result<Self> {
        let mut feeds = Vec::new();
        for (position, (source, input)) in sources.into_iter().zip(&session.inputs).enumerate() {
            let context = format!("{}, for {}", source.path, terminal::port("input", position, input));
            let (array, reading, shape) =
                check(source.contents, input, args, sequence, session).with_context(|| context.clone())?;
            feeds.push(Feed { context, array, reading, shape });
        }
        let items = sequence.then(|| sequence_length(&feeds)).transpose()?;
        Ok(Self { feeds, items })
    }

    /// The shape of each input in one run.
    pub fn shapes(&self) -> impl Iterator<Item = &[usize]> {
        self.feeds.iter().map(|feed| &feed.shape[..])
    }

    /// Sets all inputs for the next run.
    pub fn feed(&mut self, instance: &mut Instance) -> Result<()> {
        for (position, feed) in self.feeds.iter_mut().enumerate() {
            feed.reading.copy(&mut feed.array, instance, position).with_context(|| feed.context.clone())?;
        }
        Ok(())
    }
}

/// Finds the source of each input. Those without a name take the free inputs in order.
fn assign(args: &InputArgs, session: &Session) -> Result<Vec<Source>> {
    let inputs = &session.inputs;
    let mut slots: Vec<Option<Source>> = inputs.iter().map(|_| None).collect();
    let mut unnamed = Vec::new();
    for argument in &args.input {
        let (position, path) = split_name(argument, &session.signature)?;
        let sources = open_file(&path, position, session).with_context(|| path.display().to_string())?;
        for (position, source) in sources {
            let Some(position) = position else {
                unnamed.push(source);
                continue;
            };
            let port = terminal::port("input", position, &inputs[position]);
            ensure!(slots[position].replace(source).is_none(), "{port} is given twice");
        }
    }
    let given = slots.iter().flatten().count() + unnamed.len();
    ensure!(given <= inputs.len(), "the model has {}, but got {given}", plural(inputs.len(), "input"));
    for (slot, source) in slots.iter_mut().filter(|slot| slot.is_none()).zip(unnamed) {
        *slot = Some(source);
    }
    let missing = (0..inputs.len()).filter(|&position| slots[position].is_none());
    let missing: Vec<_> =
        missing.map(|i| format!("{}: {}", terminal::port("input", i, &inputs[i]), inputs[i].ty)).collect();
    ensure!(
        missing.is_empty(),
        "missing {}\nthe model has {}; give each with --input FILE",
        some_of(missing.into_iter(), 4),
        plural(inputs.len(), "input")
    );
    Ok(slots.into_iter().flatten().collect())
}

/// Splits `NAME=FILE`. Both parts may hold `=` themselves.
fn split_name(argument: &OsStr, signature: &Signature) -> Result<(Option<usize>, PathBuf)> {
    let Some(text) = argument.to_str().filter(|text| !Path::new(text).exists()) else {
        return Ok((None, argument.into()));
    };
    let mut unknown = None;
    for (at, _) in text.match_indices('=') {
        match input_position(signature, &text[..at]) {
            Ok(position) => return Ok((Some(position), text[at + 1..].into())),
            Err(error) => unknown = unknown.or(Some(error)),
        }
    }
    unknown.map_or_else(|| Ok((None, text.into())), |error| Err(error.into()))
}

/// Recognizes a file by its content. Each source comes with the input that it is meant for, if known.
fn open_file(
    path: &Path,
    position: Option<usize>,
    session: &Session,
) -> Result<Vec<(Option<usize>, Source)>> {
    let mut reader = BufReader::new(File::open(path)?);
    let start = reader.fill_buf()?;
    let contents = match start {
        [] => bail!("the file is empty"),
        [b'P', b'K', ..] => return archive::open(path, position, &session.signature),
        _ if start.starts_with(npy::MAGIC) => Contents::Array(Array::open(reader)?),
        _ if image::guess_format(start).is_ok() => Contents::Picture(Picture::read(reader, session)?),
        _ => bail!("{}; an input is an .npy array, an .npz archive, a PNG or a JPEG", what_else(start)),
    };
    Ok(vec![(position, Source { path: path.display().to_string(), contents })])
}

fn what_else(start: &[u8]) -> &'static str {
    match start.trim_ascii_start() {
        [0x1f, 0x8b, ..] => "this is a gzip file, so unpack it first",
        [0x80, 2..=5, ..] => "this is a Python pickle",
        [b'<', ..] => "this is a web page or other markup",
        text if text.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer, so run `git lfs pull`"
        }
        _ if matches!(start.get(4..8), Some(b"TFL3" | b"CIR0")) => "this is a model",
        text if text.is_ascii() => "this is text",
        _ => "the format is unknown",
    }
}

fn check(
    contents: Contents,
    input: &TensorInfo,
    args: &InputArgs,
    sequence: bool,
    session: &Session,
) -> Result<(Array, Reading, Vec<usize>)> {
    let (array, reading) = match contents {
        Contents::Array(array) => {
            session.check_memory(array.buffered_bytes())?;
            let reading = Reading::of_array(array.scalar, &input.ty, args)?;
            (array, reading)
        }
        Contents::Picture(picture) => {
            ensure!(!sequence, "--sequence takes arrays, not pictures");
            (picture.pixels(input, session)?, Reading::of_picture(&input.ty, args)?)
        }
    };
    let item = array.shape.get(usize::from(sequence)..);
    let shape =
        item.and_then(|item| fit(item, input)).with_context(|| misfit(&array.shape, input, sequence))?;
    Ok((array, reading, shape))
}

/// The input's shape for data of shape `given`, which may lack a batch axis of 1.
fn fit(given: &[usize], input: &TensorInfo) -> Option<Vec<usize>> {
    let declared = &input.ty.shape;
    let fits = |shape: &Vec<usize>| {
        let axis_fits = |axis: usize| shape[axis] == declared[axis] || input.dynamic_axes.contains(&axis);
        shape.len() == declared.len() && (0..shape.len()).all(axis_fits)
    };
    [given.to_vec(), [&[1], given].concat()].into_iter().find(fits)
}

/// Shows both shapes, and the likely way out.
fn misfit(given: &[usize], input: &TensorInfo, sequence: bool) -> String {
    let declared = &input.ty.shape;
    let sorted = |shape: &[usize]| {
        let mut sizes: Vec<_> = shape.iter().copied().filter(|&size| size != 1).collect();
        sizes.sort_unstable();
        sizes
    };
    let hint = if sequence {
        "with --sequence, an array has one more leading axis than its input"
    } else if sorted(given) == sorted(declared) {
        "the sizes are the same, so transpose or reshape the array; images have their channels last as a rule"
    } else if given.get(1..).and_then(|item| fit(item, input)).is_some() {
        "to run once for each item along the first axis, pass --sequence"
    } else {
        "to compile the model for another shape, pass --shape INPUT=SHAPE"
    };
    let size = |(axis, size): (usize, &usize)| {
        if input.dynamic_axes.contains(&axis) { "any".into() } else { size.to_string() }
    };
    let declared: Vec<_> = declared.iter().enumerate().map(size).collect();
    format!("the array has shape {given:?}, but the input has shape [{}]\n{hint}", declared.join(", "))
}

fn sequence_length(feeds: &[Feed]) -> Result<usize> {
    let first = feeds.first().context("--sequence needs a model with inputs")?;
    let items = first.array.shape[0];
    if let Some(other) = feeds.iter().find(|feed| feed.array.shape[0] != items) {
        let count = other.array.shape[0];
        bail!(
            "the sequences differ in length: {items} in {}, and {count} in {}",
            first.context,
            other.context
        );
    }
    let has_data = feeds.iter().any(|feed| feed.array.bytes() > 0);
    ensure!(has_data || items <= MAX_EMPTY_ITEMS, "the sequence has {items} items, all of them empty");
    Ok(items)
}
