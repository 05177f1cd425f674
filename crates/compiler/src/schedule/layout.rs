//! Gives every buffer its place, and fills the constants.

use std::ops::Range;

use fusenest_graph::{Limit, Limits, OpError};
use fusenest_kernel::{ALIGNMENT, Buffer, ConstantPool, Control, Plan, Region, Step};

use super::Schedule;
use super::place::place;
use crate::CompileError;
use crate::loops::{BufferId, Role};

/// For each buffer that is used, the times from its first use to just past its last.
struct Lives<'a> {
    steps: &'a [Step],
    lives: Vec<Option<Range<usize>>>,
    /// The buffers that are used at each time so far.
    touched: Vec<BufferId>,
    now: usize,
}

impl Lives<'_> {
    fn touch(&mut self, buffer: BufferId) {
        self.lives[buffer.0].get_or_insert(self.now..self.now).end = self.now + 1;
        self.touched.push(buffer);
    }

    fn walk(&mut self, controls: &[Control]) {
        for control in controls {
            match control {
                Control::Step(index) => match &self.steps[*index] {
                    Step::Kernels { tasks, .. } => {
                        tasks
                            .iter()
                            .flatten()
                            .flat_map(|call| &call.arguments)
                            .for_each(|argument| self.touch(argument.buffer));
                    }
                    Step::Host { inputs, outputs } => {
                        inputs.iter().chain(outputs).for_each(|&buffer| self.touch(buffer))
                    }
                },
                Control::If { condition, then, otherwise } => {
                    self.touch(*condition);
                    self.walk(then);
                    self.walk(otherwise);
                }
                Control::While { test, condition, body } => {
                    let (start, first) = (self.now, self.touched.len());
                    self.walk(test);
                    self.touch(*condition);
                    self.walk(body);
                    // What a loop takes from before it must last through all of its iterations.
                    for buffer in &self.touched[first..] {
                        self.lives[buffer.0]
                            .iter_mut()
                            .filter(|life| life.start < start)
                            .for_each(|life| life.end = self.now + 1);
                    }
                }
            }
            self.now += 1;
        }
    }
}

impl Schedule {
    pub fn lay_out(self, limits: &Limits) -> Result<Plan, CompileError> {
        let count = self.buffers.all.len();
        let mut lives = Lives { steps: &self.steps, lives: vec![None; count], touched: Vec::new(), now: 0 };
        lives.walk(&self.run);
        let mut tables = vec![None; count];
        self.tables.iter().for_each(|(table, id)| tables[id.0] = Some(table));

        let mut buffers = vec![Buffer { region: Region::Arena, offset: 0, bytes: 0 }; count];
        let (mut constant_bytes, mut interface_bytes, mut in_arena) = (0usize, 0usize, Vec::new());
        for (index, (buffer, life)) in self.buffers.all.iter().zip(lives.lives).enumerate() {
            let bytes = buffer.bytes;
            let room = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
            let next_in = |region, end: &mut usize| Buffer {
                region,
                offset: std::mem::replace(end, end.saturating_add(room)),
                bytes,
            };
            if matches!(buffer.role, Role::Interface) {
                buffers[index] = next_in(Region::Interface, &mut interface_bytes);
            } else if let Some(&(offset, bytes)) = self.scratch.get(&BufferId(index)) {
                buffers[index] = Buffer { region: Region::Scratch, offset, bytes };
            } else if let Some(life) = life {
                if tables[index].is_some() || self.buffers.contents(BufferId(index)).is_some() {
                    buffers[index] = next_in(Region::Constants, &mut constant_bytes);
                } else {
                    buffers[index].bytes = bytes;
                    in_arena.push((index, (room, life)));
                }
            }
        }
        let (indices, needs): (Vec<_>, Vec<_>) = in_arena.into_iter().unzip();
        indices.into_iter().zip(place(&needs)).for_each(|(index, offset)| buffers[index].offset = offset);
        let end_of =
            |region| buffers.iter().filter(|b| b.region == region).map(|b| b.range().end).max().unwrap_or(0);
        let (arena_bytes, scratch_bytes) = (end_of(Region::Arena), end_of(Region::Scratch));
        let all = [constant_bytes, interface_bytes, arena_bytes, scratch_bytes.saturating_mul(self.threads)];
        limits
            .check(Limit::MemoryBytes, all.into_iter().fold(0, usize::saturating_add))
            .map_err(OpError::from)?;

        let mut constants = ConstantPool::zeroed(constant_bytes)
            .map_err(|_| OpError::OutOfMemory { bytes: constant_bytes })?;
        for (index, buffer) in
            buffers.iter().enumerate().filter(|(_, buffer)| buffer.region == Region::Constants)
        {
            let to = &mut constants.bytes_mut()[buffer.range()];
            match tables[index] {
                Some(table) => table.fill(&self.buffers, to),
                None => to.copy_from_slice(self.buffers.contents(BufferId(index)).unwrap_or_default()),
            }
        }
        let mut kernels: Vec<_> = self.kernels.into_iter().collect();
        kernels.sort_unstable_by_key(|&(_, index)| index);
        let kernels = kernels.into_iter().map(|(kernel, _)| kernel).collect();
        let (steps, run) = (self.steps, self.run);
        Ok(Plan { kernels, buffers, steps, run, constants, interface_bytes, arena_bytes, scratch_bytes })
    }
}
