//! A kernel's control flow and pointers in Cranelift's IR.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32X4, I64};
use cranelift_codegen::ir::{
    AbiParam, BlockArg, Endianness, Function, InstBuilder, MemFlagsData, Signature, Type, UserFuncName, Value,
};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use fusenest_kernel::{Address, BLOCK, Fault, Index, Kernel, Lane, Loop, Op, Stmt, Vector};
use smallvec::SmallVec;

use super::lanes::scalar_type;
use crate::pieces::aligned_pieces;
use crate::{CodegenError, Declined};

/// A vector, as one value for each block.
pub(super) type Blocks = SmallVec<[Value; 4]>;

pub(super) struct Translator<'a> {
    pub builder: FunctionBuilder<'a>,
    pub kernel: &'a Kernel,
    pub is_x86: bool,
    pub blocks: usize,
    vectors: Vec<Blocks>,
    /// Loads and literals wait for their first use in each body, which keeps them out of registers
    /// while inner loops run.
    deferred: Vec<Option<Op>>,
    /// The deferred vectors that the open bodies have made.
    made: Vec<Vector>,
    pointers: Vec<Value>,
}

/// The flags of every access: the verifier has shown that none can trap.
pub(super) fn unchecked() -> MemFlagsData {
    MemFlagsData::new().with_notrap()
}

pub(crate) fn translate(isa: &dyn TargetIsa, kernel: &Kernel) -> Result<Function, CodegenError> {
    if !kernel.matrices.is_empty() {
        return Err(CodegenError::NoFallback(Declined::Matrices));
    }
    let is_x86 = isa.name() == "x64";
    // On Arm, all systems agree on how one pointer is passed, and on the registers that a function keeps.
    let mut signature = Signature::new(CallConv::SystemV);
    signature.params.push(AbiParam::new(I64));
    signature.returns.push(AbiParam::new(I64));
    let mut function = Function::with_name_signature(UserFuncName::default(), signature);
    let mut context = FunctionBuilderContext::new();
    let mut builder = FunctionBuilder::new(&mut function, &mut context);
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let arguments = builder.block_params(entry)[0];
    let mut pointers = vec![arguments; kernel.pointers as usize];
    for (offset, parameter) in (0..).step_by(8).zip(&kernel.parameters) {
        pointers[parameter.0 as usize] = builder.ins().load(I64, unchecked(), arguments, offset);
    }
    let mut translator = Translator {
        kernel,
        builder,
        is_x86,
        blocks: kernel.width / BLOCK,
        vectors: vec![Blocks::new(); kernel.vectors as usize],
        deferred: vec![None; kernel.vectors as usize],
        made: Vec::new(),
        pointers,
    };
    kernel.body.iter().for_each(|stmt| translator.stmt(stmt));
    let mut builder = translator.builder;
    let success = builder.ins().iconst(I64, 0);
    builder.ins().return_(&[success]);
    builder.seal_all_blocks();
    builder.finalize(isa.frontend_config());
    Ok(function)
}

impl Translator<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        match stmt {
            Stmt::Let(vector, op @ (Op::Literal(_) | Op::Load(..))) => {
                self.deferred[vector.0 as usize] = Some(*op)
            }
            Stmt::Let(vector, op) => self.vectors[vector.0 as usize] = self.op(op),
            &Stmt::Store { to, value, from, bytes } => {
                for piece in aligned_pieces(from.into(), bytes.into()) {
                    self.store(
                        to.plus(piece.start as i64 - i64::from(from)),
                        value,
                        piece.start,
                        piece.len(),
                    );
                }
            }
            Stmt::Matrix(_) => unreachable!("a verified kernel without matrices has no operation on them"),
            // Cranelift has no such instruction.
            Stmt::Prefetch(_) => {}
            Stmt::Loop(inner) => self.repeat(inner),
            Stmt::Index(index) => self.index(index),
            Stmt::Check(mask, fault) => {
                let any = self.any_bit(*mask);
                self.leave_if(any, *fault, None);
            }
        }
    }

    fn repeat(&mut self, inner: &Loop) {
        let (head, exit) = (self.builder.create_block(), self.builder.create_block());
        let mut initial = vec![self.builder.ins().iconst(I64, inner.count as i64)];
        let remaining = self.builder.append_block_param(head, I64);
        for cursor in &inner.cursors {
            initial.push(self.pointers[cursor.start.0 as usize]);
            self.pointers[cursor.pointer.0 as usize] = self.builder.append_block_param(head, I64);
        }
        for carry in &inner.carried {
            initial.extend(self.vector(carry.initial, I32X4));
            let current = (0..self.blocks).map(|_| self.builder.append_block_param(head, I32X4)).collect();
            self.vectors[carry.current.0 as usize] = current;
        }
        self.builder.ins().jump(head, &arguments(initial));
        self.builder.switch_to_block(head);

        self.forget_deferred();
        inner.body.iter().for_each(|stmt| self.stmt(stmt));
        let results: Vec<_> = inner.carried.iter().map(|carry| self.vector(carry.next, I32X4)).collect();
        self.forget_deferred();

        let remaining = self.builder.ins().iadd_imm_s(remaining, -1);
        let mut next = vec![remaining];
        for cursor in &inner.cursors {
            next.push(self.builder.ins().iadd_imm_s(self.pointers[cursor.pointer.0 as usize], cursor.step));
        }
        for (carry, result) in inner.carried.iter().zip(results) {
            next.extend(&result);
            self.vectors[carry.result.0 as usize] = result;
        }
        self.builder.ins().brif(remaining, head, &arguments(next), exit, &[]);
        self.builder.switch_to_block(exit);
    }

    /// Whether any bit of `mask` is set.
    fn any_bit(&mut self, mask: Vector) -> Value {
        let blocks = self.vector(mask, I32X4);
        let all = blocks[1..].iter().fold(blocks[0], |all, &block| self.builder.ins().bor(all, block));
        self.builder.ins().vany_true(all)
    }

    fn forget_deferred(&mut self) {
        self.made.drain(..).for_each(|vector| self.vectors[vector.0 as usize].clear());
    }

    fn index(&mut self, index: &Index) {
        let (base, offset) = self.address(index.index);
        let mut value = self.builder.ins().load(scalar_type(index.lane), unchecked(), base, offset);
        if index.lane != Lane::I64 {
            value = self.builder.ins().sextend(I64, value);
        }
        let limit = i64::try_from(index.limit).unwrap_or(i64::MAX);
        let outside = self.builder.ins().icmp_imm_s(IntCC::UnsignedGreaterThanOrEqual, value, limit);
        self.leave_if(outside, Fault::IndexOutOfRange, Some(value));
        let distance = self.builder.ins().imul_imm_s(value, index.step);
        let start = self.pointers[index.start.0 as usize];
        self.pointers[index.pointer.0 as usize] = self.builder.ins().iadd(start, distance);
    }

    fn leave_if(&mut self, condition: Value, fault: Fault, index: Option<Value>) {
        let (leave, stay) = (self.builder.create_block(), self.builder.create_block());
        self.builder.set_cold_block(leave);
        self.builder.ins().brif(condition, leave, &[], stay, &[]);
        self.builder.switch_to_block(leave);
        let mut status = self.builder.ins().iconst(I64, fault as i64);
        if let Some(index) = index {
            let above = self.builder.ins().ishl_imm_u(index, 8);
            status = self.builder.ins().bor(status, above);
        }
        self.builder.ins().return_(&[status]);
        self.builder.switch_to_block(stay);
    }

    /// A base and an offset that fits an instruction.
    pub fn address(&mut self, address: Address) -> (Value, i32) {
        let base = self.pointers[address.pointer.0 as usize];
        match i32::try_from(address.offset) {
            Ok(offset) => (base, offset),
            Err(_) => (self.builder.ins().iadd_imm_s(base, address.offset), 0),
        }
    }

    /// The blocks of `vector`, as `ty`.
    pub fn vector(&mut self, vector: Vector, ty: Type) -> Blocks {
        let index = vector.0 as usize;
        if let Some(op) = self.deferred[index].filter(|_| self.vectors[index].is_empty()) {
            self.vectors[index] = self.op(&op);
            self.made.push(vector);
        }
        self.vectors[index].clone().into_iter().map(|block| self.cast(block, ty)).collect()
    }

    /// The bits of `value` as `ty`.
    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        if self.builder.func.dfg.value_type(value) == ty {
            return value;
        }
        self.builder.ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }
}

fn arguments(values: Vec<Value>) -> Vec<BlockArg> {
    values.into_iter().map(BlockArg::from).collect()
}
