//! Lists constants in the order in which a kernel reads them, so that a bias or a depthwise filter needs no layout
//! of its own: any vector that a tile wants is the next one in a table.
//!
//! A table has a row for each iteration of the loops that move its constants. The first time that the loops' body
//! asks for some vector, each row gets a column for it. Only the recipe is made here; `pack` fills it in.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use fusenest_kernel::{Address, Lane, Load, Op, Pointer, Vector};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::points::Points;
use super::{Binding, OpenLoop, Vectorizer, Vectors};
use crate::loops::Access;
use crate::schedule::Parameter;

/// One vector's worth of each row of a table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Column {
    /// The nest's parameter that it comes from.
    pub source: usize,
    /// The type in the source and in the table. They differ only where `I8` is widened.
    pub from: Lane,
    pub to: Lane,
    /// The source's elements in the first row.
    pub elements: Rc<[i64]>,
    /// How far they move with each of the table's loops.
    pub strides: SmallVec<[i64; 3]>,
}

impl Column {
    /// Marks a lane that is zero: no source has an element there.
    const IDLE: i64 = i64::MIN / 2;

    pub fn bytes(&self) -> usize {
        self.elements.len() * self.to.size()
    }
}

/// A recipe for packed constants: a row of columns for each iteration of some nested loops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Table {
    pub counts: SmallVec<[usize; 3]>,
    pub columns: Vec<Column>,
    pub row_bytes: usize,
}

/// Each call looks its table up, so the columns are left to the comparison.
impl Hash for Table {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.counts, self.row_bytes).hash(state);
    }
}

impl Table {
    pub fn bytes(&self) -> usize {
        self.counts.iter().fold(self.row_bytes, |bytes, &count| bytes.saturating_mul(count))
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
        let table = self.0.iter().find(|each| each.pointers.contains(&pointer));
        table.map_or(1, |each| each.table.row_bytes as i64)
    }

    pub fn finish(self) -> impl Iterator<Item = (Pointer, Binding)> {
        self.0.into_iter().map(|each| (each.pointers[0], Binding::Table(each.table.into())))
    }
}

impl Vectorizer<'_> {
    pub(super) fn has_table(&self, access: &Access) -> bool {
        self.nest.parameters[access.buffer.0] == Parameter::Table
    }

    /// The elements that a constant has at `points`, from a table, unless they are all the same one.
    pub(super) fn tabulated(&mut self, access: &Access, lane: Lane, points: &Points) -> Option<Vectors> {
        let offsets = self.has_table(access).then(|| Vec::from_iter(points.offsets(access)))?;
        let varies = offsets.iter().flatten().any(|&offset| Some(offset) != offsets[0]);
        let vectors = offsets.chunks(self.lanes(lane));
        varies.then(|| vectors.map(|offsets| self.table_vector(access, [lane; 3], offsets)).collect())
    }

    /// The elements of a constant at `offsets` from the tile's first. They go `from` one type to the one that is
    /// `stored`, and then to the one that is `loaded`.
    pub(super) fn table_vector(
        &mut self,
        access: &Access,
        [from, stored, loaded]: [Lane; 3],
        offsets: &[Option<i64>],
    ) -> Vector {
        let first = self.first_element(access);
        let element =
            |lane| offsets.get(lane).copied().flatten().map_or(Column::IDLE, |offset: i64| first + offset);
        let elements = (0..self.lanes(loaded)).map(element).collect();
        let step = |frame: &OpenLoop| access.stride(frame.cut.dim) * frame.cut.tile as i64;
        let strides = self.frames.iter().map(step).filter(|&step| step != 0).collect();
        let column = Column { source: access.buffer.0, from, to: stored, elements, strides };

        let Growing { pointers, table, offsets, .. } = self.table_for(access);
        let offset = *offsets.entry(column).or_insert_with_key(|column| {
            table.columns.push(column.clone());
            table.row_bytes += column.bytes();
            table.row_bytes - column.bytes()
        });
        let address = Address { pointer: pointers[pointers.len() - 1], offset: offset as i64 };
        self.op(Op::Load(if stored == loaded { Load::Whole } else { Load::Widen(stored, loaded) }, address))
    }

    /// The table of the open loops that move `access`.
    fn table_for(&mut self, access: &Access) -> &mut Growing {
        let moving = || self.frames.iter().filter(|frame| access.stride(frame.cut.dim) != 0);
        let frames: SmallVec<_> = moving().map(|frame| frame.id).collect();
        let index =
            self.tables.0.iter().position(|each| each.frames == frames).unwrap_or(self.tables.0.len());
        if index == self.tables.0.len() {
            let counts: SmallVec<[usize; 3]> = moving().map(|frame| frame.count).collect();
            let mut pointers: SmallVec<[Pointer; 4]> = smallvec::smallvec![self.builder.parameter()];
            for (i, frame) in moving().enumerate() {
                let rows = counts[i + 1..].iter().product::<usize>() as i64;
                pointers.push(self.builder.cursor(frame.depth, pointers[i], rows));
            }
            let table = Table { counts, columns: Vec::new(), row_bytes: 0 };
            self.tables.0.push(Growing { frames, pointers, table, offsets: FxHashMap::default() });
        }
        &mut self.tables.0[index]
    }
}
