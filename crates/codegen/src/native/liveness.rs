//! When each value and pointer is defined and needed, as positions in a function's list of items.

use fusenest_kernel::Pointer;
use smallvec::SmallVec;

use super::function::{Function, Home, Item, Place, Use, Value};

#[derive(Clone, Default)]
pub(super) struct Life {
    /// Where it is defined. `None` is before the first item.
    pub start: Option<usize>,
    /// Where it is read, in order.
    pub uses: SmallVec<[u32; 4]>,
    /// Where it dies: a use in a loop keeps it until that loop closes, unless it was defined there.
    pub end: usize,
    /// Whether some use cannot read it from its home.
    pub needs_register: bool,
    /// Whether some use is a [`Use::LowRegister`].
    pub needs_low_register: bool,
}

impl Life {
    /// The uses at `from` or later.
    pub fn uses_from(&self, from: usize) -> &[u32] {
        &self.uses[self.uses.partition_point(|&at| (at as usize) < from)..]
    }

    /// The first use at `from` or later, or else a position after all others.
    pub fn next_use(&self, from: usize) -> usize {
        self.uses_from(from).first().map_or(usize::MAX, |&at| at as usize)
    }

    /// Whether it is read in a loop's body, or by its closing.
    pub fn is_used_in(&self, span: Span) -> bool {
        self.next_use(span.open + 1) <= span.close
    }

    fn record(&mut self, at: usize, open_loops: &[Span]) {
        self.uses.push(at as u32);
        let outermost = open_loops.iter().find(|span| Some(span.open) > self.start);
        self.end = self.end.max(outermost.map_or(at, |span| span.close));
    }
}

/// The positions of a loop's brackets.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub open: usize,
    pub close: usize,
}

pub(super) struct Liveness {
    values: Vec<Life>,
    pointers: Vec<Life>,
    /// For each loop.
    pub spans: Vec<Span>,
    /// The position of each bracket, in order.
    boundaries: Vec<usize>,
}

impl Liveness {
    pub fn of<Opcode>(function: &Function<Opcode>) -> Self {
        let mut spans = vec![Span::default(); function.loops.len()];
        let mut boundaries = Vec::new();
        for (at, item) in function.items.iter().enumerate() {
            match *item {
                Item::Open(id) => spans[id].open = at,
                Item::Close(id) => spans[id].close = at,
                _ => continue,
            }
            boundaries.push(at);
        }
        let mut values = vec![Life::default(); function.homes.len()];
        let mut pointers = vec![Life::default(); function.kernel.pointers as usize];
        let mut open_loops = Vec::new();
        for (at, item) in function.items.iter().enumerate() {
            let mut needs = |pointer: Pointer| pointers[pointer.0 as usize].record(at, &open_loops);
            function.each_operand(item, |value| {
                values[value.index()].record(at, &open_loops);
                if let Some(Home { place: Place::Data(address), .. }) = function.homes[value.index()] {
                    needs(address.pointer);
                }
            });
            match item {
                Item::Declare(value) => values[value.index()].start = Some(at),
                Item::Instruction(instruction) => {
                    if let Some(address) = instruction.address {
                        needs(address.pointer);
                    }
                    for (position, operand) in instruction.operands.iter().enumerate() {
                        let (life, home) =
                            (&mut values[operand.value.index()], function.homes[operand.value.index()]);
                        life.needs_register |= !home.is_some_and(|home| instruction.can_fold(position, home));
                        life.needs_low_register |= operand.usage == Use::LowRegister;
                    }
                    if let Some(result) = instruction.result {
                        values[result.index()].start = Some(at);
                    }
                }
                Item::Index(index) => {
                    needs(index.start);
                    needs(index.index.pointer);
                    pointers[index.pointer.0 as usize].start = Some(at);
                }
                &Item::Open(id) => {
                    let inner = &function.loops[id];
                    // A cursor that starts at a parameter can load it afresh.
                    let starts = inner.cursors.iter().map(|cursor| cursor.start);
                    starts.filter(|start| !function.kernel.parameters.contains(start)).for_each(needs);
                    for cursor in inner.cursors {
                        let life = &mut pointers[cursor.pointer.0 as usize];
                        (life.start, life.end) = (Some(at), spans[id].close);
                    }
                    inner.carried.iter().for_each(|carry| values[carry.current.index()].start = Some(at));
                    open_loops.push(spans[id]);
                }
                &Item::Close(id) => {
                    function.loops[id]
                        .carried
                        .iter()
                        .for_each(|carry| values[carry.result.index()].start = Some(at));
                    open_loops.pop();
                }
            }
        }
        Self { values, pointers, spans, boundaries }
    }

    pub fn value(&self, value: Value) -> &Life {
        &self.values[value.index()]
    }

    pub fn pointer(&self, pointer: Pointer) -> &Life {
        &self.pointers[pointer.0 as usize]
    }

    /// Where the straight-line code around position `at` ends.
    pub fn boundary_after(&self, at: usize) -> usize {
        let next = self.boundaries.partition_point(|&boundary| boundary < at);
        self.boundaries.get(next).copied().unwrap_or(usize::MAX)
    }

    /// The most registers that the values defined in a loop would like at once.
    pub fn pressure<Opcode>(&self, function: &Function<Opcode>, span: Span) -> usize {
        let mut changes = vec![0isize; span.close - span.open + 1];
        let mut count = |value: Value| {
            let life = self.value(value);
            let from = match (function.homes[value.index()], &life.uses[..]) {
                (None, _) => life.start.unwrap_or(span.open),
                (Some(_), [_]) if !life.needs_register => return,
                // It is fetched for its first use, or before the outermost loop around that.
                (Some(_), &[first, ..]) => {
                    let encloses = |inner: &&Span| {
                        Some(inner.open) > life.start
                            && (inner.open..=inner.close).contains(&(first as usize))
                    };
                    self.spans.iter().find(encloses).map_or(first as usize - 1, |inner| inner.open)
                }
                (Some(_), []) => return,
            };
            if from < life.end {
                changes[from - span.open] += 1;
                changes[life.end - span.open] -= 1;
            }
        };
        for item in &function.items[span.open..span.close] {
            match item {
                Item::Declare(value) => count(*value),
                Item::Instruction(instruction) => instruction.result.into_iter().for_each(&mut count),
                Item::Index(_) => {}
                &Item::Open(id) => function.loops[id].carried.iter().for_each(|carry| count(carry.current)),
                &Item::Close(id) => function.loops[id].carried.iter().for_each(|carry| count(carry.result)),
            }
        }
        let live = changes.iter().scan(0, |live, change| {
            *live += change;
            Some(*live)
        });
        live.max().unwrap_or(0).unsigned_abs()
    }
}
