//! The names of a classifier's classes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use fusenest::Attachment;

/// No more of a label file is read.
const MAX_BYTES: u64 = 16 << 20;
/// No more files of a model's archive are tried.
const MAX_PACKED_FILES: usize = 16;

/// Class names by index. Some classes may have none.
pub type Names = BTreeMap<usize, String>;

/// The lines of a label file. What they mean depends on the number of classes.
pub struct LabelFile {
    lines: Vec<String>,
}

impl LabelFile {
    pub fn open(path: &Path) -> Result<Self> {
        File::open(path).and_then(Self::read).with_context(|| format!("cannot read {}", path.display()))
    }

    /// The text files that are packed with a model, the likeliest first.
    pub fn packed(attachments: &[Attachment]) -> Vec<Self> {
        let is_text = |file: &&Attachment| file.name.ends_with(".txt") || file.name.contains("label");
        let mut files: Vec<_> = attachments.iter().filter(is_text).collect();
        // Translations have a locale in their names, as in `labels_fr.txt`.
        files.sort_by_key(|Attachment { name, .. }| {
            (!name.contains("label"), !name.ends_with("en.txt"), name.len())
        });
        files.into_iter().take(MAX_PACKED_FILES).filter_map(Self::unpack).collect()
    }

    pub fn unpack(file: &Attachment) -> Option<Self> {
        Self::read(file.reader()).ok()
    }

    fn read(reader: impl Read) -> std::io::Result<Self> {
        let mut bytes = Vec::new();
        reader.take(MAX_BYTES).read_to_end(&mut bytes)?;
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n");
        let lines = text.split_terminator(['\n', '\r']);
        Ok(Self { lines: lines.map(|line| line.trim().to_owned()).collect() })
    }

    /// The lines that are not blank.
    pub fn labels(&self) -> impl Iterator<Item = &String> {
        self.lines.iter().filter(|line| !line.is_empty())
    }

    /// The names of `classes` classes, unless the file is for another number of them.
    pub fn names(&self, classes: usize) -> Option<Names> {
        if let Some(names) = self.indexed(classes) {
            return Some(names);
        }
        if self.labels().count() == classes {
            return Some(self.labels().cloned().enumerate().collect());
        }
        // Blank lines between labels stand for classes without a name.
        let used = self.lines.iter().rposition(|line| !line.is_empty())? + 1;
        (used == classes).then(|| self.lines[..used].iter().cloned().enumerate().collect())
    }

    /// Reads lines such as `0 cat` or `1: dog`. The indices may have gaps, or count from 1.
    fn indexed(&self, classes: usize) -> Option<Names> {
        let names: Names = self.labels().map(|line| split_index(line)).collect::<Option<_>>()?;
        let (&first, &last) = (names.keys().next()?, names.keys().next_back()?);
        if names.len() != self.labels().count() {
            None
        } else if (first, last, names.len()) == (1, classes, classes) {
            Some(names.into_values().enumerate().collect())
        } else {
            (Some(last) == classes.checked_sub(1)).then_some(names)
        }
    }
}

fn split_index(line: &str) -> Option<(usize, String)> {
    let (index, rest) = line.split_at(line.find(|letter: char| !letter.is_ascii_digit())?);
    let name = rest.trim_start();
    let name = name.strip_prefix([':', ',', ';', '.', ')', '=']).unwrap_or(name).trim_start();
    let unquoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"')).unwrap_or(name);
    (name.len() < rest.len()).then_some((index.parse().ok()?, unquoted.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: impl AsRef<[u8]>, classes: usize, expected: Option<&[&str]>) {
        let names = LabelFile::read(text.as_ref()).unwrap().names(classes);
        let listed =
            names.map(|names| (0..classes).map(|i| names.get(&i).cloned().unwrap_or_default()).collect());
        assert_eq!(
            listed,
            expected.map(|names| names.iter().map(|&name| name.to_owned()).collect::<Vec<_>>())
        );
    }

    #[test]
    fn reads_the_ways_that_people_save_labels() {
        for text in [
            "cat\ndog",
            "\u{feff}cat\r\ndog\r\n",
            "cat\rdog\r",
            "\ncat \n\n\tdog\n\n",
            "0 cat\n1 dog\n",
            "1: dog\n0: cat\n",
            "1.\tcat\n2.\tdog\n",
            "0,\"cat\"\n1,\"dog\"\n",
        ] {
            check(text, 2, Some(&["cat", "dog"]));
        }
        check(
            "\u{feff}é\nb".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
            2,
            Some(&["é", "b"]),
        );
    }

    #[test]
    fn keeps_gaps() {
        check("cat\n\ndog\n\n", 3, Some(&["cat", "", "dog"]));
        check("0 cat\n2 dog\n", 3, Some(&["cat", "", "dog"]));
    }

    #[test]
    fn keeps_numbers_that_are_no_indices() {
        check("20 km/h\n30 km/h\n", 2, Some(&["20 km/h", "30 km/h"]));
        check("0\n1\n", 2, Some(&["0", "1"]));
        check("0th\n1st\n", 2, Some(&["0th", "1st"]));
    }

    #[test]
    fn refuses_another_number_of_classes() {
        check("cat\ndog\n", 3, None);
        check("0 cat\n1 dog\n", 3, None);
        check("name\ncat\ndog\n", 2, None);
    }
}
