//! Counted loops over calls, whose arguments move by a step in each iteration.

use super::Call;

/// A body that runs `count` times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Counted<T> {
    pub count: usize,
    /// The first iteration.
    pub body: Vec<T>,
    /// The bytes by which each iteration moves each argument in the body, in order.
    pub steps: Vec<i64>,
}

/// Calls, or loops of them.
pub(crate) trait Movable: Clone + PartialEq {
    /// Visits the offset of each argument.
    fn offsets(&mut self, visit: &mut dyn FnMut(&mut i64));
}

impl Movable for Call {
    fn offsets(&mut self, visit: &mut dyn FnMut(&mut i64)) {
        self.arguments.iter_mut().for_each(|argument| visit(&mut argument.offset));
    }
}

impl<T: Movable> Movable for Counted<T> {
    fn offsets(&mut self, visit: &mut dyn FnMut(&mut i64)) {
        self.body.iter_mut().for_each(|item| item.offsets(visit));
    }
}

fn offsets_of<T: Movable>(body: &mut [T]) -> Vec<i64> {
    let mut offsets = Vec::new();
    body.iter_mut().for_each(|item| item.offsets(&mut |offset| offsets.push(*offset)));
    offsets
}

impl<T: Movable> Counted<T> {
    /// Loops that run these bodies in order.
    pub fn roll(bodies: impl IntoIterator<Item = Vec<T>>) -> Vec<Self> {
        let mut loops: Vec<Self> = Vec::new();
        for mut body in bodies {
            if !loops.last_mut().is_some_and(|last| last.take(&mut body)) {
                loops.push(Self { count: 1, body, steps: Vec::new() });
            }
        }
        loops
    }

    /// Runs once more, if that is `next`. The second iteration sets the steps.
    fn take(&mut self, next: &mut [T]) -> bool {
        if self.count == 1 {
            let moves = offsets_of(next).into_iter().zip(offsets_of(&mut self.body));
            self.steps = moves.map(|(second, first)| second - first).collect();
        }
        let is_next = self.iteration(self.count) == next;
        if is_next {
            self.count += 1;
        } else if self.count == 1 {
            self.steps.clear();
        }
        is_next
    }

    fn iteration(&self, index: usize) -> Vec<T> {
        let (mut body, mut steps) = (self.body.clone(), self.steps.iter());
        for item in &mut body {
            item.offsets(&mut |offset| *offset += index as i64 * steps.next().unwrap_or(&0));
        }
        body
    }

    /// The body of each iteration of each of the `loops`.
    pub fn unroll(loops: &[Self]) -> impl Iterator<Item = Vec<T>> {
        loops.iter().flat_map(|each| (0..each.count).map(|index| each.iteration(index)))
    }
}

#[cfg(test)]
mod tests {
    use fusenest_kernel::{Argument, BufferId};

    use super::*;

    #[test]
    fn bands_roll_into_loops_and_back() {
        let call =
            |nest, offset| Call { nest, arguments: [Argument { buffer: BufferId(0), offset }][..].into() };
        let mut bands = vec![vec![call(1, 0), call(0, 0)]];
        bands.extend([10, 20, 30, 45].map(|offset| vec![call(0, offset)]));
        let loops = Counted::roll(bands.clone());
        assert_eq!(Vec::from_iter(loops.iter().map(|each| each.count)), [1, 3, 1]);
        assert_eq!(Vec::from_iter(Counted::unroll(&loops)), bands);
    }
}
