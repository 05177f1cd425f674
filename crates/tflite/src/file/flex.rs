//! Just enough of FlexBuffers for a custom operator's options: a map from names to numbers.

use super::Scalar;

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const BOOL: u8 = 26;

/// No operator has more options, and looking one up goes through them all.
const MOST_ENTRIES: usize = 256;

/// The map at the root of a FlexBuffer.
pub(crate) struct Map<'a> {
    bytes: &'a [u8],
    len: usize,
    keys: Column,
    values: Column,
}

/// Numbers of one width, side by side.
#[derive(Clone, Copy)]
struct Column {
    start: usize,
    width: usize,
}

impl Column {
    fn cell(self, bytes: &[u8], index: usize) -> Option<&[u8]> {
        let cell = bytes.get(self.start + index * self.width..)?.get(..self.width)?;
        matches!(self.width, 1 | 2 | 4 | 8).then_some(cell)
    }

    fn size(self, bytes: &[u8], index: usize) -> Option<usize> {
        unsigned(self.cell(bytes, index)?).try_into().ok()
    }

    /// Where the offset at `index` leads; offsets point backwards.
    fn follow(self, bytes: &[u8], index: usize) -> Option<usize> {
        let offset = self.size(bytes, index)?;
        (self.start + index * self.width).checked_sub(offset)
    }
}

fn unsigned(cell: &[u8]) -> u64 {
    cell.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

impl<'a> Map<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let [body @ .., kind, root_width] = bytes else { return None };
        let root =
            Column { start: body.len().checked_sub((*root_width).into())?, width: (*root_width).into() };
        let values = Column { start: root.follow(bytes, 0)?, width: 1 << (kind & 3) };
        // Before the values stand the offset of the keys, their width and their number.
        let header = Column { start: values.start.checked_sub(3 * values.width)?, ..values };
        let keys = Column { start: header.follow(bytes, 0)?, width: header.size(bytes, 1)? };
        let len = header.size(bytes, 2)?;
        (kind >> 2 == MAP && len <= MOST_ENTRIES && keys.width <= 8).then_some(Self {
            bytes,
            len,
            keys,
            values,
        })
    }

    /// The number or boolean under `name`.
    pub fn get(&self, name: &str) -> Option<f64> {
        let key = |index| self.bytes.get(self.keys.follow(self.bytes, index)?..);
        let is_named = |&index: &usize| {
            key(index).and_then(|key| key.strip_prefix(name.as_bytes())?.first()) == Some(&0)
        };
        let index = (0..self.len).find(is_named)?;
        let cell = self.values.cell(self.bytes, index)?;
        let kind = self.bytes.get(self.values.start + self.len * self.values.width + index)?;
        let unused_bits = 64 - 8 * cell.len();
        match (kind >> 2, cell.len()) {
            (INT, _) => Some(((unsigned(cell) << unused_bits).cast_signed() >> unused_bits) as f64),
            (UINT | BOOL, _) => Some(unsigned(cell) as f64),
            (FLOAT, 4) => Some(f32::decode(cell).into()),
            (FLOAT, 8) => Some(f64::from_bits(unsigned(cell))),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options() -> Vec<u8> {
        let mut builder = flexbuffers::Builder::default();
        let mut map = builder.start_map();
        map.push("scale", 0.25_f32);
        map.push("scale_by", -3);
        map.push("count", 70_000_u32);
        map.push("regular", true);
        map.push("name", "text");
        map.end_map();
        builder.take_buffer()
    }

    #[test]
    fn reads_numbers_of_each_kind() {
        let bytes = options();
        let map = Map::parse(&bytes).unwrap();
        let found = ["scale", "scale_by", "count", "regular", "name", "sca"].map(|name| map.get(name));
        assert_eq!(found, [Some(0.25), Some(-3.0), Some(70_000.0), Some(1.0), None, None]);
    }

    #[test]
    fn damage_gives_no_entry_that_was_never_written() {
        for (position, byte) in (0..options().len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut bytes = options();
            bytes[position] = byte;
            let Some(map) = Map::parse(&bytes) else { continue };
            map.get("count");
            assert_eq!(map.get("absent"), None);
        }
    }
}
