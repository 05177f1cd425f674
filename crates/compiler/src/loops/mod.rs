//! Loops: nests over boxes of iterations, whose accesses are affine in the loop indices.
//!
//! This level knows neither operators nor processors. A nest stores one scalar expression for each
//! point of its box; the expression may hold one reduction or contraction over loops of its own.

mod access;
mod body;
mod expr;
mod nest;
mod print;
mod range;
mod verify;

use std::rc::Rc;

pub(crate) use access::{Access, Indirection, Strides};
pub(crate) use body::{Body, Id, Node, Reduction};
pub(crate) use expr::{Expr, Scope};
use fusenest_graph::{Origin, Tensor};
pub(crate) use fusenest_kernel::BufferId;
use fusenest_kernel::Lane;
pub(crate) use nest::{Extents, Nest, Part};
pub(crate) use range::Range;
use rustc_hash::FxHashMap;

/// What a buffer is for.
#[derive(Clone, Debug)]
pub(crate) enum Role {
    Constant(Tensor),
    /// A short constant that the compiler made. Words keep every type aligned.
    Listed(Rc<[u64]>),
    /// An input, an output or state.
    Interface,
    Temporary,
    /// A temporary that may be made band by band, just ahead of the nests that read it.
    Staging,
}

#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub bytes: usize,
    pub role: Role,
}

#[derive(Clone, Debug)]
pub(crate) enum Stmt {
    Nest(Nest),
    /// The fallback with this index runs in the interpreter.
    Interpret {
        fallback: usize,
        origin: Origin,
        inputs: Vec<BufferId>,
        outputs: Vec<BufferId>,
    },
    If {
        condition: BufferId,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    While {
        test: Vec<Stmt>,
        condition: BufferId,
        body: Vec<Stmt>,
    },
}

/// The buffers of a program, indexed by [`BufferId`].
#[derive(Clone, Debug, Default)]
pub(crate) struct Buffers {
    pub all: Vec<Buffer>,
    /// The constants that were made from values, so that equal ones are made once.
    made: FxHashMap<(Rc<[u64]>, usize), BufferId>,
    /// The bytes of all constants so far.
    pub constant_bytes: usize,
}

impl Buffers {
    pub fn add(&mut self, bytes: usize, role: Role) -> BufferId {
        if matches!(role, Role::Constant(_) | Role::Listed(_)) {
            self.constant_bytes += bytes;
        }
        self.all.push(Buffer { bytes, role });
        BufferId(self.all.len() - 1)
    }

    pub fn add_constant(&mut self, tensor: Tensor) -> BufferId {
        self.add(tensor.bytes().len(), Role::Constant(tensor))
    }

    /// A constant of these integers, or of floats with these bits.
    pub fn add_values(&mut self, lane: Lane, values: &[i64]) -> BufferId {
        let bytes = values.len() * lane.size();
        let word = |values: &[i64]| {
            let bits = |value: i64| value as u64 & u64::MAX >> (64 - lane.bits());
            values.iter().rev().fold(0, |word: u64, &value| word.unbounded_shl(lane.bits()) | bits(value))
        };
        let key = (values.chunks(8 / lane.size()).map(word).collect::<Rc<[u64]>>(), bytes);
        self.made.get(&key).copied().unwrap_or_else(|| {
            let id = self.add(bytes, Role::Listed(Rc::clone(&key.0)));
            self.made.insert(key, id);
            id
        })
    }

    /// The bytes of a constant.
    pub fn contents(&self, id: BufferId) -> Option<&[u8]> {
        match &self[id].role {
            Role::Constant(tensor) => Some(tensor.bytes()),
            Role::Listed(words) => Some(&bytemuck::cast_slice(words)[..self[id].bytes]),
            _ => None,
        }
    }
}

impl std::ops::Index<BufferId> for Buffers {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.all[id.0]
    }
}

/// A whole model as loops.
#[derive(Clone, Debug, Default)]
pub(crate) struct Program {
    pub buffers: Buffers,
    pub body: Vec<Stmt>,
}

impl Program {
    /// Every nest, in no particular order.
    pub fn nests(&self) -> Vec<&Nest> {
        let (mut nests, mut pending) = (Vec::new(), vec![&self.body]);
        while let Some(block) = pending.pop() {
            for stmt in block {
                match stmt {
                    Stmt::Nest(nest) => nests.push(nest),
                    Stmt::If { then: a, otherwise: b, .. } | Stmt::While { test: a, body: b, .. } => {
                        pending.extend([a, b])
                    }
                    Stmt::Interpret { .. } => {}
                }
            }
        }
        nests
    }

    pub fn for_each_nest(&mut self, mut change: impl FnMut(&mut Nest)) {
        let mut pending = vec![&mut self.body];
        while let Some(block) = pending.pop() {
            for stmt in block {
                match stmt {
                    Stmt::Nest(nest) => change(nest),
                    Stmt::If { then: a, otherwise: b, .. } | Stmt::While { test: a, body: b, .. } => {
                        pending.extend([a, b])
                    }
                    Stmt::Interpret { .. } => {}
                }
            }
        }
    }
}

/// The bits of element `index` of `bytes`; a signed integer is extended.
pub(crate) fn element(bytes: &[u8], lane: Lane, index: usize) -> i64 {
    let bits = match lane.size() {
        1 => bytes[index].into(),
        2 => i16::from_le_bytes(bytes.as_chunks().0[index]).into(),
        4 => i32::from_le_bytes(bytes.as_chunks().0[index]).into(),
        _ => i64::from_le_bytes(bytes.as_chunks().0[index]),
    };
    range::wrap(lane, bits)
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
