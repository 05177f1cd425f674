//! A folder of tensors that a dump, another runtime or a device wrote.
//!
//! A file belongs to a tensor by its name, or by its index as in `12.npy`, `tensor_12.bin` and a
//! dump's `0012_name.npy`, or by its position as in `input_0.npy` and `output_0.npy`.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fusenest::{Program, TensorInfo, TensorType};

use super::all_tensors;
use crate::input::{Contents, Source};
use crate::npy::Array;
use crate::output::{dump_stem, plain_name};
use crate::scalar::{Kind, Scalar};
use crate::session::Session;
use crate::terminal::{self, name, plural, some_of};

pub struct SavedTensors {
    /// By position among the program's inputs and intermediates.
    files: BTreeMap<usize, SavedFile>,
    items: usize,
}

struct SavedFile {
    path: PathBuf,
    /// Open from the first item until the last.
    array: Option<Array>,
    items_read: usize,
}

impl SavedTensors {
    pub fn open(folder: &Path, program: &Program, items: Option<usize>) -> Result<Self> {
        let tensors: Vec<_> = all_tensors(program).collect();
        let (matched, others) = assign(folder, &tensors, program.inputs(), program.outputs())?;
        ensure!(
            matched.keys().any(|&position| position >= program.inputs().len()),
            "no file in {} belongs to an operator's result\n\
             name .npy or raw .bin files by tensor index or tensor name: 12.npy, tensor_12.bin, output_0.npy",
            folder.display()
        );
        if !others.is_empty() {
            let count = plural(others.len(), "file");
            terminal::note(format_args!(
                "{count} with no computed tensor: {}",
                some_of(others.into_iter(), 4)
            ));
        }
        let files = matched
            .into_iter()
            .map(|(position, path)| (position, SavedFile { path, array: None, items_read: 0 }));
        Ok(Self { files: files.collect(), items: items.unwrap_or(1) })
    }

    /// The folder's data for each input.
    pub fn inputs(folder: &Path, session: &Session) -> Result<Vec<Source>> {
        let inputs = &session.inputs;
        let (matched, _) = assign(folder, &inputs.iter().collect::<Vec<_>>(), inputs, &[])?;
        let source = |(position, input): (usize, &TensorInfo)| {
            let port = terminal::port("input", position, input);
            let path = matched.get(&position).with_context(|| {
                format!("{} has no file for {port}; give one with --input", folder.display())
            })?;
            let array = open(path, &input.ty).with_context(|| path.display().to_string())?;
            Ok(Source { path: path.display().to_string(), contents: Contents::Array(array) })
        };
        inputs.iter().enumerate().map(source).collect()
    }

    /// The saved elements of a tensor for the next run, if it has a file.
    pub fn next_item(&mut self, position: usize, ty: &TensorType) -> Result<Option<(Scalar, Vec<u8>)>> {
        let Some(file) = self.files.get_mut(&position) else { return Ok(None) };
        file.next_item(ty, self.items).map(Some).with_context(|| file.path.display().to_string())
    }
}

impl SavedFile {
    fn next_item(&mut self, ty: &TensorType, items: usize) -> Result<(Scalar, Vec<u8>)> {
        let mut array = match self.array.take() {
            Some(array) => array,
            None => {
                let stacked =
                    if items == 1 { ty.clone() } else { ty.with_shape([&[items], &ty.shape[..]].concat()) };
                let array = open(&self.path, &stacked)?;
                check(&array, &stacked)?;
                array
            }
        };
        let (scalar, mut bytes) = (array.scalar, vec![0; ty.elements() * array.scalar.size]);
        array.read(&mut bytes)?;
        self.items_read += 1;
        self.array = (self.items_read < items).then_some(array);
        Ok((scalar, bytes))
    }
}

fn open(path: &Path, ty: &TensorType) -> Result<Array> {
    let file = File::open(path)?;
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy")) {
        return Array::open(BufReader::new(file));
    }
    let bytes = file.metadata()?.len();
    ensure!(bytes == ty.bytes() as u64, "the file has {bytes} bytes, but {ty} takes {}", ty.bytes());
    Ok(Array::raw(ty.dtype.into(), ty.shape.clone(), BufReader::new(file)))
}

/// An array may be flat, lack axes of size 1 or have wider elements, but must hold stored values.
fn check(array: &Array, ty: &TensorType) -> Result<()> {
    let sizes = |shape: &[usize]| shape.iter().copied().filter(|&size| size != 1).collect::<Vec<_>>();
    let (given, wanted) = (array.scalar, Scalar::from(ty.dtype));
    let shape_fits = sizes(&array.shape) == sizes(&ty.shape) || array.shape == [ty.elements()];
    let kind_fits = given.is_float() == wanted.is_float()
        && (given.kind == Kind::Complex) == (wanted.kind == Kind::Complex)
        && (given == wanted || given.size > 1 || !wanted.is_integer());
    ensure!(shape_fits && kind_fits, "the file holds {given}{:?}, but the tensor is {ty}", array.shape);
    Ok(())
}

/// The file of each tensor that has one, and the names of the files that are left over.
fn assign(
    folder: &Path,
    tensors: &[&TensorInfo],
    inputs: &[TensorInfo],
    outputs: &[TensorInfo],
) -> Result<(BTreeMap<usize, PathBuf>, Vec<String>)> {
    // A later kind of name overrides an earlier one. A name that tensors share belongs to none.
    let mut stems = HashMap::new();
    let positions: HashMap<_, _> = tensors.iter().map(|tensor| tensor.index).zip(0..).collect();
    for (role, ports) in [("input", inputs), ("output", outputs)] {
        stems.extend(
            (0..).zip(ports).map(|(i, port)| (format!("{role}_{i}"), positions.get(&port.index).copied())),
        );
    }
    let mut names = HashMap::new();
    for (position, tensor) in tensors.iter().enumerate() {
        names.entry(plain_name(&tensor.name)).and_modify(|shared| *shared = None).or_insert(Some(position));
    }
    stems.extend(names);
    stems.extend(tensors.iter().enumerate().map(|(position, tensor)| (dump_stem(tensor), Some(position))));
    let find = |stem: &str| {
        let index = stem.trim_start_matches("tensor").trim_start_matches('_').split('_').next()?;
        stems.get(stem).copied().flatten().or_else(|| positions.get(&Some(index.parse().ok()?)).copied())
    };

    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    paths.sort();
    let (mut matched, mut others) = (BTreeMap::new(), Vec::new());
    for path in paths {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if !["npy", "bin", "raw"].iter().any(|known| extension == *known) {
            continue;
        }
        match find(&plain_name(&path.file_stem().unwrap_or_default().to_string_lossy())) {
            Some(position) if !matched.contains_key(&position) => {
                matched.insert(position, path);
            }
            _ => others.push(name(&path.file_name().unwrap_or_default().to_string_lossy())),
        }
    }
    Ok((matched, others))
}
