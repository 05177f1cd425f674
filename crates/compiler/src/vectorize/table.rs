//! Packs constants in the order in which a kernel reads them, so that weights need no layouts of
//! their own: any vector that a tile wants is the next one in a table.

use fusenest_kernel::{Address, Lane, Load, Op, Pointer, Vector};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Binding, Vectorizer};
use crate::loops::{Access, BufferId, Buffers, element};

/// Marks a lane that is zero: no source has an element there.
const IDLE: i64 = i64::MIN / 2;

/// One vector's worth of each row of a table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Column {
    source: BufferId,
    /// The type in the source and in the table. They differ only where `I8` is widened.
    lanes: [Lane; 2],
    /// The source's elements in the first row.
    elements: SmallVec<[i64; 16]>,
    /// How far they move with each of the table's loops.
    strides: SmallVec<[i64; 3]>,
}

impl Column {
    fn bytes(&self) -> usize {
        self.elements.len() * self.lanes[1].size()
    }

    /// Writes its part of each row, starting from the row's own element of `source`.
    fn fill<'a>(&self, source: &[u8], rows: impl Iterator<Item = (i64, &'a mut [u8])>) {
        match self.lanes.map(Lane::size) {
            [1, 1] => self.copy::<1, 1>(source, rows, |from| from),
            [1, _] => self.copy::<1, 2>(source, rows, |[byte]| i16::from(byte as i8).to_le_bytes()),
            [2, _] => self.copy::<2, 2>(source, rows, |from| from),
            [4, _] => self.copy::<4, 4>(source, rows, |from| from),
            _ => self.copy::<8, 8>(source, rows, |from| from),
        }
    }

    fn copy<'a, const FROM: usize, const TO: usize>(
        &self,
        source: &[u8],
        rows: impl Iterator<Item = (i64, &'a mut [u8])>,
        convert: impl Fn([u8; FROM]) -> [u8; TO],
    ) {
        let source = source.as_chunks::<FROM>().0;
        for (base, row) in rows {
            for (to, &index) in row.as_chunks_mut::<TO>().0.iter_mut().zip(&self.elements) {
                *to = source.get(base.wrapping_add(index) as usize).map_or([0; TO], |&from| convert(from));
            }
        }
    }
}

/// A recipe for packed constants: a row of columns for each iteration of some nested loops.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Table {
    counts: SmallVec<[usize; 3]>,
    columns: Vec<Column>,
    row_bytes: usize,
}

impl Table {
    pub fn bytes(&self) -> usize {
        self.counts.iter().fold(self.row_bytes, |bytes, &count| bytes.saturating_mul(count))
    }

    pub fn fill(&self, buffers: &Buffers, to: &mut [u8]) {
        let (&count, outer) = self.counts.split_last().unwrap_or((&1, &[]));
        for (number, rows) in to.chunks_exact_mut(count * self.row_bytes).enumerate() {
            let mut offset = 0;
            for column in &self.columns {
                let place = |(rest, base): (usize, i64), (&count, stride): (&usize, &i64)| {
                    (rest / count, base + (rest % count) as i64 * stride)
                };
                let (_, first) = outer.iter().zip(&column.strides).rev().fold((number, 0), place);
                let step = column.strides.last().copied().unwrap_or(0);
                let rows = (0..)
                    .zip(rows.chunks_exact_mut(self.row_bytes))
                    .map(|(i, row)| (first + i * step, &mut row[offset..]));
                column.fill(buffers.contents(column.source).unwrap_or_default(), rows);
                offset += column.bytes();
            }
        }
    }
}

struct Growing {
    /// The ids of its loops.
    frames: SmallVec<[usize; 3]>,
    /// The parameter, and then a cursor for each loop.
    pointers: SmallVec<[Pointer; 4]>,
    table: Table,
    offsets: FxHashMap<Column, usize>,
}

/// A kernel's tables: one for each set of loops that some constants depend on.
#[derive(Default)]
pub(super) struct Tables(Vec<Growing>);

impl Tables {
    /// What a cursor's step counts in: rows if it runs through a table, else bytes.
    pub fn step_unit(&self, pointer: Pointer) -> i64 {
        self.0
            .iter()
            .find(|each| each.pointers.contains(&pointer))
            .map_or(1, |each| each.table.row_bytes as i64)
    }

    pub fn finish(self) -> impl Iterator<Item = (Pointer, Binding)> {
        self.0.into_iter().map(|each| (each.pointers[0], Binding::Table(each.table)))
    }
}

impl Vectorizer<'_> {
    /// The elements of a constant at `offsets` from the tile's first, stored as `lanes[1]` and perhaps
    /// widened further as they are loaded.
    pub(super) fn table_vector(
        &mut self,
        access: &Access,
        lanes: [Lane; 2],
        offsets: &[Option<i64>],
        widen: Option<Lane>,
    ) -> Vector {
        let first = self.first_element(access);
        let mut elements: SmallVec<_> =
            offsets.iter().map(|offset| offset.map_or(IDLE, |offset| first + offset)).collect();
        elements.resize(self.lanes(widen.unwrap_or(lanes[1])), IDLE);
        let moving = self.frames.iter().enumerate().filter(|(_, frame)| access.stride(frame.dim) != 0);
        let moving: SmallVec<[_; 3]> = moving.map(|(outer, &frame)| (outer + 1, frame)).collect();
        let frames: SmallVec<_> = moving.iter().map(|(_, frame)| frame.id).collect();

        let index = self.tables.0.iter().position(|each| each.frames == frames).unwrap_or_else(|| {
            let counts: SmallVec<[usize; 3]> = moving.iter().map(|(_, frame)| frame.count).collect();
            let mut pointers: SmallVec<[Pointer; 4]> = smallvec::smallvec![self.builder.parameter()];
            for (i, &(depth, _)) in moving.iter().enumerate() {
                let rows = counts[i + 1..].iter().product::<usize>() as i64;
                pointers.push(self.builder.cursor(depth, pointers[i], rows));
            }
            let table = Table { counts, columns: Vec::new(), row_bytes: 0 };
            self.tables.0.push(Growing { frames, pointers, table, offsets: FxHashMap::default() });
            self.tables.0.len() - 1
        });
        let Growing { pointers, table, offsets, .. } = &mut self.tables.0[index];
        let strides = moving.iter().map(|(_, frame)| access.stride(frame.dim) * frame.tile as i64).collect();
        let offset = *offsets
            .entry(Column { source: access.buffer, lanes, elements, strides })
            .or_insert_with_key(|column| {
                table.columns.push(column.clone());
                table.row_bytes += column.bytes();
                table.row_bytes - column.bytes()
            });
        let address = Address { pointer: pointers[moving.len()], offset: offset as i64 };
        self.op(Op::Load(widen.map_or(Load::Whole, |to| Load::Widen(lanes[1], to)), address))
    }

    /// The 16 tables whose entries, taken in turn, flip a byte to its translation.
    pub(super) fn swizzle_tables(&mut self, table: BufferId) -> [Vector; 16] {
        let bytes = self.buffers.contents(table).unwrap_or_default();
        let entry = |row: usize, i: usize| element(bytes, Lane::U8, 16 * row + i % 16) as u8;
        std::array::from_fn(|row| {
            self.op(Op::Literal(std::array::from_fn(|i| {
                entry(row, i) ^ if row % 8 == 0 { 0 } else { entry(row - 1, i) }
            })))
        })
    }
}
