//! The zip archive that LiteRT's metadata tools append to a model.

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
const END_RECORD_BYTES: usize = 22;
const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
const LOCAL_HEADER: &[u8] = b"PK\x03\x04";

/// The members of the archive at the end of `file`. A model runs without them, so a damaged
/// archive counts as none.
pub(crate) fn attached_files(file: &[u8]) -> Vec<AttachedFile> {
    members(file).unwrap_or_default()
}

fn members(file: &[u8]) -> Option<Vec<AttachedFile>> {
    // Only a comment of up to 64 KiB may follow the end record.
    let last = file.len().checked_sub(END_RECORD_BYTES)?;
    let end = (last.saturating_sub(0xffff)..=last).rev().find(|&at| file[at..].starts_with(END_RECORD))?;
    let record = &file[end..];
    let directory = end.checked_sub(field::<4>(record, 12)?)?;
    // Offsets count from the archive's start if it was concatenated, else from the file's.
    let archive = &file[directory.checked_sub(field::<4>(record, 16)?)?..];

    let mut entry = &file[directory..end];
    let mut unclaimed = file.len();
    let mut members = Vec::new();
    while entry.starts_with(DIRECTORY_ENTRY) {
        let (method, size) = (field::<2>(entry, 10)?, field::<4>(entry, 20)?);
        let name = entry.get(46..46 + field::<2>(entry, 28)?)?;
        let header = archive.get(field::<4>(entry, 42)?..).filter(|at| at.starts_with(LOCAL_HEADER))?;
        let bytes = header.get(30 + field::<2>(header, 26)? + field::<2>(header, 28)?..)?.get(..size)?;
        // Members that overlap could add up to far more than the file.
        unclaimed = unclaimed.checked_sub(size)?;
        if let 0 | 8 = method {
            let name = String::from_utf8_lossy(name).into_owned();
            members.push(AttachedFile { name, bytes: bytes.to_vec(), deflated: method == 8 });
        }
        entry = entry.get(46 + name.len() + field::<2>(entry, 30)? + field::<2>(entry, 32)?..)?;
    }
    Some(members)
}

/// The little-endian number of `N` bytes at `offset`.
fn field<const N: usize>(record: &[u8], offset: usize) -> Option<usize> {
    Some(record.get(offset..offset + N)?.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte)))
}
