//! FlatBuffers, verified as they are read.

use std::borrow::Cow;
use std::cell::Cell;

use fusenest_graph::{Limit, Limits};

use crate::error::{ImportError, Result};

/// A number that is stored in little-endian order.
pub(crate) trait Scalar: Copy + Default {
    /// From exactly `size_of::<Self>()` bytes.
    fn decode(bytes: &[u8]) -> Self;
}

macro_rules! scalars {
    ($($ty:ty),*) => {
        $(impl Scalar for $ty {
            fn decode(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().unwrap_or_default())
            }
        })*
    };
}

scalars!(i8, u8, u16, i32, u32, i64, u64, f32);

impl Scalar for bool {
    fn decode(bytes: &[u8]) -> Self {
        bytes != [0]
    }
}

/// The bytes of a FlatBuffer.
pub(crate) struct File<'a> {
    bytes: &'a [u8],
    /// How much more may be read. Many offsets may lead to one table, so that a small file can
    /// unfold into a huge model; this keeps time and memory in proportion to the file.
    allowance: Cell<usize>,
    /// About the memory that the tables and the numbers read so far have become.
    unfolded: Cell<usize>,
    limits: &'a Limits,
}

impl<'a> File<'a> {
    /// The most bytes of memory that one byte of a table or of a list of numbers becomes.
    const GROWTH: usize = 16;

    pub fn new(bytes: &'a [u8], limits: &'a Limits) -> Self {
        let allowance = Cell::new(bytes.len().saturating_mul(8).saturating_add(16 << 20));
        Self { bytes, allowance, unfolded: Cell::new(0), limits }
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        Table::at(self, self.follow(0)?)
    }

    /// The `size` bytes at `start`.
    pub fn range(&self, start: u64, size: u64) -> Result<&'a [u8]> {
        let end = start.saturating_add(size);
        match usize::try_from(end) {
            Ok(end) if end <= self.bytes.len() => Ok(&self.bytes[start as usize..end]),
            _ => Err(ImportError::Truncated { size: self.bytes.len(), position: end }),
        }
    }

    /// Accounts for `bytes` that are about to be decoded or copied.
    pub fn charge(&self, bytes: usize) -> Result<()> {
        let left = self.allowance.get().checked_sub(bytes).ok_or_else(|| {
            ImportError::Damaged("its tables overlap so much that they unfold to many times its size".into())
        })?;
        self.allowance.set(left);
        Ok(())
    }

    /// The memory of all that was read, with these `bytes` of structure, if the limits allow it.
    fn unfolded_with(&self, bytes: usize) -> Result<usize> {
        let unfolded = self.unfolded.get().saturating_add(bytes.saturating_mul(Self::GROWTH));
        self.limits.check(Limit::MemoryBytes, unfolded)?;
        Ok(unfolded)
    }

    /// Accounts for `bytes` that are about to become tensors, operands and the like.
    fn unfold(&self, bytes: usize) -> Result<()> {
        self.unfolded.set(self.unfolded_with(bytes)?);
        self.charge(bytes)
    }

    fn read<T: Scalar>(&self, position: u64) -> Result<T> {
        Ok(T::decode(self.range(position, size_of::<T>() as u64)?))
    }

    /// Where the offset at `position` leads.
    fn follow(&self, position: u64) -> Result<u64> {
        Ok(position + u64::from(self.read::<u32>(position)?))
    }
}

/// A table, whose fields are known by their slots.
#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    file: &'a File<'a>,
    position: u64,
    /// Each field's offset from `position`, in two bytes.
    offsets: &'a [u8],
}

impl<'a> Table<'a> {
    /// The bytes that a table counts as, besides its vectors.
    const COST: usize = 32;

    fn at(file: &'a File<'a>, position: u64) -> Result<Self> {
        file.unfold(Self::COST)?;
        let layout = position
            .checked_add_signed(-i64::from(file.read::<i32>(position)?))
            .ok_or_else(|| ImportError::Damaged(format!("the table at byte {position} has no layout")))?;
        let offsets = file.range(layout, file.read::<u16>(layout)?.into())?.get(4..).unwrap_or_default();
        Ok(Self { file, position, offsets })
    }

    /// Tells tables apart, for reading a shared one once.
    pub fn identity(self) -> u64 {
        self.position
    }

    fn field(self, slot: usize) -> Option<u64> {
        let offset = u16::decode(self.offsets.get(2 * slot..2 * slot + 2)?);
        (offset != 0).then(|| self.position + u64::from(offset))
    }

    fn target(self, slot: usize) -> Result<Option<u64>> {
        self.field(slot).map(|position| self.file.follow(position)).transpose()
    }

    /// A number whose default is zero.
    pub fn get<T: Scalar>(self, slot: usize) -> Result<T> {
        self.get_or(slot, T::default())
    }

    pub fn get_or<T: Scalar>(self, slot: usize, default: T) -> Result<T> {
        self.field(slot).map_or(Ok(default), |position| self.file.read(position))
    }

    pub fn table(self, slot: usize) -> Result<Option<Self>> {
        self.target(slot)?.map(|position| Self::at(self.file, position)).transpose()
    }

    /// Where a vector's elements start, and their bytes. An absent vector is empty.
    fn vector(self, slot: usize, element_size: usize) -> Result<(u64, &'a [u8])> {
        let Some(position) = self.target(slot)? else { return Ok((0, &[])) };
        let size = u64::from(self.file.read::<u32>(position)?) * element_size as u64;
        Ok((position + 4, self.file.range(position + 4, size)?))
    }

    /// A vector of bytes, in place. Whoever copies it [charges](File::charge) for that.
    pub fn bytes(self, slot: usize) -> Result<&'a [u8]> {
        Ok(self.vector(slot, 1)?.1)
    }

    pub fn string(self, slot: usize) -> Result<Cow<'a, str>> {
        let bytes = self.bytes(slot)?;
        self.file.charge(bytes.len())?;
        Ok(String::from_utf8_lossy(bytes))
    }

    pub fn numbers<T: Scalar>(self, slot: usize) -> Result<Vec<T>> {
        let (_, bytes) = self.vector(slot, size_of::<T>())?;
        self.file.unfold(bytes.len())?;
        Ok(bytes.chunks_exact(size_of::<T>()).map(T::decode).collect())
    }

    pub fn tables(self, slot: usize) -> Result<Tables<'a>> {
        let (start, offsets) = self.vector(slot, 4)?;
        let len = offsets.len() / 4;
        self.file.unfolded_with(len.saturating_mul(Self::COST))?;
        Ok(Tables { file: self.file, start, len })
    }
}

/// A vector of tables.
#[derive(Clone, Copy)]
pub(crate) struct Tables<'a> {
    file: &'a File<'a>,
    start: u64,
    len: usize,
}

impl<'a> Tables<'a> {
    pub fn len(self) -> usize {
        self.len
    }

    /// The table at an `index` that the file gives for a `kind` of thing.
    pub fn get(self, index: usize, kind: &str) -> Result<Table<'a>> {
        if index >= self.len {
            return Err(ImportError::Damaged(format!("there is no {kind} {index}, only {}", self.len)));
        }
        self.at(index)
    }

    pub fn iter(self) -> impl Iterator<Item = Result<Table<'a>>> {
        (0..self.len).map(move |index| self.at(index))
    }

    fn at(self, index: usize) -> Result<Table<'a>> {
        Table::at(self.file, self.file.follow(self.start + 4 * index as u64)?)
    }
}
