//! Builds kernels, sharing equal operations and hoisting each out of the loops that it ignores.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    Address, Bytes, Carry, Cursor, Fault, Index, Kernel, Lane, Loop, Matrix, MatrixOp, MatrixShape, Op,
    Pattern, Pointer, Stmt, Vector,
};

/// The operations that a loop has room for from the start.
const TYPICAL_BODY: usize = 112;

/// A body that is still open: the kernel's own, or a loop's.
#[derive(Default)]
struct Scope {
    body: Vec<Stmt>,
    cursors: Vec<Cursor>,
    carried: Vec<(Vector, Vector)>,
    known: HashTable<Known>,
}

/// Where an operation stands in a body. Operations are large, so a table has no copies of them.
#[derive(Clone, Copy)]
struct Known {
    hash: u32,
    position: u32,
}

impl Known {
    /// A table takes its buckets from the low bits, and its tags from the high ones.
    fn table_hash(hash: u32) -> u64 {
        u64::from(hash) << u32::BITS | u64::from(hash)
    }
}

/// A kernel under construction.
pub struct Builder {
    width: usize,
    parameters: Vec<Pointer>,
    matrices: Vec<MatrixShape>,
    patterns: FxHashMap<Bytes, Pattern>,
    scopes: Vec<Scope>,
    /// The scope in which each vector is defined.
    vector_depths: Vec<usize>,
    pointer_depths: Vec<usize>,
}

impl Builder {
    /// An empty kernel whose vectors have `width` bytes.
    pub fn new(width: usize) -> Self {
        let scopes = vec![Scope::default()];
        Self {
            width,
            parameters: Vec::new(),
            matrices: Vec::new(),
            patterns: FxHashMap::default(),
            scopes,
            vector_depths: Vec::new(),
            pointer_depths: Vec::new(),
        }
    }

    /// The bytes in each vector.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of open loops.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    /// Adds the next parameter.
    pub fn parameter(&mut self) -> Pointer {
        let pointer = self.new_pointer(0);
        self.parameters.push(pointer);
        pointer
    }

    /// A pointer that moves by `step` in each iteration of the open loop at `depth`, counted from 1.
    pub fn cursor(&mut self, depth: usize, start: Pointer, step: i64) -> Pointer {
        let cursors = &self.scopes[depth].cursors;
        if let Some(cursor) = cursors.iter().find(|cursor| (cursor.start, cursor.step) == (start, step)) {
            return cursor.pointer;
        }
        let pointer = self.new_pointer(depth);
        self.scopes[depth].cursors.push(Cursor { pointer, start, step });
        pointer
    }

    /// A pointer that lies `step` times a checked index past `start`.
    pub fn index(&mut self, start: Pointer, step: i64, index: Address, lane: Lane, limit: usize) -> Pointer {
        let depth = self.pointer_depths[start.0 as usize].max(self.pointer_depths[index.pointer.0 as usize]);
        let mut wanted = Index { pointer: start, start, step, index, lane, limit };
        for stmt in &self.scopes[depth].body {
            if let Stmt::Index(known) = stmt
                && (Index { pointer: start, ..**known }) == wanted
            {
                return known.pointer;
            }
        }
        wanted.pointer = self.new_pointer(depth);
        self.scopes[depth].body.push(Stmt::Index(Box::new(wanted)));
        wanted.pointer
    }

    /// The number of loops around the definition of `pointer`.
    pub fn depth_of(&self, pointer: Pointer) -> usize {
        self.pointer_depths[pointer.0 as usize]
    }

    /// The name of these bytes in operations.
    pub fn pattern(&mut self, bytes: Bytes) -> Pattern {
        let next = Pattern(self.patterns.len() as u32);
        *self.patterns.entry(bytes).or_insert(next)
    }

    /// A vector of these bytes.
    pub fn literal(&mut self, bytes: Bytes) -> Vector {
        let pattern = self.pattern(bytes);
        self.op(Op::Literal(pattern))
    }

    /// The result of an [`Op::Shuffle`].
    pub fn shuffle(&mut self, a: Vector, b: Vector, mask: Bytes) -> Vector {
        let mask = self.pattern(mask);
        self.op(Op::Shuffle(a, b, mask))
    }

    /// The result of `op`.
    pub fn op(&mut self, op: Op) -> Vector {
        let of_address = op.read(self.width).map_or(0, |(address, _)| self.depth_of(address.pointer));
        let depths = op.operands().map(|operand| self.vector_depths[operand.0 as usize]);
        let depth = depths.fold(of_address, usize::max);

        let (Scope { body, known, .. }, hash) = (&self.scopes[depth], FxBuildHasher.hash_one(op) as u32);
        let if_equal = |known: &Known| match &body[known.position as usize] {
            Stmt::Let(vector, own) if *own == op => Some(*vector),
            _ => None,
        };
        let is_equal = |known: &Known| known.hash == hash && if_equal(known).is_some();
        let equal = known.find(Known::table_hash(hash), is_equal).and_then(if_equal);
        equal.unwrap_or_else(|| {
            let (vector, Scope { body, known, .. }) = (self.new_vector(depth), &mut self.scopes[depth]);
            let entry = Known { hash, position: body.len() as u32 };
            known.insert_unique(Known::table_hash(hash), entry, |known| Known::table_hash(known.hash));
            body.push(Stmt::Let(vector, op));
            vector
        })
    }

    /// Writes `bytes` bytes of `value`, starting with byte `from`.
    pub fn store(&mut self, to: Address, value: Vector, from: usize, bytes: usize) {
        self.push(Stmt::Store { to, value, from: from as u8, bytes: bytes as u8 });
    }

    /// Leaves the kernel with `fault` if any bit of `mask` is set.
    pub fn check(&mut self, mask: Vector, fault: Fault) {
        self.push(Stmt::Check(mask, fault));
    }

    /// Says that the cache line at `address` will soon be read.
    pub fn prefetch(&mut self, address: Address) {
        self.push(Stmt::Prefetch(address));
    }

    /// Adds the next matrix register.
    pub fn matrix(&mut self, shape: MatrixShape) -> Matrix {
        self.matrices.push(shape);
        Matrix(self.matrices.len() as u8 - 1)
    }

    /// Does `op` here. Unlike an operation on vectors, it is neither shared nor hoisted.
    pub fn matrix_op(&mut self, op: MatrixOp) {
        self.push(Stmt::Matrix(op));
    }

    /// Opens a loop that carries vectors from these initial values, and returns their current ones.
    pub fn open_loop(&mut self, initial: &[Vector]) -> Vec<Vector> {
        let depth = self.scopes.len();
        let current: Vec<_> = initial.iter().map(|_| self.new_vector(depth)).collect();
        let carried = current.iter().copied().zip(initial.iter().copied()).collect();
        // Growing step by step would move each operation several times.
        let known = HashTable::with_capacity(TYPICAL_BODY);
        self.scopes.push(Scope {
            body: Vec::with_capacity(TYPICAL_BODY),
            carried,
            known,
            ..Scope::default()
        });
        current
    }

    /// Closes the innermost loop, which carries `next` onward, and returns their last values.
    pub fn close_loop(&mut self, count: usize, next: &[Vector]) -> Vec<Vector> {
        let Scope { mut body, cursors, carried, .. } = self.scopes.pop().unwrap_or_default();
        body.shrink_to_fit();
        let depth = self.depth();
        let carry =
            |(&(current, initial), &next)| Carry { current, initial, next, result: self.new_vector(depth) };
        let carried: Vec<_> = carried.iter().zip(next).map(carry).collect();
        let results = carried.iter().map(|carry| carry.result).collect();
        self.push(Stmt::Loop(Box::new(Loop { count, cursors, carried, body })));
        results
    }

    /// The kernel. Each cursor's step is multiplied by `scale` of its pointer, for the steps through
    /// tables whose rows were still growing when the cursor was made.
    pub fn finish(mut self, scale: impl Fn(Pointer) -> i64) -> Kernel {
        let mut body = self.scopes.swap_remove(0).body;
        let mut pending = vec![&mut body];
        while let Some(stmts) = pending.pop() {
            for stmt in stmts {
                if let Stmt::Loop(inner) = stmt {
                    inner.cursors.iter_mut().for_each(|cursor| cursor.step *= scale(cursor.pointer));
                    pending.push(&mut inner.body);
                }
            }
        }
        let mut patterns = vec![[0; _]; self.patterns.len()];
        self.patterns.into_iter().for_each(|(bytes, pattern)| patterns[pattern.0 as usize] = bytes);
        Kernel {
            width: self.width,
            parameters: self.parameters,
            pointers: self.pointer_depths.len() as u32,
            vectors: self.vector_depths.len() as u32,
            matrices: self.matrices,
            patterns,
            body,
        }
    }

    fn push(&mut self, stmt: Stmt) {
        let depth = self.depth();
        self.scopes[depth].body.push(stmt);
    }

    fn new_vector(&mut self, depth: usize) -> Vector {
        self.vector_depths.push(depth);
        Vector(self.vector_depths.len() as u32 - 1)
    }

    fn new_pointer(&mut self, depth: usize) -> Pointer {
        self.pointer_depths.push(depth);
        Pointer(self.pointer_depths.len() as u32 - 1)
    }
}
