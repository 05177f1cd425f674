//! Detection post-processing: boxes are decoded, and those that overlap a better one are dropped.

use fusenest_graph::op::Detection;
use fusenest_graph::{OpError, Tensor};

use crate::elements::{Outcome, collect, floats, store_floats};

/// The top, left, bottom and right edges.
pub type Edges = [f32; 4];

#[derive(Clone, Copy)]
struct Candidate {
    anchor: usize,
    class: usize,
    score: f32,
}

/// Rows past the last detection stay zero.
pub fn post_process(options: &Detection, operands: &[&Tensor], results: &mut [Tensor]) -> Outcome {
    let (offsets, scores, anchors) = (floats(operands[0])?, floats(operands[1])?, floats(operands[2])?);
    let pairs = offsets.chunks(operands[0].shape()[2]).zip(anchors.chunks(4));
    let boxes = collect(pairs.len(), pairs.map(|(offset, anchor)| decode(offset, anchor, options.scales)))?;
    // A column beyond the classes is the first one, the background.
    let columns = operands[1].shape()[2];
    let candidate = |anchor, class| Candidate {
        anchor,
        class,
        score: scores[(anchor + 1) * columns - options.classes + class],
    };

    let mut rows = Vec::new();
    let count = if options.regular_nms {
        for class in 0..options.classes {
            let candidates = (0..boxes.len()).map(|anchor| candidate(anchor, class));
            rows.extend(suppress(candidates, &boxes, options.detections_per_class, options)?);
            rank(&mut rows, options.max_detections);
        }
        rows.len()
    } else {
        let classes = |anchor| (0..options.classes).map(move |class| candidate(anchor, class));
        let best = |anchor| {
            classes(anchor)
                .fold(candidate(anchor, 0), |best, next| if next.score > best.score { next } else { best })
        };
        let kept = suppress((0..boxes.len()).map(best), &boxes, options.max_detections, options)?;
        for detection in &kept {
            let mut ranked = collect(options.classes, classes(detection.anchor))?;
            rank(&mut ranked, options.max_classes_per_detection);
            rows.extend(ranked);
        }
        kept.len()
    };

    store_floats(&mut results[0], rows.iter().flat_map(|row| boxes[row.anchor]));
    store_floats(&mut results[1], rows.iter().map(|row| row.class as f32));
    store_floats(&mut results[2], rows.iter().map(|row| row.score));
    store_floats(&mut results[3], [count as f32]);
    Ok(())
}

/// Offsets and anchors are the centre's y and x, the height and the width.
fn decode(offset: &[f32], anchor: &[f32], scales: [f32; 4]) -> Edges {
    let scaled = |i: usize| f64::from(offset[i]) / f64::from(scales[i]);
    let [(y, height), (x, width)] = [0, 1].map(|i| {
        let size = f64::from(anchor[i + 2]);
        ((scaled(i) * size + f64::from(anchor[i])) as f32, (0.5 * libm::exp(scaled(i + 2)) * size) as f32)
    });
    [y - height, x - width, y + height, x + width]
}

/// Keeps the `count` best, in order. Equal scores keep theirs.
fn rank(candidates: &mut Vec<Candidate>, count: usize) {
    // Adding zero makes −0 equal to 0.
    candidates.sort_by(|a, b| (b.score + 0.0).total_cmp(&(a.score + 0.0)));
    candidates.truncate(count);
}

fn suppress(
    candidates: impl Iterator<Item = Candidate>,
    boxes: &[Edges],
    most: usize,
    options: &Detection,
) -> Result<Vec<Candidate>, OpError> {
    let mut candidates =
        collect(boxes.len(), candidates.filter(|candidate| candidate.score >= options.score_threshold))?;
    rank(&mut candidates, usize::MAX);
    let mut kept = Vec::<Candidate>::new();
    for candidate in candidates {
        let hides = |better: &Candidate| {
            overlap(boxes[better.anchor], boxes[candidate.anchor]) > options.iou_threshold
        };
        if kept.len() < most && !kept.iter().any(hides) {
            kept.push(candidate);
        }
    }
    Ok(kept)
}

/// The area of the intersection over that of the union.
pub fn overlap(a: Edges, b: Edges) -> f32 {
    let area = |edges: Edges| (edges[2] - edges[0]) * (edges[3] - edges[1]);
    if area(a) <= 0.0 || area(b) <= 0.0 {
        return 0.0;
    }
    let shared = |i: usize| (a[i + 2].min(b[i + 2]) - a[i].max(b[i])).max(0.0);
    let intersection = shared(0) * shared(1);
    intersection / (area(a) + area(b) - intersection)
}
