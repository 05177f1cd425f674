//! Gives every variable buffer its place, which completes the plan. Temporaries share the arena by lifetime.

mod offsets;

use std::ops::Range;

use fusenest_graph::{Limit, Limits, OpError};
use fusenest_kernel::{ALIGNMENT, Buffer, Control, Plan, Region, Step};
use offsets::offsets;

use crate::loops::{BufferId, Role};
use crate::pack::{Constants, Linked};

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
        let steps = self.steps;
        for control in controls {
            match control {
                &Control::Step(index) => steps[index].for_each_buffer(|buffer| self.touch(buffer)),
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

/// Up to `threads` threads each take scratch memory.
pub(crate) fn place(
    linked: Linked,
    constants: Constants,
    threads: usize,
    limits: &Limits,
) -> Result<Plan, OpError> {
    let count = linked.buffers.all.len();
    let mut lives = Lives { steps: &linked.steps, lives: vec![None; count], touched: Vec::new(), now: 0 };
    lives.walk(&linked.run);

    let mut buffers = vec![Buffer { region: Region::Arena, offset: 0, bytes: 0 }; count];
    let (mut interface_bytes, mut in_arena) = (0usize, Vec::new());
    for (index, (buffer, life)) in linked.buffers.all.iter().zip(lives.lives).enumerate() {
        let (id, bytes) = (BufferId(index), buffer.bytes);
        let room = bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        if matches!(buffer.role, Role::Interface) {
            buffers[index] = Buffer { region: Region::Interface, offset: interface_bytes, bytes };
            interface_bytes = interface_bytes.saturating_add(room);
        } else if let Some(&place) = linked.scratch.get(&id).or(constants.places.get(&id)) {
            buffers[index] = place;
        } else if let Some(life) = life {
            buffers[index].bytes = bytes;
            in_arena.push((index, (room, life)));
        }
    }
    let (indices, needs): (Vec<_>, Vec<_>) = in_arena.into_iter().unzip();
    indices.into_iter().zip(offsets(&needs)).for_each(|(index, offset)| buffers[index].offset = offset);

    let end_of =
        |region| buffers.iter().filter(|b| b.region == region).map(|b| b.range().end).fold(0, usize::max);
    let (arena_bytes, scratch_bytes) = (end_of(Region::Arena), end_of(Region::Scratch));
    let all = [constants.bytes, interface_bytes, arena_bytes, scratch_bytes.saturating_mul(threads)];
    limits.check(Limit::MemoryBytes, all.into_iter().fold(0, usize::saturating_add))?;

    let (Linked { kernels, steps, run, .. }, Constants { pool: constants, shared, .. }) = (linked, constants);
    Ok(Plan { kernels, buffers, steps, run, constants, shared, interface_bytes, arena_bytes, scratch_bytes })
}
