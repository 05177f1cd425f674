//! The zip archive that LiteRT's metadata tools append to a model.

use std::io::Cursor;

use zip::read::ZipFile;
use zip::{CompressionMethod, ZipArchive};

/// A member of the archive that follows a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AttachedFile {
    /// The name in the archive, which is no path to trust.
    pub name: String,
    /// The contents as they are stored.
    pub bytes: Vec<u8>,
    /// Whether `bytes` are a raw DEFLATE stream.
    pub deflated: bool,
}

const END_RECORD: &[u8] = b"PK\x05\x06";
/// The end record, and the longest comment that may follow it.
const TAIL_BYTES: usize = 22 + 0xffff;

/// The members of the archive at the end of `file`. A model runs without them, so a damaged
/// archive counts as none.
pub(crate) fn attached_files(file: &[u8]) -> Vec<AttachedFile> {
    // Most models have no archive, and the reader would search all their weights for one.
    let tail = &file[file.len().saturating_sub(TAIL_BYTES)..];
    if !tail.windows(END_RECORD.len()).any(|window| window == END_RECORD) {
        return Vec::new();
    }
    members(file).unwrap_or_default()
}

fn members(file: &[u8]) -> Option<Vec<AttachedFile>> {
    let mut archive = ZipArchive::new(Cursor::new(file)).ok()?;
    let mut unclaimed = file.len();
    let mut members = Vec::new();
    for index in 0..archive.len() {
        let member = archive.by_index_raw(index).ok()?;
        let bytes = stored_bytes(file, &member, &mut unclaimed)?;
        let deflated = member.compression() == CompressionMethod::Deflated;
        if deflated || member.compression() == CompressionMethod::Stored {
            members.push(AttachedFile { name: member.name().to_owned(), bytes: bytes.to_vec(), deflated });
        }
    }
    Some(members)
}

/// A member as it lies in its `archive`. It takes its size from `unclaimed`, since members that overlap
/// could add up to far more than the file.
pub(super) fn stored_bytes<'a>(
    archive: &'a [u8],
    member: &ZipFile<Cursor<&[u8]>>,
    unclaimed: &mut usize,
) -> Option<&'a [u8]> {
    let start = usize::try_from(member.data_start()?).ok()?;
    let size = usize::try_from(member.compressed_size()).ok()?;
    *unclaimed = unclaimed.checked_sub(size)?;
    archive.get(start..)?.get(..size)
}
