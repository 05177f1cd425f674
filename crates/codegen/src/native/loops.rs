//! Register allocation at the brackets of a loop.
//!
//! Opening a loop decides what the registers hold at the top of each iteration: the carried values,
//! and then the most used invariants, in as many registers as the loop's own values leave free.
//! Closing it brings the registers back to that state.

use std::cmp::Reverse;

use super::allocate::{Allocator, Contents, OpenLoop};
use super::allocation::{Action, Counter};
use super::function::{Home, Item, Place, Value};
use super::liveness::Span;
use super::registers::{Register, RegisterSet, members};
use crate::Declined;

/// The pressure is an estimate, which leaves out the operand that one instruction may have to load.
const MARGIN: usize = 1;

/// Where registers rotate, two more let a pair of loads move up.
const ROTATING_MARGIN: usize = MARGIN + 2;

impl<Opcode: Copy> Allocator<'_, Opcode> {
    pub fn open(&mut self, id: usize) -> Result<(), Declined> {
        let (inner, span) = (&self.function.loops[id], self.liveness.spans[id]);
        let mut carried = 0;
        for (i, carry) in inner.carried.iter().enumerate() {
            let is_shared = inner.carried[i + 1..].iter().any(|other| other.initial == carry.initial);
            let register = if is_shared {
                self.copy_of(carry.initial, RegisterSet::MAX)?
            } else {
                self.overwritable(carry.initial)?
            };
            self.assign(register, carry.current);
            carried |= 1 << register;
        }
        self.release_dead(!carried);

        let margin = if self.file.rotates { ROTATING_MARGIN } else { MARGIN };
        let room = (self.all().count_ones() as usize - margin)
            .saturating_sub(self.liveness.pressure(self.function, span).max(inner.carried.len()));
        let mut kept = self.invariants(id);
        let bystanders = members(self.occupied & !carried).filter_map(|r| self.contents[usize::from(r)]);
        let mut bystanders: Vec<_> = bystanders.filter(|value| !kept.contains(value)).collect();
        bystanders.sort_by_key(|value| self.homes[value.index()].is_some());
        kept.extend(bystanders);
        kept.truncate(room);
        for register in members(self.occupied & !carried) {
            if self.contents[usize::from(register)].is_some_and(|value| !kept.contains(&value)) {
                self.evict(register);
            }
        }
        self.locked = self.occupied;
        let mut low = (self.file.low & !self.occupied).count_ones();
        for value in kept {
            let needs_low =
                self.liveness.value(value).needs_low_register && self.register_of(value).is_none();
            if !needs_low || low > 1 {
                self.in_register(value, RegisterSet::MAX)?;
                low = (self.file.low & !self.occupied).count_ones();
            }
        }

        self.pointers.open(inner, span, self.indices(span), &mut self.output)?;
        let counter = if inner.height < self.file.counters {
            Counter::Register(inner.height as u8)
        } else {
            Counter::Stack(self.output.slot(span.open, span.close))
        };
        self.output.push(Action::Loop { counter, count: inner.count });
        self.loops.push(OpenLoop { entry: self.contents, carried, counter });
        Ok(())
    }

    /// The values from outside that a loop reads, those first that a register saves most for.
    fn invariants(&self, id: usize) -> Vec<Value> {
        let span = self.liveness.spans[id];
        let (mut invariants, mut reads) = (Vec::new(), vec![0usize; self.homes.len()]);
        // How often an item runs in one iteration, for each loop that is open around it.
        let mut frequencies = vec![1usize];
        for item in &self.function.items[span.open + 1..=span.close] {
            let frequency = frequencies[frequencies.len() - 1];
            self.function.each_operand(item, |value| {
                if self.liveness.value(value).start < Some(span.open) {
                    let reads = &mut reads[value.index()];
                    invariants.extend((*reads == 0).then_some(value));
                    *reads = reads.saturating_add(frequency);
                }
            });
            match *item {
                Item::Open(inner) => {
                    frequencies.push(frequency.saturating_mul(self.function.loops[inner].count))
                }
                Item::Close(_) => frequencies.truncate(frequencies.len() - 1),
                _ => {}
            }
        }
        invariants.sort_by_cached_key(|&value| {
            let takes_a_load =
                self.homes[value.index()].is_some() && self.liveness.value(value).needs_register;
            (Reverse(reads[value.index()].saturating_add(takes_a_load.into())), value)
        });
        invariants
    }

    /// The pointers that are defined by an index within a loop.
    fn indices(&self, span: Span) -> usize {
        self.function.items[span.open..span.close]
            .iter()
            .filter(|item| matches!(item, Item::Index(_)))
            .count()
    }

    pub fn close(&mut self, id: usize) -> Result<(), Declined> {
        let (inner, span) = (&self.function.loops[id], self.liveness.spans[id]);
        let OpenLoop { entry, counter, .. } = self.loops.pop().expect("brackets come in pairs");
        let (mut wanted, mut after) = (entry, entry);
        for register in 0..entry.len() {
            let Some(value) = entry[register] else { continue };
            if let Some(carry) = inner.carried.iter().find(|carry| carry.current == value) {
                (wanted[register], after[register]) = (Some(carry.next), Some(carry.result));
            } else if self.contents[register] != Some(value)
                && matches!(self.homes[value.index()], Some(Home { place: Place::Data(_), .. }))
                && !self.liveness.value(value).is_used_in(span)
            {
                // The loop has no need of it, and may have displaced its pointer.
                (wanted[register], after[register]) = (None, None);
            }
        }
        self.rearrange(&wanted)?;
        members(self.occupied).for_each(|register| self.clear(register));
        for (register, value) in (0..).zip(after) {
            if let Some(value) = value {
                self.assign(register, value);
            }
        }
        self.pointers.advance(inner, &mut self.output);
        self.output.push(Action::Repeat(counter));
        self.pointers.close(span, &mut self.output);
        Ok(())
    }

    /// Fills the registers as `wanted`, all at once. What they held is not tracked any further.
    fn rearrange(&mut self, wanted: &Contents) -> Result<(), Declined> {
        let misplaced = |(register, value): (Register, &Option<Value>)| {
            Some((register, value.filter(|&value| self.register_of(value) != Some(register))?))
        };
        let mut pending: Vec<_> = (0..).zip(wanted).filter_map(misplaced).collect();
        while !pending.is_empty() {
            let is_source =
                |register| pending.iter().any(|&(_, value)| self.register_of(value) == Some(register));
            let Some(ready) = pending.iter().position(|&(register, _)| !is_source(register)) else {
                // The moves form a cycle, which going through memory breaks.
                self.evict(pending[0].0);
                continue;
            };
            let (to, value) = pending.remove(ready);
            match self.register_of(value) {
                Some(from) => self.output.push(Action::Move { to, from }),
                None => self.fetch(to, value)?,
            }
        }
        Ok(())
    }
}
