//! Fills the tables that the vectorizer has asked for.

use std::rc::Rc;

use fusenest_kernel::Argument;
use smallvec::SmallVec;

use crate::loops::Buffers;
use crate::vectorize::{Column, Table};

/// A table of one call's constants.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Instance {
    pub table: Rc<Table>,
    /// What each parameter is, if the table draws on it.
    pub sources: SmallVec<[Option<Argument>; 4]>,
}

impl Instance {
    pub fn fill(&self, buffers: &Buffers, to: &mut [u8]) {
        let Table { counts, columns, row_bytes } = &*self.table;
        let (&count, outer) = counts.split_last().unwrap_or((&1, &[]));
        for (number, rows) in to.chunks_exact_mut(count * row_bytes).enumerate() {
            let mut offset = 0;
            for column in columns {
                let Some(Argument { buffer, offset: start }) = self.sources[column.source] else { continue };
                let (mut rest, mut first) = (number, start / column.from.size() as i64);
                for (count, stride) in outer.iter().zip(&column.strides).rev() {
                    first += (rest % count) as i64 * stride;
                    rest /= count;
                }
                let step = column.strides.last().copied().unwrap_or(0);
                let rows = (0..)
                    .zip(rows.chunks_exact_mut(*row_bytes))
                    .map(|(i, row)| (first + i * step, &mut row[offset..]));
                fill_column(column, buffers.contents(buffer).unwrap_or_default(), rows);
                offset += column.bytes();
            }
        }
    }
}

/// Writes a column's part of each row, starting from the row's own element of `source`.
fn fill_column<'a>(column: &Column, source: &[u8], rows: impl Iterator<Item = (i64, &'a mut [u8])>) {
    match (column.from.size(), column.to.size()) {
        (1, 1) => copy::<1, 1>(column, source, rows, |from| from),
        (1, _) => copy::<1, 2>(column, source, rows, |[byte]| i16::from(byte as i8).to_le_bytes()),
        (2, _) => copy::<2, 2>(column, source, rows, |from| from),
        (4, _) => copy::<4, 4>(column, source, rows, |from| from),
        _ => copy::<8, 8>(column, source, rows, |from| from),
    }
}

fn copy<'a, const FROM: usize, const TO: usize>(
    column: &Column,
    source: &[u8],
    rows: impl Iterator<Item = (i64, &'a mut [u8])>,
    convert: impl Fn([u8; FROM]) -> [u8; TO],
) {
    let source = source.as_chunks::<FROM>().0;
    for (base, row) in rows {
        for (to, &index) in row.as_chunks_mut::<TO>().0.iter_mut().zip(&*column.elements) {
            *to = source.get(base.wrapping_add(index) as usize).map_or([0; TO], |&from| convert(from));
        }
    }
}
