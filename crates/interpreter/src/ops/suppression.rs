//! Non-maximum suppression, hard and soft.
//!
//! The best box that is left is held against those that were chosen since it was last looked at. One that overlaps
//! it too much drops it. In the soft form any other overlap lowers its score, and it waits for its turn again.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use fusenest_graph::{OpError, Tensor, float};

use super::detection::{Edges, overlap};
use crate::elements::{Outcome, collect, store_floats, store_integers};

struct Candidate {
    index: usize,
    score: f32,
    /// How many of the chosen boxes it has been held against.
    compared: usize,
}

/// By score alone, so that equal ones leave the heap in the order in which they leave LiteRT's.
impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.score + 0.0).total_cmp(&(other.score + 0.0))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Candidate {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Candidate {}

/// Entries past the count stay zero.
pub fn suppress(operands: &[&Tensor], results: &mut [Tensor]) -> Outcome {
    let number = |index: usize| operands.get(index).map_or(0.0, |x| x.view::<f32>()[0]);
    let (most_overlap, least_score, sigma) = (number(3), number(4), number(5));
    if !(0.0..=1.0).contains(&most_overlap) || sigma < 0.0 {
        return Err(OpError::Invalid(format!("the IoU threshold is {most_overlap}, and sigma is {sigma}")));
    }
    // Any two opposite corners give a box.
    let corners = operands[0].view::<f32>().as_chunks().0;
    let edges = |&[y, x, v, u]: &Edges| [y.min(v), x.min(u), y.max(v), x.max(u)];
    let (boxes, scores) = (collect(corners.len(), corners.iter().map(edges))?, operands[1].view::<f32>());

    let mut waiting = BinaryHeap::from(collect(boxes.len(), [])?);
    for (index, &score) in scores.iter().enumerate().filter(|&(_, &score)| score > least_score) {
        waiting.push(Candidate { index, score, compared: 0 });
    }
    let (mut chosen, most) = (Vec::<Candidate>::new(), results[0].ty().elements().min(waiting.len()));
    while chosen.len() < most
        && let Some(best) = waiting.pop()
    {
        let lowered = chosen[best.compared..].iter().rev().try_fold(best.score, |score, other| {
            let overlap = overlap(boxes[best.index], boxes[other.index]);
            let lowered =
                if sigma > 0.0 { score * float::exp(-0.5 / sigma * overlap * overlap) } else { score };
            (overlap < most_overlap && lowered > least_score).then_some(lowered)
        });
        let Some(score) = lowered else { continue };
        // As in LiteRT, a chosen box waits again too. Then it overlaps itself, if it has an area.
        waiting.push(Candidate { score, compared: chosen.len(), ..best });
        if score == best.score {
            chosen.push(best);
        }
    }

    store_integers(&mut results[0], chosen.iter().map(|each| each.index as i64));
    if let [_, scores, _] = results {
        store_floats(scores, chosen.iter().map(|each| each.score));
    }
    store_integers(&mut results[results.len() - 1], [chosen.len() as i64]);
    Ok(())
}
