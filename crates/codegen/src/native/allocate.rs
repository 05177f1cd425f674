//! Assigns vector registers in one forward pass.
//!
//! A value with a home is fetched only when an instruction insists, or when it is used again and a
//! register is to spare. When registers run out, the value whose next use is furthest leaves, and a
//! slot of the frame becomes its home if it had none. [`loops`](super::loops) handles the brackets.
//!
//! For example, `s = a·w + s; t = b·w + t`, with `a`, `b` and `w` at home, loads `w` once and
//! reads `a` and `b` in place, if the instruction can.

use smallvec::SmallVec;

use super::allocation::{Action, Allocation, Compute, Counter, Location, Memory, Output};
use super::framed::Framed;
use super::function::{Fetch, Function, Home, Instruction, Item, Operand, Place, Use, Value};
use super::liveness::Liveness;
use super::pointers::{Pointers, Resident};
use super::registers::{Register, RegisterFile, RegisterSet, members};
use crate::Declined;

/// Which value each register holds.
pub(super) type Contents = [Option<Value>; RegisterSet::BITS as usize];

pub(super) struct OpenLoop {
    /// The registers at the top of each iteration.
    pub entry: Contents,
    /// Those that hold the carried values.
    pub carried: RegisterSet,
    pub counter: Counter,
}

impl OpenLoop {
    /// Whether the next iteration expects something in `register`.
    pub fn holds(&self, register: Register) -> bool {
        self.entry[usize::from(register)].is_some()
    }
}

pub(super) fn allocate<Opcode: Copy>(
    function: &Function<Opcode>,
    file: RegisterFile,
) -> Result<Allocation<Opcode>, Declined> {
    let (liveness, parameters) = (Liveness::of(function), &function.kernel.parameters);
    match allocate_with(function, file, &liveness, &mut Resident::new(parameters, &liveness, file.pointers)) {
        Err(Declined::TooManyPointers) => {
            allocate_with(function, file, &liveness, &mut Framed::new(parameters, &liveness, file.pointers))
        }
        outcome => outcome,
    }
}

fn allocate_with<'a, Opcode: Copy>(
    function: &'a Function<Opcode>,
    file: RegisterFile,
    liveness: &'a Liveness,
    pointers: &'a mut dyn Pointers<Opcode>,
) -> Result<Allocation<Opcode>, Declined> {
    let mut allocator = Allocator {
        function,
        file,
        liveness,
        pointers,
        homes: function.homes.clone(),
        registers: vec![None; function.homes.len()],
        contents: Contents::default(),
        occupied: 0,
        locked: 0,
        written: 0,
        last_used: [0; _],
        loops: Vec::new(),
        at: 0,
        output: Output { actions: Vec::with_capacity(function.items.len() + 16), slots: Vec::new() },
    };
    for (at, item) in function.items.iter().enumerate() {
        allocator.at = at;
        match item {
            Item::Declare(_) => continue,
            Item::Instruction(instruction) => allocator.instruction(instruction)?,
            Item::Index(index) => allocator.pointers.index(index, at, &mut allocator.output)?,
            &Item::Open(id) => allocator.open(id)?,
            &Item::Close(id) => allocator.close(id)?,
        }
        // Only a register that the item used can have come to its end.
        let used = std::mem::take(&mut allocator.locked);
        allocator.release_dead(used);
        allocator.pointers.release(at);
    }
    let Allocator { output, written, pointers, .. } = allocator;
    Ok(Allocation {
        actions: output.actions,
        slots: output.slots.len(),
        vectors: written,
        pointers: pointers.written(),
    })
}

pub(super) struct Allocator<'a, Opcode> {
    pub function: &'a Function<'a, Opcode>,
    pub file: RegisterFile,
    pub liveness: &'a Liveness,
    pub pointers: &'a mut dyn Pointers<Opcode>,
    /// For each value. Spilling adds to the function's own.
    pub homes: Vec<Option<Home>>,
    /// For each value.
    registers: Vec<Option<Register>>,
    pub contents: Contents,
    pub occupied: RegisterSet,
    /// The registers that the current item uses.
    pub locked: RegisterSet,
    written: RegisterSet,
    /// For each register, the position at which it was last emptied.
    last_used: [usize; RegisterSet::BITS as usize],
    pub loops: Vec<OpenLoop>,
    /// The position of the current item.
    pub at: usize,
    pub output: Output<Opcode>,
}

impl<Opcode: Copy> Allocator<'_, Opcode> {
    fn instruction(&mut self, instruction: &Instruction<Opcode>) -> Result<(), Declined> {
        self.make_way(instruction.clobbers)?;
        let (mut swapped, mut operands) = (SmallVec::<[Operand; 3]>::new(), &instruction.operands[..]);
        if let [rest @ .., a, b] = operands
            && instruction.commutes
            && self.is_better_in_memory(a.value, b.value, b.usage)
        {
            swapped.extend_from_slice(rest);
            swapped.extend([Operand { value: b.value, ..*a }, Operand { value: a.value, ..*b }]);
            operands = &swapped;
        }
        for operand in operands {
            self.locked |= self.register_of(operand.value).map_or(0, |register| 1 << register);
        }
        let tied = operands.first().filter(|operand| operand.usage == Use::Tied).map(|operand| operand.value);
        let works_in_place = tied.is_some_and(|value| self.dies(value) && self.register_of(value).is_some());

        let explicit = &operands[usize::from(tied.is_some())..];
        let (mut locations, mut place) = (SmallVec::new(), instruction.address.map(Place::Data));
        for &operand in explicit {
            locations.push(match self.home_to_read(operand, works_in_place) {
                Some(home) => {
                    place = Some(home.place);
                    Location::Memory(home.fetch)
                }
                None => Location::Register(self.register_for(operand)?),
            });
        }
        let address = place.map(|place| self.memory(place)).transpose()?;
        let temporary = instruction.needs_temporary.then(|| self.vacate(RegisterSet::MAX)).transpose()?;
        let mut result = None;
        if let Some(value) = instruction.result {
            let register = match (instruction.destination, tied) {
                (Some(register), _) => register,
                (_, Some(tied)) => self.overwritable(tied)?,
                _ if instruction.needs_temporary => self.vacate(self.suitable(value))?,
                _ => self.destination(value, explicit)?,
            };
            self.assign(register, value);
            result = Some(register);
        }
        let opcode = instruction.opcode;
        self.output.push(Action::Compute(Compute {
            opcode,
            result,
            operands: locations,
            address,
            temporary,
        }));
        Ok(())
    }

    /// Empties and locks `registers`. Their values move to others while those last.
    fn make_way(&mut self, registers: RegisterSet) -> Result<(), Declined> {
        self.locked |= registers;
        self.written |= registers;
        for register in members(registers & self.occupied) {
            match self.contents[usize::from(register)].filter(|_| self.free() != 0) {
                Some(value) => self.in_register(value, !registers).map(drop)?,
                None => self.evict(register),
            }
        }
        Ok(())
    }

    /// Whether `a` rather than `b` should be the operand that may stay in memory.
    fn is_better_in_memory(&self, a: Value, b: Value, usage: Use) -> bool {
        self.can_stay(a, usage) && (!self.can_stay(b, usage) || (self.is_reused(b) && !self.is_reused(a)))
    }

    fn can_stay(&self, value: Value, usage: Use) -> bool {
        self.register_of(value).is_none() && self.homes[value.index()].is_some_and(|home| usage.folds(home))
    }

    /// Whether the straight-line code after the current item reads `value`.
    fn is_reused(&self, value: Value) -> bool {
        let life = self.liveness.value(value);
        life.end > self.at && life.next_use(self.at + 1) < self.liveness.boundary_after(self.at)
    }

    /// The home of an operand that the instruction is to read in place.
    fn home_to_read(&self, Operand { value, usage }: Operand, works_in_place: bool) -> Option<Home> {
        let has_spare = || self.free().count_ones() > u32::from(!works_in_place);
        let stays = self.can_stay(value, usage) && !(self.is_reused(value) && has_spare());
        self.homes[value.index()].filter(|_| stays)
    }

    fn register_for(&mut self, Operand { value, usage }: Operand) -> Result<Register, Declined> {
        match usage {
            Use::Fixed(register) => self.copy(register, value).map(|()| register),
            Use::LowRegister => self.in_register(value, self.file.low),
            _ => self.in_register(value, RegisterSet::MAX),
        }
    }

    /// The register for a result. Overwriting an operand keeps a sum in one register all around its loop.
    fn destination(&mut self, result: Value, operands: &[Operand]) -> Result<Register, Declined> {
        let allowed = self.suitable(result);
        let dying = operands.iter().filter(|operand| self.dies(operand.value));
        let dying = dying.filter_map(|operand| self.register_of(operand.value));
        let dying = dying.fold(0, |set, register| set | 1 << register) & allowed;
        let carried = self.loops.last().map_or(0, |open| open.carried);
        match members(dying & carried).chain(members(dying)).next() {
            Some(register) => Ok(register),
            None => self.vacate(allowed),
        }
    }

    /// A locked register with the contents of `value`, which the current item may overwrite.
    pub fn overwritable(&mut self, value: Value) -> Result<Register, Declined> {
        match self.register_of(value).filter(|_| self.dies(value)) {
            Some(register) => Ok(register),
            None => self.copy_of(value, RegisterSet::MAX),
        }
    }

    /// A locked register with the contents of `value`, which is no value's own.
    pub fn copy_of(&mut self, value: Value, allowed: RegisterSet) -> Result<Register, Declined> {
        let to = self.vacate(allowed)?;
        self.copy(to, value).map(|()| to)
    }

    fn copy(&mut self, to: Register, value: Value) -> Result<(), Declined> {
        match self.register_of(value) {
            Some(from) => self.output.push(Action::Move { to, from }),
            None => self.fetch(to, value)?,
        }
        Ok(())
    }

    /// The register of `value`, locked.
    pub fn in_register(&mut self, value: Value, allowed: RegisterSet) -> Result<Register, Declined> {
        if let Some(register) = self.register_of(value).filter(|register| allowed >> register & 1 == 1) {
            self.locked |= 1 << register;
            return Ok(register);
        }
        let register = self.copy_of(value, allowed & self.suitable(value))?;
        self.assign(register, value);
        Ok(register)
    }

    /// The registers in which every use of `value` can read it.
    fn suitable(&self, value: Value) -> RegisterSet {
        if self.liveness.value(value).needs_low_register { self.file.low } else { RegisterSet::MAX }
    }

    pub fn all(&self) -> RegisterSet {
        self.file.vectors[0] | self.file.vectors[1]
    }

    fn free(&self) -> RegisterSet {
        self.all() & !self.occupied & !self.locked
    }

    /// An empty register among those `allowed`, locked.
    fn vacate(&mut self, allowed: RegisterSet) -> Result<Register, Declined> {
        let free = self.free() & allowed;
        // One that has been written is already paid for. Those with special uses are kept for them.
        let cheap = free & (self.file.vectors[0] | self.written);
        let choices =
            [cheap & !self.file.low & !self.file.clobbered, cheap & !self.file.clobbered, cheap, free];
        let choice = choices.into_iter().find(|&set| set != 0).unwrap_or(0);
        let idleness = |&register: &Register| self.last_used[usize::from(register)];
        let chosen =
            if self.file.rotates { members(choice).min_by_key(idleness) } else { members(choice).next() };
        let register = match chosen {
            Some(register) => register,
            None => {
                let expendability = |&register: &Register| {
                    let value = self.contents[usize::from(register)]?;
                    let must_return = self.loops.last().is_some_and(|open| open.holds(register));
                    let has_home = self.homes[value.index()].is_some();
                    Some((!must_return, has_home, self.liveness.value(value).next_use(self.at)))
                };
                let victim = members(self.all() & allowed & !self.locked).max_by_key(expendability);
                let victim = victim.ok_or(Declined::TooManyCarriedVectors)?;
                self.evict(victim);
                victim
            }
        };
        self.locked |= 1 << register;
        self.written |= 1 << register;
        Ok(register)
    }

    pub fn dies(&self, value: Value) -> bool {
        self.liveness.value(value).end <= self.at
    }

    pub fn register_of(&self, value: Value) -> Option<Register> {
        self.registers[value.index()]
    }

    /// Makes `register` the one place of `value` among the registers.
    pub fn assign(&mut self, register: Register, value: Value) {
        self.clear(register);
        if let Some(old) = self.register_of(value) {
            self.clear(old);
        }
        self.contents[usize::from(register)] = Some(value);
        self.registers[value.index()] = Some(register);
        self.occupied |= 1 << register;
        self.locked |= 1 << register;
    }

    pub fn clear(&mut self, register: Register) {
        if let Some(value) = self.contents[usize::from(register)].take() {
            self.registers[value.index()] = None;
            self.occupied &= !(1 << register);
            self.last_used[usize::from(register)] = self.at;
        }
    }

    pub fn release_dead(&mut self, among: RegisterSet) {
        for register in members(among & self.occupied) {
            if self.contents[usize::from(register)].is_some_and(|value| self.dies(value)) {
                self.clear(register);
            }
        }
    }

    /// Empties a register without losing its value.
    pub fn evict(&mut self, from: Register) {
        if let Some(value) = self.contents[usize::from(from)]
            && self.homes[value.index()].is_none()
        {
            let slot = self.output.slot(self.at, self.liveness.value(value).end);
            self.output.push(Action::Spill { slot, from });
            self.homes[value.index()] = Some(Home { place: Place::Stack(slot), fetch: Fetch::Whole });
        }
        self.clear(from);
    }

    pub fn fetch(&mut self, to: Register, value: Value) -> Result<(), Declined> {
        let Home { place, fetch } =
            self.homes[value.index()].expect("a live value is in a register or at home");
        let from = self.memory(place)?;
        self.output.push(Action::Load { to, from, fetch });
        Ok(())
    }

    fn memory(&mut self, place: Place) -> Result<Memory, Declined> {
        match place {
            Place::Data(address) => self.pointers.memory(address, self.at, &mut self.output),
            Place::Literal(index) => Ok(Memory::Literal(index)),
            Place::Stack(slot) => Ok(Memory::Stack(slot)),
        }
    }
}
