//! Finds the shuffles that a load or a store can do itself: `ld2` to `ld4`, and `st2` to `st4`.
//!
//! The kernel spells an interleave as shuffles of two vectors each. Following every byte back through those gives its
//! origin, whatever their order was. Three stores in a row of
//!
//! ```text
//! a0 b0 c0 a1      b1 c1 a2 b2      c2 a3 b3 c3
//! ```
//!
//! become one `st3` of `a`, `b` and `c`, and the shuffles die. Likewise `a`, if it is picked out of three such loads.
//!
//! These instructions name consecutive registers, so they go through a fixed *bank* of four. There are two, which take
//! turns, so that the loads for one can start while the other is in use.

use fusenest_kernel::{Address, BLOCK, Load, Op, Vector, pick};
use smallvec::SmallVec;

use super::opcode::{Opcode, Structure};
use super::selector::{Interleaves, MOST_VECTORS, Selector, Stored};
use crate::native::{Fetch, Instruction, Operand, Position, Register, Use, Value};

/// The first register of each bank.
const BANKS: [Register; 2] = [28, 24];

impl Structure {
    fn all() -> impl Iterator<Item = Self> {
        (2..=MOST_VECTORS as u8).flat_map(|vectors| [1, 2, 4, 8].map(|size| Self { vectors, size }))
    }

    /// Where a byte of one of the vectors lies in memory.
    fn place(self, vector: usize, byte: usize) -> usize {
        let size = usize::from(self.size);
        (byte / size * usize::from(self.vectors) + vector) * size + byte % size
    }
}

/// Where a byte comes from, before any shuffle.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// From the load of a whole vector at this address.
    Loaded(Address, usize),
    Computed(Vector, usize),
}

impl Origin {
    fn address(self) -> Option<Address> {
        match self {
            Self::Loaded(start, byte) => Some(start.plus(byte as i64)),
            Self::Computed(..) => None,
        }
    }
}

/// The contents of a whole register, with no shuffle.
#[derive(Clone, Copy)]
enum Source {
    Memory(Address),
    Vector(Vector),
}

impl Selector<'_> {
    /// `None` in a kernel that cannot spare the banks.
    fn interleaves(&mut self) -> Option<&mut Interleaves> {
        let (stretch, seen) = (self.builder.stretch(), self.interleaves.as_mut()?);
        if seen.stretch != stretch {
            *seen = Interleaves { stretch, ..Interleaves::default() };
        }
        Some(seen)
    }

    /// An instruction on the next bank, and that bank's first register.
    fn on_bank(&mut self, opcode: Opcode, at: Address) -> Option<(Instruction<Opcode>, Register)> {
        let seen = self.interleaves()?;
        let bank = BANKS[seen.turn % BANKS.len()];
        seen.turn += 1;
        let clobbers = ((1 << MOST_VECTORS) - 1) << bank;
        self.clobbered |= clobbers;
        Some((Instruction { clobbers, ..Instruction::new(opcode, &[]).at(at) }, bank))
    }

    /// `None` for a byte that is zero or does not matter.
    fn origin(&self, vector: Vector, byte: usize) -> Option<Origin> {
        match self.builder.definition(vector) {
            _ if byte >= BLOCK => None,
            Some(Op::Shuffle(a, b, mask)) => match self.builder.kernel()[*mask][byte] {
                pick::ZERO.. => None,
                entry @ pick::SECOND.. => self.origin(*b, usize::from(entry - pick::SECOND)),
                entry => self.origin(*a, entry.into()),
            },
            Some(&Op::Load(Load::Whole | Load::Splat(16), at)) => Some(Origin::Loaded(at, byte)),
            _ => Some(Origin::Computed(vector, byte)),
        }
    }

    /// What has the bytes with these origins, in order.
    fn source(origin: impl Fn(usize) -> Option<Origin>) -> Option<Source> {
        match origin(0)? {
            Origin::Computed(vector, _) => (0..BLOCK)
                .all(|byte| origin(byte) == Some(Origin::Computed(vector, byte)))
                .then_some(Source::Vector(vector)),
            first => {
                let start = first.address()?;
                let follows = |byte| origin(byte).and_then(Origin::address) == Some(start.plus(byte as i64));
                (0..BLOCK).all(follows).then_some(Source::Memory(start))
            }
        }
    }

    /// Learns of a store that has just been selected at `position`. If it completes an interleave, one instruction
    /// replaces it and those before it.
    pub fn merge_stores(
        &mut self,
        to: Address,
        vector: Vector,
        bytes: usize,
        position: Position,
    ) -> Option<()> {
        let stores = &mut self.interleaves()?.stores;
        if bytes < BLOCK || stores.last().is_some_and(|last| last.to.plus(BLOCK as i64) != to) {
            stores.clear();
        }
        stores.extend((bytes == BLOCK).then_some(Stored { to, vector, position }));

        let (structure, sources) =
            Structure::all().find_map(|each| Some((each, self.stored_sources(each)?)))?;
        let stores = std::mem::take(&mut self.interleaves()?.stores);
        let merged = &stores[stores.len() - sources.len()..];
        merged.iter().rev().for_each(|store| self.builder.remove(store.position));
        let (mut instruction, bank) = self.on_bank(Opcode::StoreStructure(structure), merged[0].to)?;
        for (register, source) in (bank..).zip(sources) {
            let value = match source {
                Source::Memory(address) => self.builder.load(Fetch::Whole, address),
                Source::Vector(vector) => self.builder.value(vector),
            };
            instruction.operands.push(Operand { value, usage: Use::Fixed(register) });
        }
        self.builder.effect(instruction);
        Some(())
    }

    /// The vectors that the last stores interleave as `structure`, if they do and one instruction is faster.
    fn stored_sources(&self, structure: Structure) -> Option<SmallVec<[Source; MOST_VECTORS]>> {
        let (stores, count) = (&self.interleaves.as_ref()?.stores, usize::from(structure.vectors));
        let stores = &stores[stores.len().checked_sub(count)?..];
        let origin = |place: usize| self.origin(stores[place / BLOCK].vector, place % BLOCK);
        let source = |vector| Self::source(|byte| origin(structure.place(vector, byte)));
        let sources: SmallVec<_> = (0..count).map(source).collect::<Option<_>>()?;
        // Moving computed vectors into a bank costs what zipping them would. Only threes cannot be zipped.
        let pays = count == 3 || sources.iter().all(|source| matches!(source, Source::Memory(_)));
        pays.then_some(sources)
    }

    /// The value of a shuffle as part of an interleaving load, if it is one.
    pub fn deinterleaved(&mut self, vector: Vector) -> Option<Value> {
        self.interleaves.as_ref()?;
        let Origin::Loaded(start, skip) = self.origin(vector, 0)? else { return None };
        // Each byte must come from the very load that the instruction replaces, so that it reads no other memory.
        let structure = Structure::all().find(|&structure| {
            let index = skip / usize::from(structure.size);
            let origin =
                |place: usize| Origin::Loaded(start.plus((place - place % BLOCK) as i64), place % BLOCK);
            let fits = |byte| self.origin(vector, byte) == Some(origin(structure.place(index, byte)));
            let skips_no_load = usize::from(structure.vectors * structure.size) <= BLOCK;
            index < structure.vectors.into() && skips_no_load && (0..BLOCK).all(fits)
        })?;
        if !self.interleaves()?.loads.contains_key(&(start, structure)) {
            let values = self.load_structure(start, structure)?;
            self.interleaves()?.loads.insert((start, structure), values);
        }
        Some(self.interleaves()?.loads[&(start, structure)][skip / usize::from(structure.size)])
    }

    fn load_structure(
        &mut self,
        start: Address,
        structure: Structure,
    ) -> Option<SmallVec<[Value; MOST_VECTORS]>> {
        let (load, bank) = self.on_bank(Opcode::LoadStructure(structure), start)?;
        let first = self.builder.compute(Instruction { destination: Some(bank), ..load });
        // Naming the first keeps the load alive for the others.
        let other = Instruction::new(Opcode::Loaded, &[Operand::register(first)]);
        let others = (1..structure.vectors).map(|index| {
            self.builder.compute(Instruction { destination: Some(bank + index), ..other.clone() })
        });
        Some([first].into_iter().chain(others).collect())
    }
}
