//! Finds offsets for buffers, so that those that are alive at the same time lie apart.
//!
//! The largest go first, each into the lowest gap that is free throughout its life. A segment tree
//! over time finds what is in the way without looking at every other buffer.

use std::cmp::Reverse;
use std::ops::Range;

/// Disjoint ranges of bytes, in order.
#[derive(Clone, Default)]
struct Taken(Vec<Range<usize>>);

impl Taken {
    fn insert(&mut self, mut bytes: Range<usize>) {
        let first = self.0.partition_point(|taken| taken.end < bytes.start);
        let past = self.0.partition_point(|taken| taken.start <= bytes.end);
        if first < past {
            bytes = bytes.start.min(self.0[first].start)..bytes.end.max(self.0[past - 1].end);
        }
        self.0.splice(first..past, [bytes]);
    }

    /// The end of a range that overlaps `bytes`.
    fn obstacle(&self, bytes: &Range<usize>) -> Option<usize> {
        let next = self.0.get(self.0.partition_point(|taken| taken.end <= bytes.start))?;
        (next.start < bytes.end).then_some(next.end)
    }
}

/// The nodes of a segment tree with `leaves` leaves that make up `time`, and all nodes above those.
fn nodes(leaves: usize, time: &Range<usize>) -> (Vec<usize>, Vec<usize>) {
    let (mut inside, mut above, mut pending) = (Vec::new(), Vec::new(), vec![(1, 0..leaves)]);
    while let Some((node, span)) = pending.pop() {
        if time.start <= span.start && span.end <= time.end {
            inside.push(node);
        } else if time.start < span.end && span.start < time.end {
            let middle = span.start.midpoint(span.end);
            above.push(node);
            pending.extend([(2 * node, span.start..middle), (2 * node + 1, middle..span.end)]);
        }
    }
    (inside, above)
}

/// An offset for each size and lifetime.
pub(crate) fn offsets(buffers: &[(usize, Range<usize>)]) -> Vec<usize> {
    let leaves = buffers.iter().map(|(_, life)| life.end).max().unwrap_or(1).next_power_of_two();
    // For each node, what is taken during all of its time, and during any of it.
    let mut always = vec![Taken::default(); 2 * leaves];
    let mut ever = always.clone();
    let mut order: Vec<_> = (0..buffers.len()).collect();
    order.sort_by_key(|&index| (Reverse(buffers[index].0), buffers[index].1.start));
    let mut offsets = vec![0; buffers.len()];
    for index in order {
        let (size, life) = &buffers[index];
        let (inside, above) = nodes(leaves, life);
        let in_the_way =
            || inside.iter().map(|&node| &ever[node]).chain(above.iter().map(|&node| &always[node]));
        let mut bytes = 0..*size;
        while let Some(end) = in_the_way().filter_map(|taken| taken.obstacle(&bytes)).max() {
            bytes = end..end.saturating_add(*size);
        }
        inside.iter().for_each(|&node| always[node].insert(bytes.clone()));
        inside.iter().chain(&above).for_each(|&node| ever[node].insert(bytes.clone()));
        offsets[index] = bytes.start;
    }
    offsets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_takes_turns_between_two_places() {
        let chain: Vec<_> = (0..6).map(|step| (64, step..step + 2)).collect();
        assert_eq!(offsets(&chain), [0, 64, 0, 64, 0, 64]);
    }

    #[test]
    fn buffers_that_live_together_lie_apart() {
        let buffers: Vec<_> =
            (0..200).map(|i| (1 + i * 37 % 100, i * 13 % 50..i * 13 % 50 + 1 + i % 17)).collect();
        let placed: Vec<_> = offsets(&buffers)
            .into_iter()
            .zip(&buffers)
            .map(|(at, (size, life))| (at..at + size, life))
            .collect();
        let meet = |a: &Range<usize>, b: &Range<usize>| a.start < b.end && b.start < a.end;
        for (i, a) in placed.iter().enumerate() {
            assert!(placed[..i].iter().all(|b| !(meet(&a.0, &b.0) && meet(a.1, b.1))), "{a:?}");
        }
    }
}
