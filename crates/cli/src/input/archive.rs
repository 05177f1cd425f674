//! NumPy's `.npz` archives. Each array is streamed by a reader of its own.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use fusenest::Signature;
use zip::{CompressionMethod, ZipArchive};

use super::source::{Contents, STANDARD_INPUT, Source};
use crate::npy::Array;
use crate::terminal::{name, some_of};

/// Where an archive is.
pub enum Origin<'a> {
    File(&'a Path),
    /// Read from standard input.
    Memory(Rc<[u8]>),
}

trait Reader: BufRead + Seek {}

impl<T: BufRead + Seek> Reader for T {}

impl Origin<'_> {
    fn reader(&self) -> io::Result<Box<dyn Reader>> {
        Ok(match self {
            Self::File(path) => Box::new(BufReader::new(File::open(path)?)),
            Self::Memory(bytes) => Box::new(Cursor::new(Rc::clone(bytes))),
        })
    }

    fn path(&self) -> &Path {
        match self {
            Self::File(path) => path,
            Self::Memory(_) => Path::new(STANDARD_INPUT),
        }
    }
}

/// Opens the arrays that are meant for inputs, or only the one for the input at `wanted`.
///
/// Arrays go by name, or by the position in NumPy's default names `arr_0`, `arr_1`. Others, such as
/// labels, are left alone. The only array of an archive needs no name.
pub fn open(
    origin: &Origin,
    wanted: Option<usize>,
    signature: &Signature,
) -> Result<Vec<(Option<usize>, Source)>> {
    let mut archive =
        ZipArchive::new(origin.reader()?).context("the .npz archive is damaged or cut short")?;
    let keys: Vec<_> = archive.file_names().map(|file| file.trim_end_matches(".npy").to_owned()).collect();
    let position = |key: &str| {
        let by_default_name =
            || signature.input_position(key.strip_prefix("arr_")?.parse::<usize>().ok()?).ok();
        signature.input_position(key).ok().or_else(by_default_name)
    };
    let chosen: Vec<_> = match &keys[..] {
        [only] => vec![(0, wanted.or(signature.input_position(only).ok()))],
        _ => (keys.iter().map(|key| position(key)).enumerate())
            .filter(|&(_, position)| position.is_some() && (wanted.is_none() || position == wanted))
            .collect(),
    };
    if chosen.is_empty() {
        let quoted = |text: &str| format!("\"{}\"", name(text));
        let inputs = wanted.map_or(signature.inputs(), |position| &signature.inputs()[position..=position]);
        bail!(
            "no array is named after an input: the archive has [{}], and the model needs [{}]",
            some_of(keys.iter().map(|key| quoted(key)), 6),
            some_of(inputs.iter().map(|input| quoted(input.label())), 6)
        );
    }
    let source = |(index, position): (usize, Option<usize>)| {
        let key = name(&keys[index]);
        let array = member(origin, &mut archive, index).and_then(Array::open).with_context(|| key.clone())?;
        Ok((
            position,
            Source { path: format!("{} ({key})", origin.path().display()), contents: Contents::Array(array) },
        ))
    };
    chosen.into_iter().map(source).collect()
}

fn member(origin: &Origin, archive: &mut ZipArchive<Box<dyn Reader>>, index: usize) -> Result<Member> {
    let entry = archive.by_index_raw(index)?;
    let mut file = origin.reader()?;
    file.seek(SeekFrom::Start(entry.data_start().context("the archive is damaged")?))?;
    let stored = file.take(entry.compressed_size());
    let contents: Box<dyn Read> = match entry.compression() {
        CompressionMethod::Stored => Box::new(stored),
        CompressionMethod::Deflated => Box::new(DeflateDecoder::new(stored)),
        other => bail!("the compression method {other} is not NumPy's"),
    };
    Ok(Member { contents: CrcReader::new(contents), bytes_left: entry.size(), checksum: entry.crc32() })
}

/// One file of an archive. Reading its last byte checks all of them.
struct Member {
    contents: CrcReader<Box<dyn Read>>,
    bytes_left: u64,
    checksum: u32,
}

impl Read for Member {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.contents.read(buffer)?;
        self.bytes_left = self.bytes_left.saturating_sub(count as u64);
        if self.bytes_left == 0 && self.contents.crc().sum() != self.checksum {
            return Err(io::Error::other("the archive is damaged: its checksum is wrong"));
        }
        Ok(count)
    }
}
