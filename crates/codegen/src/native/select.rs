//! The part of instruction selection that every instruction set shares: loops, loads and constants.

use fusenest_kernel::{Address, Bytes, Fault, Kernel, Lane, MatrixOp, Op, Pattern, Stmt, Vector};
use rustc_hash::FxHashMap;

use super::function::{Carry, Fetch, Function, Home, Instruction, Item, Loop, Place, Value};
use super::picks::Picks;
use crate::Declined;

/// A function under construction.
pub(crate) struct Builder<'k, Opcode> {
    function: Function<'k, Opcode>,
    /// For each of the kernel's vectors. Several may be one value.
    values: Vec<Value>,
    definitions: Vec<Option<&'k Op>>,
    literals: FxHashMap<Bytes, Value>,
    /// The loads through parameters that selection has added, which are in scope everywhere.
    tables: FxHashMap<Home, Value>,
    /// For each mask of the kernel: the shuffle of two values, and of one.
    shuffles: Vec<[Option<Recipe<Opcode>>; 2]>,
    /// How many loops have opened or closed.
    brackets: usize,
}

/// A place among a function's instructions.
#[derive(Clone, Copy)]
pub(crate) struct Position(usize);

/// Instructions on stand-ins for their inputs.
struct Recipe<Opcode> {
    inputs: [Value; 2],
    steps: Vec<Instruction<Opcode>>,
    result: Value,
}

impl<'k, Opcode: Copy> Builder<'k, Opcode> {
    pub fn new(kernel: &'k Kernel) -> Self {
        let vectors = kernel.vectors as usize;
        let function = Function {
            kernel,
            items: Vec::with_capacity(2 * vectors),
            loops: Vec::new(),
            homes: Vec::with_capacity(2 * vectors),
            literals: Vec::new(),
        };
        Self {
            function,
            values: vec![Value(0); vectors],
            definitions: vec![None; vectors],
            literals: FxHashMap::default(),
            tables: FxHashMap::default(),
            shuffles: kernel.patterns.iter().map(|_| [None, None]).collect(),
            brackets: 0,
        }
    }

    pub(super) fn finish(mut self) -> Function<'k, Opcode> {
        self.function.remove_dead_code();
        self.function
    }

    /// The bytes in a vector.
    pub fn width(&self) -> usize {
        self.function.kernel.width
    }

    pub fn kernel(&self) -> &'k Kernel {
        self.function.kernel
    }

    pub fn picks(&self, mask: Pattern) -> Picks {
        Picks::new(&self.kernel()[mask], self.width())
    }

    pub fn value(&self, vector: Vector) -> Value {
        self.values[vector.0 as usize]
    }

    /// Has later readers of `vector` take another value, which is equal.
    pub fn redefine(&mut self, vector: Vector, value: Value) {
        self.values[vector.0 as usize] = value;
    }

    /// How the kernel computes `vector`, unless a loop carries it.
    pub fn definition(&self, vector: Vector) -> Option<&'k Op> {
        self.definitions[vector.0 as usize]
    }

    /// A number that stays the same for as long as the code is straight.
    pub fn stretch(&self) -> usize {
        self.brackets
    }

    fn new_value(&mut self, home: Option<Home>) -> Value {
        self.function.homes.push(home);
        Value(self.function.homes.len() as u32 - 1)
    }

    /// A value that can be fetched from here on.
    fn declare(&mut self, home: Home) -> Value {
        let value = self.new_value(Some(home));
        self.function.items.push(Item::Declare(value));
        value
    }

    /// A load that the kernel does not spell out. It costs nothing unless it is used.
    pub fn load(&mut self, fetch: Fetch, address: Address) -> Value {
        let home = Home { place: Place::Data(address), fetch };
        if !self.function.kernel.parameters.contains(&address.pointer) {
            return self.declare(home);
        }
        let known = self.tables.get(&home).copied();
        known.unwrap_or_else(|| {
            let value = self.new_value(Some(home));
            self.tables.insert(home, value);
            value
        })
    }

    pub fn literal(&mut self, mut bytes: Bytes) -> Value {
        bytes[self.width()..].fill(0);
        if let Some(&known) = self.literals.get(&bytes) {
            return known;
        }
        let place = Place::Literal(self.function.literals.len() as u32);
        let value = self.new_value(Some(Home { place, fetch: Fetch::Whole }));
        self.function.literals.push(bytes);
        self.literals.insert(bytes, value);
        value
    }

    /// A constant with the low bits of `bits` in each lane.
    pub fn splat(&mut self, lane: Lane, bits: u64) -> Value {
        self.literal(lane.repeated(bits))
    }

    /// Adds an instruction, and gives its result.
    pub fn compute(&mut self, instruction: Instruction<Opcode>) -> Value {
        let result = self.new_value(None);
        self.function.items.push(Item::Instruction(Instruction { result: Some(result), ..instruction }));
        result
    }

    /// Adds an instruction that has no result.
    pub fn effect(&mut self, instruction: Instruction<Opcode>) {
        self.function.items.push(Item::Instruction(instruction));
    }

    /// Where the next instruction goes.
    pub fn position(&self) -> Position {
        Position(self.function.items.len())
    }

    /// Takes back an instruction that has no result. The positions after it become void.
    pub fn remove(&mut self, position: Position) {
        self.function.items.remove(position.0);
    }

    fn bracket(&mut self, item: Item<'k, Opcode>) {
        self.function.items.push(item);
        self.brackets += 1;
    }

    fn define(&mut self, vector: Vector) -> Value {
        self.values[vector.0 as usize] = self.new_value(None);
        self.value(vector)
    }

    fn follow(&mut self, recipe: &Recipe<Opcode>, inputs: [Value; 2]) -> Value {
        let mut names =
            smallvec::SmallVec::<[(Value, Value); 8]>::from_iter(recipe.inputs.into_iter().zip(inputs));
        let renamed = |names: &[(Value, Value)], value| {
            names.iter().find(|name| name.0 == value).map_or(value, |name| name.1)
        };
        for step in &recipe.steps {
            let mut instruction = step.clone();
            instruction
                .operands
                .iter_mut()
                .for_each(|operand| operand.value = renamed(&names, operand.value));
            let result = self.compute(instruction);
            names.extend(step.result.map(|stand_in| (stand_in, result)));
        }
        renamed(&names, recipe.result)
    }
}

/// The choices that an instruction set makes.
pub(crate) trait Select<'k> {
    type Opcode: Copy + 'static;

    fn builder(&mut self) -> &mut Builder<'k, Self::Opcode>;

    /// Computes what is no literal, load or shuffle.
    fn op(&mut self, op: &Op) -> Result<Value, Declined>;

    /// Learns of each definition, once its value is known.
    fn note(&mut self, _: Vector, _: &Op) {}

    /// Finds instructions for picks that do move bytes, and that read `b` only if they read `a`. Each
    /// must have a result, and only depend on `picks`.
    fn choose_shuffle(&mut self, a: Value, b: Value, picks: &Picks) -> Value;

    fn store(&mut self, to: Address, vector: Vector, from: usize, bytes: usize);

    /// Leaves the kernel with the `fault` if any bit of `mask` is set.
    fn check(&mut self, mask: Value, fault: Fault);

    /// It is only a hint, which may be left out.
    fn prefetch(&mut self, _: Address) {}

    fn matrix(&mut self, op: MatrixOp) -> Result<(), Declined>;

    fn shuffle(&mut self, a: Value, b: Value, picks: &Picks) -> Value {
        let (a, picks) = match picks.reads() {
            [false, false] if picks.has_zeros() => return self.builder().literal([0; _]),
            [false, _] => (b, picks.of_one_vector()),
            [true, true] if a == b => (a, picks.of_one_vector()),
            [true, _] => (a, *picks),
        };
        if picks.fits(|i| i) { a } else { self.choose_shuffle(a, b, &picks) }
    }

    /// A shuffle of the kernel's own. The search is done once for each mask, since a kernel repeats a few.
    fn shuffle_by(&mut self, a: Value, b: Value, mask: Pattern) -> Value {
        let (index, is_of_one) = (mask.0 as usize, usize::from(a == b));
        let known = self.builder().shuffles[index][is_of_one].take();
        let recipe = known.unwrap_or_else(|| {
            let builder = self.builder();
            let first = builder.new_value(None);
            let inputs = [first, if a == b { first } else { builder.new_value(None) }];
            let (start, picks) = (builder.function.items.len(), builder.picks(mask));
            let result = self.shuffle(inputs[0], inputs[1], &picks);
            let steps = self.builder().function.items.drain(start..).filter_map(|item| match item {
                Item::Instruction(instruction) => Some(instruction),
                _ => None,
            });
            Recipe { inputs, steps: steps.collect(), result }
        });
        let result = self.builder().follow(&recipe, [a, b]);
        self.builder().shuffles[index][is_of_one] = Some(recipe);
        result
    }

    /// Selects a list of statements, and gives the levels of loops in it.
    fn body(&mut self, body: &'k [Stmt]) -> Result<usize, Declined> {
        let mut levels = 0;
        for stmt in body {
            let builder = self.builder();
            match stmt {
                Stmt::Let(vector, op) => {
                    let value = match *op {
                        Op::Literal(bytes) => builder.literal(builder.kernel()[bytes]),
                        Op::Load(load, at) => {
                            builder.declare(Home { place: Place::Data(at), fetch: load.into() })
                        }
                        Op::Shuffle(a, b, mask) => {
                            let (a, b) = (builder.value(a), builder.value(b));
                            self.shuffle_by(a, b, mask)
                        }
                        _ => self.op(op)?,
                    };
                    let builder = self.builder();
                    builder.values[vector.0 as usize] = value;
                    builder.definitions[vector.0 as usize] = Some(op);
                    self.note(*vector, op);
                }
                &Stmt::Store { to, value, from, bytes } => self.store(to, value, from.into(), bytes.into()),
                Stmt::Index(index) => builder.function.items.push(Item::Index(index)),
                &Stmt::Check(mask, fault) => {
                    let mask = builder.value(mask);
                    self.check(mask, fault);
                }
                &Stmt::Prefetch(address) => self.prefetch(address),
                &Stmt::Matrix(op) => self.matrix(op)?,
                Stmt::Loop(inner) => {
                    let id = builder.function.loops.len();
                    let (count, cursors) = (inner.count, &inner.cursors[..]);
                    builder.function.loops.push(Loop { count, cursors, carried: Vec::new(), height: 0 });
                    builder.bracket(Item::Open(id));
                    for carry in &inner.carried {
                        builder.define(carry.current);
                    }
                    let height = self.body(&inner.body)?;
                    let builder = self.builder();
                    builder.bracket(Item::Close(id));
                    let carried = inner.carried.iter().map(|carry| Carry {
                        current: builder.value(carry.current),
                        initial: builder.value(carry.initial),
                        next: builder.value(carry.next),
                        result: builder.define(carry.result),
                    });
                    builder.function.loops[id] = Loop { count, cursors, carried: carried.collect(), height };
                    levels = levels.max(height + 1);
                }
            }
        }
        Ok(levels)
    }
}
