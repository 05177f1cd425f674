//! A kernel's control flow and pointers.
//!
//! An access adds an offset without a sign to its address, and traps rather than wraps. But a kernel's offsets have
//! signs, and its pointers may lie outside of their buffers. So a pointer's local holds the pointer plus its *bias*,
//! which is the least offset that it is used with. That is an address which the verifier has proved valid.

use fusenest_kernel::{Address, BLOCK, Bytes, Fault, Index, Kernel, Lane, Loop, Op, Pointer, Stmt, Vector};
use rustc_hash::FxHashMap;
use wasm_encoder::Instruction::{self, *};
use wasm_encoder::{BlockType, MemArg, ValType};

use super::data::Literals;
use super::function::{Function, Local, at};
use super::{Behaviours, Global};

/// A vector of the function.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Value {
    Local(Local),
    /// A comparison's result: in lanes of this many bytes, all bits are equal.
    Mask(Local, usize),
    /// Loads and literals wait for their first use in each body, which keeps them out of registers while inner
    /// loops run.
    Load(fusenest_kernel::Load, Address),
    Literal([u8; BLOCK]),
}

impl Value {
    pub fn literal(bytes: &Bytes) -> Self {
        Self::Literal(std::array::from_fn(|i| bytes[i]))
    }
}

pub(super) struct Translated {
    pub function: Function,
    /// What the caller adds to each argument.
    pub biases: Vec<i64>,
    pub needs: Behaviours,
}

pub(super) struct Translator<'a> {
    pub function: Function,
    pub is_relaxed: bool,
    pub needs: Behaviours,
    pub kernel: &'a Kernel,
    literals: &'a mut Literals,
    vectors: FxHashMap<Vector, Value>,
    /// The loads and literals that the innermost body has made.
    made: FxHashMap<Value, Local>,
    pointers: FxHashMap<Pointer, Local>,
    biases: FxHashMap<Pointer, i64>,
}

pub(super) fn translate(kernel: &Kernel, literals: &mut Literals, is_relaxed: bool) -> Translated {
    assert_eq!(kernel.width, BLOCK, "WebAssembly's targets have no other vectors");
    let mut translator = Translator {
        function: Function::new(kernel.parameters.len(), 0),
        is_relaxed,
        needs: Behaviours::empty(),
        kernel,
        literals,
        vectors: FxHashMap::default(),
        made: FxHashMap::default(),
        pointers: kernel.parameters.iter().copied().zip(0..).collect(),
        biases: FxHashMap::default(),
    };
    translator.find_biases(&kernel.body);
    kernel.body.iter().for_each(|stmt| translator.stmt(stmt));
    let biases = kernel.parameters.iter().map(|&parameter| translator.bias(parameter)).collect();
    Translated { function: translator.function, biases, needs: translator.needs }
}

impl Translator<'_> {
    fn find_biases(&mut self, body: &[Stmt]) {
        for stmt in body {
            let accessed = match stmt {
                Stmt::Let(_, op) => op.read(BLOCK).map(|(address, _)| address),
                Stmt::Store { to, .. } => Some(*to),
                Stmt::Index(index) => Some(index.index),
                Stmt::Loop(inner) => {
                    self.find_biases(&inner.body);
                    None
                }
                Stmt::Check(..) | Stmt::Prefetch(_) | Stmt::Matrix(_) => None,
            };
            if let Some(Address { pointer, offset }) = accessed {
                self.biases.entry(pointer).and_modify(|least| *least = offset.min(*least)).or_insert(offset);
            }
        }
    }

    fn bias(&self, pointer: Pointer) -> i64 {
        self.biases.get(&pointer).copied().unwrap_or(0)
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match *stmt {
            Stmt::Let(vector, ref op) => {
                let value = match *op {
                    Op::Literal(bytes) => Value::literal(&self.kernel[bytes]),
                    Op::Load(load, address) => Value::Load(load, address),
                    _ => self.op(op),
                };
                self.vectors.insert(vector, value);
            }
            Stmt::Store { to, value, from, bytes } => {
                self.store(to, self.value(value), from.into(), bytes.into())
            }
            Stmt::Loop(ref inner) => self.repeat(inner),
            Stmt::Index(ref index) => self.index(index),
            Stmt::Check(mask, fault) => {
                self.push(self.value(mask));
                self.emit([V128AnyTrue, If(BlockType::Empty)]);
                self.function.fail(fault as i32);
                self.emit([End]);
            }
            // WebAssembly has no such instruction.
            Stmt::Prefetch(_) => {}
            Stmt::Matrix(_) => unreachable!("WebAssembly's targets have no matrices"),
        }
    }

    fn repeat(&mut self, inner: &Loop) {
        let mut carried = Vec::new();
        for carry in &inner.carried {
            self.push(self.value(carry.initial));
            let local = self.function.pop(ValType::V128);
            self.vectors.extend([carry.current, carry.result].map(|vector| (vector, Value::Local(local))));
            carried.push(local);
        }
        for cursor in &inner.cursors {
            self.push_derived(cursor.pointer, cursor.start);
            self.pointers.insert(cursor.pointer, self.function.pop(ValType::I32));
        }
        self.emit([I32Const(inner.count as i32)]);
        let remaining = self.function.pop(ValType::I32);
        self.emit([Instruction::Loop(BlockType::Empty)]);

        self.made.clear();
        inner.body.iter().for_each(|stmt| self.stmt(stmt));
        // One value's next may be another's current, so all are read before any is set.
        inner.carried.iter().for_each(|carry| self.push(self.value(carry.next)));
        self.emit(carried.into_iter().rev().map(LocalSet));
        self.made.clear();

        for cursor in &inner.cursors {
            let local = self.pointers[&cursor.pointer];
            self.emit([LocalGet(local), I32Const(cursor.step as i32), I32Add, LocalSet(local)]);
        }
        self.emit([LocalGet(remaining), I32Const(1), I32Sub, LocalTee(remaining), BrIf(0), End]);
    }

    fn index(&mut self, index: &Index) {
        let place = self.push_address(index.index);
        self.emit([if index.lane == Lane::I64 { I64Load(place) } else { I64Load32S(place) }]);
        let value = self.function.pop(ValType::I64);
        let limit = i64::try_from(index.limit).unwrap_or(i64::MAX);
        self.emit([LocalGet(value), I64Const(limit), I64GeU, If(BlockType::Empty)]);
        self.emit([LocalGet(value), GlobalSet(Global::Index as u32)]);
        self.function.fail(Fault::IndexOutOfRange as i32);
        self.emit([End]);
        self.push_derived(index.pointer, index.start);
        self.emit([LocalGet(value), I32WrapI64, I32Const(index.step as i32), I32Mul, I32Add]);
        self.pointers.insert(index.pointer, self.function.pop(ValType::I32));
    }

    /// Pushes what the local of `pointer` holds when that is at `start`.
    fn push_derived(&mut self, pointer: Pointer, start: Pointer) {
        self.emit([LocalGet(self.pointers[&start])]);
        match self.bias(pointer) - self.bias(start) {
            0 => {}
            distance => self.emit([I32Const(distance as i32), I32Add]),
        }
    }

    /// Pushes a base, and gives what an access has to add to it.
    pub fn push_address(&mut self, address: Address) -> MemArg {
        self.emit([LocalGet(self.pointers[&address.pointer])]);
        at((address.offset - self.bias(address.pointer)) as u64)
    }

    pub fn value(&self, vector: Vector) -> Value {
        self.vectors[&vector]
    }

    pub fn push(&mut self, value: Value) {
        let local = match (value, self.made.get(&value)) {
            (Value::Local(local) | Value::Mask(local, _), _) | (_, Some(&local)) => local,
            (Value::Load(load, address), None) => {
                self.push_load(load, address);
                self.keep(value)
            }
            (Value::Literal(bytes), None) => {
                self.function.emit(self.literals.fetch(bytes));
                self.keep(value)
            }
        };
        self.emit([LocalGet(local)]);
    }

    fn keep(&mut self, value: Value) -> Local {
        let local = self.function.pop(ValType::V128);
        self.made.insert(value, local);
        local
    }

    pub fn emit(&mut self, instructions: impl IntoIterator<Item = Instruction<'static>>) {
        self.function.emit(instructions);
    }

    /// The vector that `instructions` make of `operands`.
    pub fn compute<const N: usize>(
        &mut self,
        operands: [Value; N],
        instructions: impl IntoIterator<Item = Instruction<'static>>,
    ) -> Value {
        operands.into_iter().for_each(|operand| self.push(operand));
        self.emit(instructions);
        Value::Local(self.function.pop(ValType::V128))
    }

    /// For an instruction whose `relaxed` form is faster, and has only one result for the operands at hand.
    pub fn fastest(
        &self,
        plain: Instruction<'static>,
        relaxed: Instruction<'static>,
    ) -> Instruction<'static> {
        if self.is_relaxed { relaxed } else { plain }
    }
}
