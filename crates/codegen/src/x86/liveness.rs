//! When each value and pointer is defined and needed, as positions in the list of instructions.

use fusenest_kernel::{Kernel, Pointer};
use smallvec::SmallVec;

use super::inst::{Function, Home, Inst, Place, Value};

#[derive(Clone, Default)]
pub(super) struct Life {
    /// Where it is defined. `None` is before the first instruction.
    pub start: Option<usize>,
    /// Where it is read, in order.
    pub uses: SmallVec<[u32; 4]>,
    /// Where it dies: a use in a loop keeps it until that loop closes, unless it was defined there.
    pub end: usize,
}

impl Life {
    /// The uses at `from` or later.
    pub fn uses_from(&self, from: usize) -> &[u32] {
        &self.uses[self.uses.partition_point(|&at| (at as usize) < from)..]
    }

    /// How often it is read after `open`, up to and at `close`.
    pub fn uses_within(&self, open: usize, close: usize) -> usize {
        self.uses_from(open + 1).partition_point(|&at| at as usize <= close)
    }

    fn record(&mut self, at: usize, open_loops: &[usize], closes: &[usize]) {
        self.uses.push(at as u32);
        let outermost = open_loops.iter().find(|&&open| Some(open) > self.start);
        self.end = self.end.max(outermost.map_or(at, |&open| closes[open]));
    }
}

pub(super) struct Liveness {
    pub values: Vec<Life>,
    pub pointers: Vec<Life>,
    /// For the position of each `Open`, that of its `Close`.
    pub closes: Vec<usize>,
    /// The position of each `Open` and `Close`.
    boundaries: Vec<usize>,
}

impl Liveness {
    pub fn of(function: &Function, kernel: &Kernel) -> Self {
        let mut closes = vec![0; function.insts.len()];
        let mut open_loops = Vec::new();
        for (at, inst) in function.insts.iter().enumerate() {
            match inst {
                Inst::Open(_) => open_loops.push(at),
                Inst::Close(_) => closes[open_loops.pop().unwrap_or(0)] = at,
                _ => {}
            }
        }
        let mut values = vec![Life::default(); function.homes.len()];
        let mut pointers = vec![Life::default(); kernel.pointers as usize];
        for (at, inst) in function.insts.iter().enumerate() {
            let mut needs = |pointer: Pointer| pointers[pointer.0 as usize].record(at, &open_loops, &closes);
            inst.pointers().into_iter().for_each(&mut needs);
            for value in inst.operands() {
                values[value].record(at, &open_loops, &closes);
                if let Some(Home { place: Place::Data(address), .. }) = function.homes[value] {
                    needs(address.pointer);
                }
            }
            match inst {
                Inst::Declare(result) | Inst::Compute { result, .. } => values[*result].start = Some(at),
                Inst::Index(index) => pointers[index.pointer.0 as usize].start = Some(at),
                Inst::Open(inner) => {
                    // A cursor that starts at a parameter loads it afresh.
                    let starts = inner.cursors.iter().map(|cursor| cursor.start);
                    starts.filter(|start| !kernel.parameters.contains(start)).for_each(needs);
                    inner
                        .cursors
                        .iter()
                        .for_each(|cursor| pointers[cursor.pointer.0 as usize].start = Some(at));
                    inner.carried.iter().for_each(|carry| values[carry.current.0 as usize].start = Some(at));
                    open_loops.push(at);
                }
                Inst::Close(inner) => {
                    inner.carried.iter().for_each(|carry| values[carry.result.0 as usize].start = Some(at));
                    open_loops.pop();
                }
                Inst::Store { .. } | Inst::Check(..) => {}
            }
        }
        let is_boundary = |&at: &usize| matches!(function.insts[at], Inst::Open(_) | Inst::Close(_));
        Self { values, pointers, boundaries: (0..closes.len()).filter(is_boundary).collect(), closes }
    }

    /// Where the straight-line code around position `at` ends.
    pub fn boundary_after(&self, at: usize) -> usize {
        self.boundaries.iter().copied().find(|&boundary| boundary >= at).unwrap_or(usize::MAX)
    }

    /// The most registers that the values defined in the loop at `open` would like at once.
    pub fn pressure(&self, function: &Function, open: usize) -> usize {
        let close = self.closes[open];
        let mut changes = vec![0isize; close - open + 2];
        let mut count = |value: Value| {
            let life = &self.values[value];
            let (from, to) = match (function.homes[value], &life.uses[..]) {
                (None, _) => (life.start.unwrap_or(open), life.end),
                (Some(home), [_]) if home.is_foldable() => return,
                (Some(_), [first, ..]) => (*first as usize - 1, life.end),
                (Some(_), []) => return,
            };
            if from < to {
                changes[from - open] += 1;
                changes[to - open] -= 1;
            }
        };
        for inst in &function.insts[open..close] {
            match inst {
                Inst::Declare(result) | Inst::Compute { result, .. } => count(*result),
                Inst::Open(inner) => inner.carried.iter().for_each(|carry| count(carry.current.0 as Value)),
                _ => {}
            }
        }
        let live = changes.iter().scan(0, |live, change| {
            *live += change;
            Some(*live)
        });
        live.max().unwrap_or(0).unsigned_abs()
    }
}
