//! The bytes that a kernel can touch through each of its parameters.

use std::ops::Range;
use std::rc::Rc;

use super::VerifyError;
use crate::{
    Address, BLOCK, Kernel, Lane, Load, MAX_WIDTH, Matrix, MatrixOp, MatrixShape, Op, Pointer, Rows, Stmt,
    Vector,
};

/// The positions that a pointer takes: every sum of `0..count` times each `step`.
type Lattice = Rc<Vec<(usize, i64)>>;

/// What is touched through one parameter, in bytes from it.
#[derive(Clone, Debug, Default)]
pub(super) struct Reach {
    pub read: Option<Range<i128>>,
    pub written: Option<Range<i128>>,
    stores: Vec<(Lattice, Range<i128>)>,
}

fn hull(start: Range<i128>, lattice: impl IntoIterator<Item = (usize, i64)>) -> Range<i128> {
    lattice.into_iter().fold(start, |range, (count, step)| {
        let travel = (count.saturating_sub(1) as i128).saturating_mul(step.into());
        range.start.saturating_add(travel.min(0))..range.end.saturating_add(travel.max(0))
    })
}

fn include(known: &mut Option<Range<i128>>, range: Range<i128>) {
    let old = known.take().unwrap_or(range.clone());
    *known = Some(old.start.min(range.start)..old.end.max(range.end));
}

impl Reach {
    /// The written bytes modulo `pitch`, for an argument at `offset`.
    pub fn written_columns(&self, offset: i64, pitch: usize) -> Vec<Range<i128>> {
        let pitch = pitch.max(1) as i128;
        let mut columns = Vec::new();
        for (lattice, bytes) in &self.stores {
            let within_row = lattice.iter().copied().filter(|&(_, step)| i128::from(step) % pitch != 0);
            let range = super::shifted(&hull(bytes.clone(), within_row), offset);
            let start = range.start.rem_euclid(pitch);
            let end = start + range.end.saturating_sub(range.start).min(pitch);
            columns.extend([start..end.min(pitch), 0..end - pitch]);
        }
        columns
    }
}

/// What a well-formed kernel touches.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub(super) parameters: Vec<Reach>,
}

impl Footprint {
    /// Checks that `kernel` is well formed, and finds what it touches.
    pub fn of(kernel: &Kernel) -> Result<Self, VerifyError> {
        let is_vector = kernel.width.is_power_of_two() && (BLOCK..=MAX_WIDTH).contains(&kernel.width);
        require(is_vector, "its width is no number of blocks")?;
        let fits = |shape: &MatrixShape| {
            (1..=MatrixShape::MAX_ROWS).contains(&shape.rows)
                && (1..=MatrixShape::MAX_BYTES).contains(&shape.bytes)
                && shape.bytes.is_multiple_of(4)
        };
        let matrices = &kernel.matrices;
        require(matrices.len() <= Matrix::COUNT && matrices.iter().all(fits), "a matrix does not fit")?;
        let mut walk = Walk {
            width: kernel.width,
            patterns: kernel.patterns.len(),
            matrices,
            vectors: vec![Binding::Unbound; kernel.vectors as usize],
            pointers: vec![Binding::Unbound; kernel.pointers as usize],
            parameters: vec![Reach::default(); kernel.parameters.len()],
        };
        for (index, &parameter) in kernel.parameters.iter().enumerate() {
            bind(&mut walk.pointers, parameter.0, (index, Lattice::default()))?;
        }
        walk.body(&kernel.body, &[])?;
        Ok(Self { parameters: walk.parameters })
    }
}

#[derive(Clone)]
enum Binding<T> {
    Unbound,
    InScope(T),
    Expired,
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), VerifyError> {
    if condition { Ok(()) } else { Err(VerifyError::Malformed(otherwise)) }
}

fn bind<T>(bindings: &mut [Binding<T>], name: u32, meaning: T) -> Result<(), VerifyError> {
    let slot = bindings.get_mut(name as usize).filter(|slot| matches!(slot, Binding::Unbound));
    *slot.ok_or(VerifyError::Malformed("a name is defined twice or out of range"))? =
        Binding::InScope(meaning);
    Ok(())
}

fn lookup<T>(bindings: &[Binding<T>], name: u32) -> Result<&T, VerifyError> {
    match bindings.get(name as usize) {
        Some(Binding::InScope(meaning)) => Ok(meaning),
        _ => Err(VerifyError::Malformed("a name is used out of its scope")),
    }
}

struct Walk<'a> {
    width: usize,
    patterns: usize,
    matrices: &'a [MatrixShape],
    vectors: Vec<Binding<()>>,
    /// Each pointer's parameter and positions.
    pointers: Vec<Binding<(usize, Lattice)>>,
    parameters: Vec<Reach>,
}

impl Walk<'_> {
    /// Walks a body, at whose end `escaping` must be in scope.
    fn body(&mut self, body: &[Stmt], escaping: &[Vector]) -> Result<(), VerifyError> {
        body.iter().try_for_each(|stmt| self.stmt(stmt))?;
        self.uses(escaping.iter().copied())?;
        for stmt in body {
            match stmt {
                Stmt::Let(vector, _) => self.vectors[vector.0 as usize] = Binding::Expired,
                Stmt::Index(index) => self.pointers[index.pointer.0 as usize] = Binding::Expired,
                Stmt::Loop(inner) => {
                    inner
                        .carried
                        .iter()
                        .for_each(|carry| self.vectors[carry.result.0 as usize] = Binding::Expired);
                }
                Stmt::Store { .. } | Stmt::Check(..) | Stmt::Prefetch(_) | Stmt::Matrix(_) => {}
            }
        }
        Ok(())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<(), VerifyError> {
        match stmt {
            Stmt::Let(vector, op) => {
                require(is_exact_about_memory(op, self.width), "a load has an impossible size")?;
                if let Op::Literal(pattern) | Op::Shuffle(.., pattern) = op {
                    require((pattern.0 as usize) < self.patterns, "a pattern is out of range")?;
                }
                self.uses(op.operands())?;
                if let Some((address, bytes)) = op.read(self.width) {
                    self.read(address, bytes)?;
                }
                bind(&mut self.vectors, vector.0, ())
            }
            &Stmt::Store { to, value, from, bytes } => {
                let fits = usize::from(from) + usize::from(bytes) <= self.width;
                let is_aligned = bytes.is_power_of_two() && from % bytes == 0;
                require(fits && bytes > 0 && (from == 0 || is_aligned), "a store has an impossible size")?;
                self.uses([value])?;
                self.write(to, bytes.into(), None)
            }
            Stmt::Matrix(op) => self.matrix(*op),
            Stmt::Index(index) => {
                require(matches!(index.lane, Lane::I32 | Lane::I64), "an index is not a signed word")?;
                self.read(index.index, index.lane.size())?;
                self.derive(index.pointer, index.start, index.limit, index.step)
            }
            Stmt::Check(mask, _) => self.uses([*mask]),
            Stmt::Prefetch(address) => lookup(&self.pointers, address.pointer.0).map(drop),
            Stmt::Loop(inner) => {
                require(inner.count > 0, "a loop has no iteration")?;
                self.uses(inner.carried.iter().map(|carry| carry.initial))?;
                inner
                    .cursors
                    .iter()
                    .try_for_each(|cursor| lookup(&self.pointers, cursor.start.0).map(drop))?;
                inner
                    .cursors
                    .iter()
                    .try_for_each(|c| self.derive(c.pointer, c.start, inner.count, c.step))?;
                inner.carried.iter().try_for_each(|carry| bind(&mut self.vectors, carry.current.0, ()))?;
                self.body(&inner.body, &inner.carried.iter().map(|carry| carry.next).collect::<Vec<_>>())?;
                inner
                    .cursors
                    .iter()
                    .for_each(|cursor| self.pointers[cursor.pointer.0 as usize] = Binding::Expired);
                inner.carried.iter().try_for_each(|carry| {
                    self.vectors[carry.current.0 as usize] = Binding::Expired;
                    bind(&mut self.vectors, carry.result.0, ())
                })
            }
        }
    }

    fn uses(&self, vectors: impl IntoIterator<Item = Vector>) -> Result<(), VerifyError> {
        vectors.into_iter().try_for_each(|vector| lookup(&self.vectors, vector.0).copied())
    }

    fn derive(
        &mut self,
        pointer: Pointer,
        start: Pointer,
        count: usize,
        step: i64,
    ) -> Result<(), VerifyError> {
        let (parameter, lattice) = lookup(&self.pointers, start.0)?;
        let meaning = (*parameter, Rc::new([&lattice[..], &[(count, step)]].concat()));
        bind(&mut self.pointers, pointer.0, meaning)
    }

    fn matrix(&mut self, op: MatrixOp) -> Result<(), VerifyError> {
        let shape = |matrix: Matrix| {
            let shape = self.matrices.get(usize::from(matrix.0)).copied();
            shape.ok_or(VerifyError::Malformed("a matrix has no shape"))
        };
        match op {
            MatrixOp::Zero(matrix) => shape(matrix).map(drop),
            MatrixOp::Load(matrix, Rows { start, stride }) => {
                let MatrixShape { rows, bytes } = shape(matrix)?;
                self.read_rows(start, bytes.into(), Some((rows.into(), stride)))
            }
            MatrixOp::Store(Rows { start, stride }, matrix) => {
                let MatrixShape { rows, bytes } = shape(matrix)?;
                self.write(start, bytes.into(), Some((rows.into(), stride)))
            }
            // The processor traps on any of these.
            MatrixOp::Dot { sum, left, right, lanes } => {
                require(sum != left && sum != right && left != right, "a matrix is two operands")?;
                require(matches!(lanes, [Lane::U8 | Lane::I8, Lane::I8]), "matrices are not of bytes")?;
                let (sum, left, right) = (shape(sum)?, shape(left)?, shape(right)?);
                let agree = sum.rows == left.rows && sum.bytes == right.bytes && left.bytes == 4 * right.rows;
                require(agree, "the shapes of a matrix product disagree")
            }
        }
    }

    fn read(&mut self, from: Address, bytes: usize) -> Result<(), VerifyError> {
        self.read_rows(from, bytes, None)
    }

    /// Notes a read of `bytes`, repeated at `rows`: a count and a stride.
    fn read_rows(
        &mut self,
        from: Address,
        bytes: usize,
        rows: Option<(usize, i64)>,
    ) -> Result<(), VerifyError> {
        let (parameter, lattice) = lookup(&self.pointers, from.pointer.0)?;
        let range = i128::from(from.offset)..i128::from(from.offset) + bytes as i128;
        include(&mut self.parameters[*parameter].read, hull(range, lattice.iter().copied().chain(rows)));
        Ok(())
    }

    fn write(&mut self, to: Address, bytes: usize, rows: Option<(usize, i64)>) -> Result<(), VerifyError> {
        let (parameter, lattice) = lookup(&self.pointers, to.pointer.0)?;
        let lattice =
            rows.map_or_else(|| Rc::clone(lattice), |rows| Rc::new([&lattice[..], &[rows]].concat()));
        let range = i128::from(to.offset)..i128::from(to.offset) + bytes as i128;
        let reach = &mut self.parameters[*parameter];
        include(&mut reach.written, hull(range.clone(), lattice.iter().copied()));
        reach.stores.push((lattice, range));
        Ok(())
    }
}

/// Whether emitters read just what [`Op::read`] says.
fn is_exact_about_memory(op: &Op, width: usize) -> bool {
    match *op {
        Op::Load(Load::Splat(bytes), _) => bytes.is_power_of_two() && usize::from(bytes) <= BLOCK,
        Op::Load(Load::Widen(from, to), _) => from.size() < to.size() && !from.is_float() && !to.is_float(),
        Op::InsertBlock(_, block, _) => usize::from(block) < width / BLOCK,
        Op::Gather { entries, stride, .. } => {
            entries.is_power_of_two() && entries <= 1 << 24 && matches!(stride, 1 | 2 | 4)
        }
        _ => true,
    }
}
