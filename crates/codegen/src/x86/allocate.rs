//! Assigns vector registers in one forward pass.
//!
//! A value with a home in memory is loaded only when a register is to spare or an instruction insists.
//! When registers run out, the value whose next use is furthest leaves. An innermost loop starts with
//! its most used invariants in the registers that its own values leave free.

use std::cmp::Reverse;

use fusenest_kernel::{Kernel, Loop};
use iced_x86::{Code, Instruction, MemoryOperand, Register};

use super::encode::{Body, Operand};
use super::inst::{Form, Function, Home, Inst, Place, Value};
use super::liveness::Liveness;
use super::pointers::Pointers;

const REGISTERS: usize = 16;

/// Which value each register holds.
type Registers = [Option<Value>; REGISTERS];

fn ymm(register: usize) -> Operand {
    Operand::Register(Register::YMM0 + register as u32)
}

fn xmm(register: usize) -> Operand {
    Operand::Register(Register::XMM0 + register as u32)
}

pub(super) fn allocate(function: &Function, kernel: &Kernel) -> Option<Body> {
    let liveness = Liveness::of(function, kernel);
    let mut allocator = Allocator {
        function,
        liveness: &liveness,
        pointers: Pointers::new(kernel, &liveness.pointers),
        homes: function.homes.clone(),
        registers: [None; REGISTERS],
        locked: 0,
        loops: Vec::new(),
        slots: Vec::new(),
        at: 0,
        body: Body::default(),
    };
    for (at, inst) in function.insts.iter().enumerate() {
        allocator.at = at;
        allocator.inst(inst)?;
    }
    Some(allocator.body)
}

struct OpenLoop {
    /// The registers at the top of each iteration.
    entry: Registers,
    counter: Operand,
    head: usize,
}

struct Allocator<'a> {
    function: &'a Function<'a>,
    liveness: &'a Liveness,
    pointers: Pointers<'a>,
    homes: Vec<Option<Home>>,
    registers: Registers,
    /// A bit for each register that the current instruction uses.
    locked: u32,
    loops: Vec<OpenLoop>,
    /// For each stack slot, the position after which it is free.
    slots: Vec<usize>,
    at: usize,
    body: Body,
}

impl Allocator<'_> {
    fn inst(&mut self, inst: &Inst) -> Option<()> {
        match *inst {
            Inst::Declare(_) => return Some(()),
            Inst::Compute { code, result, form, immediate } => self.compute(code, result, form, immediate)?,
            Inst::Store { code, to, value, whole, immediate } => {
                let register = self.in_register(value)?;
                let to = self.memory(Place::Data(to))?;
                self.body.emit(code, &[to, if whole { ymm(register) } else { xmm(register) }], immediate)?;
            }
            Inst::Index(index) => self.pointers.index(index, &mut self.body)?,
            Inst::Check(mask, fault) => {
                let mask = ymm(self.in_register(mask)?);
                self.body.emit(Code::VEX_Vptest_ymm_ymmm256, &[mask, mask], None)?;
                self.body.leave_if(Code::Jne_rel32_64, fault, None);
            }
            Inst::Open(inner) => self.open(inner)?,
            Inst::Close(inner) => self.close(inner)?,
        }
        // Only a register that the instruction used can have come to its end.
        while self.locked != 0 {
            let register = self.locked.trailing_zeros() as usize;
            self.registers[register] = self.registers[register].filter(|&value| !self.dies(value));
            self.locked &= self.locked - 1;
        }
        self.pointers.release(self.at);
        Some(())
    }

    fn compute(&mut self, code: Code, result: Value, form: Form, immediate: Option<u8>) -> Option<()> {
        let (first, rest) = match form {
            Form::Accumulate(sum, a, b) => return self.accumulate(code, result, sum, a, b),
            Form::Gather(table, index, scale) => {
                return self.gather(code, result, Place::Data(table), index, scale);
            }
            Form::Register(a) | Form::ToHalf(a) => (ymm(self.in_register(a)?), [None, None]),
            Form::FromHalf(a) => (xmm(self.in_register(a)?), [None, None]),
            Form::Unary(a) => (self.anywhere(a)?, [None, None]),
            Form::Binary(a, b) => (ymm(self.in_register(a)?), [Some(self.anywhere(b)?), None]),
            Form::Commutative(a, b) => self.either_way(a, b).map(|[a, b]| (a, [Some(b), None]))?,
            Form::Insert(a, from) => {
                (ymm(self.in_register(a)?), [Some(self.memory(Place::Data(from))?), None])
            }
            Form::Blend(a, b, mask) => {
                let (a, mask) = (ymm(self.in_register(a)?), ymm(self.in_register(mask)?));
                (a, [Some(self.anywhere(b)?), Some(mask)])
            }
        };
        // Overwriting the first operand keeps an accumulator in one register all around its loop.
        let operands = Inst::Compute { code, result, form, immediate }.operands();
        let dying =
            operands.into_iter().filter(|&value| self.dies(value)).find_map(|value| self.register_of(value));
        let register = dying.or_else(|| self.vacate())?;
        self.registers[register] = Some(result);
        let destination = if matches!(form, Form::ToHalf(_)) { xmm(register) } else { ymm(register) };
        let all = [destination, first, rest[0].unwrap_or(first), rest[1].unwrap_or(first)];
        self.body.emit(code, &all[..2 + rest.iter().flatten().count()], immediate)
    }

    fn accumulate(&mut self, code: Code, result: Value, sum: Value, a: Value, b: Value) -> Option<()> {
        let reusable = self.register_of(sum).filter(|_| self.dies(sum));
        self.locked |= reusable.map_or(0, |register| 1 << register);
        let [a, b] = self.either_way(a, b)?;
        let register = reusable.or_else(|| self.copy_of(sum))?;
        self.registers[register] = Some(result);
        self.body.emit(code, &[ymm(register), a, b], None)
    }

    fn gather(&mut self, code: Code, result: Value, table: Place, index: Value, scale: u8) -> Option<()> {
        let (index, mask, register) = (self.in_register(index)?, ymm(self.vacate()?), self.vacate()?);
        let Operand::Memory(table) = self.memory(table)? else { return None };
        let entries = MemoryOperand { index: Register::YMM0 + index as u32, scale: scale.into(), ..table };
        self.registers[register] = Some(result);
        self.body.emit(Code::VEX_Vpcmpeqd_ymm_ymm_ymmm256, &[mask; 3], None)?;
        // A gather merges into its destination, so it would wait for the old contents.
        self.body.emit(Code::VEX_Vpxor_ymm_ymm_ymmm256, &[ymm(register); 3], None)?;
        self.body.emit(code, &[ymm(register), Operand::Memory(entries), mask], None)
    }

    fn open(&mut self, inner: &Loop) -> Option<()> {
        let (open, close) = (self.at, self.liveness.closes[self.at]);
        let insts = &self.function.insts[open + 1..close];
        let is_innermost = !insts.iter().any(|inst| matches!(inst, Inst::Open(_)));
        for carry in &inner.carried {
            let register = self.copy_of(carry.initial.0 as Value)?;
            self.registers[register] = Some(carry.current.0 as Value);
        }
        self.release_dead();

        let lives = &self.liveness.values;
        let mut invariants: Vec<Value> = Vec::new();
        if is_innermost {
            invariants.extend(
                insts.iter().flat_map(Inst::operands).filter(|&value| lives[value].start < Some(open)),
            );
            let benefit = |value: Value| {
                let must_be_loaded = self.homes[value].is_some_and(|home| !home.is_foldable());
                lives[value].uses_within(open, close) + usize::from(must_be_loaded)
            };
            invariants.sort_by_cached_key(|&value| (Reverse(benefit(value)), value));
            invariants.dedup();
            invariants.truncate((REGISTERS - 1).saturating_sub(self.liveness.pressure(self.function, open)));
        }
        for register in 0..REGISTERS {
            if self.registers[register]
                .is_some_and(|v| lives[v].start != Some(open) && !invariants.contains(&v))
            {
                self.evict(register)?;
            }
        }
        self.locked = (0..REGISTERS).filter(|&r| self.registers[r].is_some()).map(|r| 1 << r).sum();
        invariants.into_iter().try_for_each(|value| self.in_register(value).map(drop))?;

        self.pointers.open(inner, open, close, &mut self.body)?;
        let counter = if is_innermost { Operand::Register(Register::EAX) } else { self.stack_slot(close).1 };
        let count = i32::try_from(inner.count).ok()?;
        self.body.push(match counter {
            Operand::Register(register) => Instruction::with2(Code::Mov_r32_imm32, register, count),
            Operand::Memory(slot) => Instruction::with2(Code::Mov_rm32_imm32, slot, count),
        })?;
        self.loops.push(OpenLoop { entry: self.registers, counter, head: self.body.label(is_innermost) });
        Some(())
    }

    fn close(&mut self, inner: &Loop) -> Option<()> {
        let OpenLoop { entry, counter, head } = self.loops.pop()?;
        let carry_of = |value: Value| inner.carried.iter().find(|carry| carry.current.0 as Value == value);
        let wanted = entry
            .map(|value| value.map(|value| carry_of(value).map_or(value, |carry| carry.next.0 as Value)));
        // Whatever is out of place goes through memory. That is rare, and needs no ordering of moves.
        let misplaced = |registers: &Registers| {
            let registers = *registers;
            (0..REGISTERS)
                .filter_map(move |r| Some((r, wanted[r].filter(|&value| registers[r] != Some(value))?)))
        };
        misplaced(&self.registers).try_for_each(|(_, value)| self.give_home(value))?;
        misplaced(&self.registers).try_for_each(|(register, value)| self.reload(register, value))?;
        self.registers = entry
            .map(|value| value.map(|value| carry_of(value).map_or(value, |carry| carry.result.0 as Value)));
        self.release_dead();
        self.pointers.advance(inner, &mut self.body)?;
        self.body.emit(Code::Dec_rm32, &[counter], None)?;
        self.body.repeat_unless_zero(head);
        self.pointers.rewind(inner, &mut self.body)
    }

    fn dies(&self, value: Value) -> bool {
        self.liveness.values[value].end <= self.at
    }

    fn release_dead(&mut self) {
        self.registers = self.registers.map(|value| value.filter(|&value| !self.dies(value)));
    }

    fn register_of(&self, value: Value) -> Option<usize> {
        self.registers.iter().position(|&held| held == Some(value))
    }

    fn memory(&mut self, place: Place) -> Option<Operand> {
        Some(Operand::Memory(match place {
            Place::Data(address) => self.pointers.operand(address, &mut self.body)?,
            Place::Literal(index) => Body::literal(index),
            Place::Stack(slot) => self.body.stack_slot(slot),
        }))
    }

    fn stack_slot(&mut self, until: usize) -> (usize, Operand) {
        let slot = self.slots.iter().position(|&busy_until| busy_until < self.at).unwrap_or(self.slots.len());
        self.slots.resize(self.slots.len().max(slot + 1), 0);
        self.slots[slot] = until;
        (slot, Operand::Memory(self.body.stack_slot(slot)))
    }

    fn give_home(&mut self, value: Value) -> Option<()> {
        if self.homes[value].is_none() {
            let (slot, operand) = self.stack_slot(self.liveness.values[value].end);
            self.body.emit(Code::VEX_Vmovups_ymmm256_ymm, &[operand, ymm(self.register_of(value)?)], None)?;
            self.homes[value] = Some(Home::plain(Place::Stack(slot)));
        }
        Some(())
    }

    fn evict(&mut self, register: usize) -> Option<()> {
        self.give_home(self.registers[register]?)?;
        self.registers[register] = None;
        Some(())
    }

    fn reload(&mut self, register: usize, value: Value) -> Option<()> {
        let home = self.homes[value]?;
        let from = self.memory(home.place)?;
        self.body.emit(home.load, &[ymm(register), from], None)
    }

    fn unlocked(&self) -> impl Iterator<Item = usize> + use<> {
        let locked = self.locked;
        (0..REGISTERS).filter(move |register| locked >> register & 1 == 0)
    }

    /// An empty register, locked for the current instruction.
    fn vacate(&mut self) -> Option<usize> {
        if let Some(register) = self.unlocked().find(|&register| self.registers[register].is_none()) {
            self.locked |= 1 << register;
            return Some(register);
        }
        let entry = self.loops.last().map_or(&[None; REGISTERS], |open| &open.entry);
        let expendability = |&register: &usize| {
            let value = self.registers[register]?;
            let next_use = self.liveness.values[value].uses_from(self.at).first().map_or(u32::MAX, |&at| at);
            Some((entry[register].is_none(), self.homes[value].is_some(), next_use))
        };
        let register = self.unlocked().max_by_key(expendability)?;
        self.evict(register)?;
        self.locked |= 1 << register;
        Some(register)
    }

    /// A locked register that holds the contents of `value` and is no value's own.
    fn copy_of(&mut self, value: Value) -> Option<usize> {
        let register = self.vacate()?;
        match self.register_of(value) {
            Some(source) => self.body.emit(Home::PLAIN_LOAD, &[ymm(register), ymm(source)], None)?,
            None => self.reload(register, value)?,
        }
        Some(register)
    }

    fn in_register(&mut self, value: Value) -> Option<usize> {
        let register = self.register_of(value).or_else(|| self.copy_of(value))?;
        self.registers[register] = Some(value);
        self.locked |= 1 << register;
        Some(register)
    }

    /// Whether `value` is best read from memory: it is not in a register, and would not pay for one.
    fn stays_in_memory(&self, value: Value) -> bool {
        let is_reused = || {
            let next = self.liveness.values[value].uses_from(self.at + 1).first();
            next.is_some_and(|&next| (next as usize) < self.liveness.boundary_after(self.at))
        };
        let has_spare =
            || self.unlocked().filter(|&register| self.registers[register].is_none()).count() >= 2;
        self.homes[value].is_some_and(Home::is_foldable) && !(is_reused() && has_spare())
    }

    fn anywhere(&mut self, value: Value) -> Option<Operand> {
        if self.register_of(value).is_none() && self.stays_in_memory(value) {
            return self.memory(self.homes[value]?.place);
        }
        self.in_register(value).map(ymm)
    }

    /// Two operands of which only the second may be in memory, in whichever order allows that.
    fn either_way(&mut self, a: Value, b: Value) -> Option<[Operand; 2]> {
        let could_stay =
            |value| self.register_of(value).is_none() && self.homes[value].is_some_and(Home::is_foldable);
        let (a, b) = if could_stay(a) && !could_stay(b) { (b, a) } else { (a, b) };
        self.locked |= self.register_of(b).map_or(0, |register| 1 << register);
        Some([ymm(self.in_register(a)?), self.anywhere(b)?])
    }
}
