//! Places the boxes of an acyclic graph in rows, so that all links run downwards.
//!
//! This is Sugiyama's method: assign rows, reserve a lane for each link in the rows that it passes,
//! order each row to avoid crossings, and pull linked boxes into line.

use std::collections::HashMap;

use anyhow::{Result, ensure};

const SWEEPS: usize = 16;
const MAX_CELLS: usize = 1_000_000;

#[derive(Clone, Copy, Default)]
pub struct Point {
    pub x: f64,
    pub y: f64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Row {
    First,
    #[default]
    Any,
    Last,
}

#[derive(Clone, Copy, Default)]
pub struct Block {
    pub size: Point,
    pub row: Row,
}

/// Leaves a block at its bottom and enters a later one at its top. Each end has an offset from
/// the block's left side.
#[derive(Clone, Copy)]
pub struct Link {
    pub from: (usize, f64),
    pub to: (usize, f64),
}

pub struct Layout {
    pub size: Point,
    /// The top left corner of each block.
    pub corners: Vec<Point>,
    /// The points that each link passes.
    pub routes: Vec<Vec<Point>>,
}

/// A block, or a lane through a row.
#[derive(Default)]
struct Cell {
    row: usize,
    width: f64,
    x: f64,
    /// Each neighbour above and below, with the distance from its `x` that makes the link straight.
    neighbours: [Vec<(usize, f64)>; 2],
}

const ABOVE: usize = 0;
const BELOW: usize = 1;

/// `gap` is the least room between blocks.
pub fn arrange(blocks: &[Block], links: &[Link], gap: Point) -> Result<Layout> {
    let cell = |(block, row): (&Block, usize)| Cell { row, width: block.size.x, ..Cell::default() };
    let mut cells: Vec<_> = blocks.iter().zip(assign_rows(blocks, links)).map(cell).collect();
    let lanes = reserve_lanes(&mut cells, links)?;
    let mut rows = vec![Vec::new(); cells.iter().map(|cell| cell.row + 1).max().unwrap_or(0)];
    for (id, cell) in cells.iter().enumerate() {
        rows[cell.row].push(id);
    }
    for sweep in 0..SWEEPS {
        // The first sweeps follow one side and reorder. The last ones only balance.
        let (reorder, downwards) = (sweep < SWEEPS / 2 - 1, sweep % 2 == 0);
        let sides = if !reorder {
            &[ABOVE, BELOW][..]
        } else if downwards {
            &[ABOVE]
        } else {
            &[BELOW]
        };
        for step in 0..rows.len() {
            let row = if downwards { step } else { rows.len() - 1 - step };
            place_row(&mut cells, &mut rows[row], sides, reorder, gap.x);
        }
    }

    let left = cells.iter().map(|cell| cell.x).fold(f64::INFINITY, f64::min);
    let width = cells.iter().map(|cell| cell.x - left + cell.width).fold(0.0, f64::max);
    let mut bands = Vec::new();
    for row in &rows {
        let top = bands.last().map_or(0.0, |&[_, bottom]: &[f64; 2]| bottom + gap.y);
        let height =
            row.iter().filter_map(|&id| blocks.get(id)).map(|block| block.size.y).fold(0.0, f64::max);
        bands.push([top, top + height]);
    }
    let corner = |id: usize| Point { x: cells[id].x - left, y: bands[cells[id].row][0] };
    let route = |(link, lanes): (&Link, &Vec<usize>)| {
        let (start, end) = (corner(link.from.0), corner(link.to.0));
        let x = start.x + link.from.1;
        let bottoms = [start.y + blocks[link.from.0].size.y, bands[cells[link.from.0].row][1]];
        let passes =
            lanes.iter().flat_map(|&lane| bands[cells[lane].row].map(|y| Point { y, ..corner(lane) }));
        bottoms
            .map(|y| Point { x, y })
            .into_iter()
            .chain(passes)
            .chain([Point { x: end.x + link.to.1, ..end }])
            .collect()
    };
    Ok(Layout {
        size: Point { x: width, y: bands.last().map_or(0.0, |band| band[1]) },
        corners: (0..blocks.len()).map(corner).collect(),
        routes: links.iter().zip(&lanes).map(route).collect(),
    })
}

/// Each block goes just below its last source. One without sources goes just above its first user.
fn assign_rows(blocks: &[Block], links: &[Link]) -> Vec<usize> {
    let mut ends: Vec<_> = links.iter().map(|link| (link.from.0, link.to.0)).collect();
    ends.sort_unstable();
    let has_first = blocks.iter().any(|block| block.row == Row::First);
    let mut rows: Vec<_> =
        blocks.iter().map(|block| usize::from(has_first && block.row != Row::First)).collect();
    let mut has_sources = vec![false; blocks.len()];
    for &(from, to) in &ends {
        rows[to] = rows[to].max(rows[from] + 1);
        has_sources[to] = true;
    }
    for leaving in ends.chunk_by(|a, b| a.0 == b.0) {
        let from = leaving[0].0;
        if !has_sources[from] && blocks[from].row == Row::Any {
            rows[from] = leaving.iter().map(|&(_, to)| rows[to] - 1).min().unwrap_or(0);
        }
    }
    let others = blocks.iter().zip(&rows).filter(|(block, _)| block.row != Row::Last);
    let last = others.map(|(_, row)| row + 1).max().unwrap_or(0);
    blocks.iter().zip(rows).map(|(block, row)| if block.row == Row::Last { last } else { row }).collect()
}

/// The cells that each link passes. Links from one point share their lanes.
fn reserve_lanes(cells: &mut Vec<Cell>, links: &[Link]) -> Result<Vec<Vec<usize>>> {
    fn join(cells: &mut [Cell], (upper, exit): (usize, f64), (lower, entry): (usize, f64)) {
        cells[upper].neighbours[BELOW].push((lower, entry - exit));
        cells[lower].neighbours[ABOVE].push((upper, exit - entry));
    }
    let passed: usize = links.iter().map(|link| cells[link.to.0].row - cells[link.from.0].row).sum();
    ensure!(passed <= MAX_CELLS, "the graph is too tangled to lay out; draw it as a .dot file");
    let mut shared = HashMap::new();
    let mut all_lanes = Vec::new();
    for link in links {
        let (mut previous, mut lanes) = (link.from, Vec::new());
        for row in cells[link.from.0].row + 1..cells[link.to.0].row {
            let lane = *shared.entry((link.from.0, link.from.1.to_bits(), row)).or_insert_with(|| {
                let lane = cells.len();
                cells.push(Cell { row, ..Cell::default() });
                join(cells, previous, (lane, 0.0));
                lane
            });
            lanes.push(lane);
            previous = (lane, 0.0);
        }
        join(cells, previous, link.to);
        all_lanes.push(lanes);
    }
    Ok(all_lanes)
}

/// Moves a row's cells as close to their neighbours on `sides` as they can get without overlapping.
fn place_row(cells: &mut [Cell], row: &mut Vec<usize>, sides: &[usize], reorder: bool, gap: f64) {
    let wish = |id: usize| {
        let neighbours = sides.iter().flat_map(|&side| &cells[id].neighbours[side]);
        let (sum, count) = neighbours.fold((0.0, 0.0), |(sum, count), &(other, distance)| {
            (sum + cells[other].x + distance, count + 1.0)
        });
        (id, if count == 0.0 { cells[id].x } else { sum / count })
    };
    let mut wishes: Vec<_> = row.iter().map(|&id| wish(id)).collect();
    if reorder {
        let centre = |&(id, x): &(usize, f64)| (x + cells[id].width / 2.0).round() as i64;
        wishes.sort_by_key(centre);
        *row = wishes.iter().map(|&(id, _)| id).collect();
    }
    // Isotonic regression: cells that would overlap are pooled, and move by their mean wish.
    let (mut pools, mut packed) = (Vec::<(f64, usize)>::new(), 0.0);
    for (id, wish) in wishes {
        cells[id].x = packed;
        let (mut sum, mut count) = (wish - packed, 1);
        while let Some((more, others)) = pools.pop_if(|(last, n)| *last / *n as f64 > sum / count as f64) {
            (sum, count) = (sum + more, count + others);
        }
        pools.push((sum, count));
        packed += cells[id].width + gap;
    }
    let shifts = pools.into_iter().flat_map(|(sum, count)| std::iter::repeat_n(sum / count as f64, count));
    for (&id, shift) in row.iter().zip(shifts) {
        cells[id].x += shift;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_run_downwards_and_blocks_do_not_overlap() {
        let mut rng = fastrand::Rng::with_seed(1);
        let size = |rng: &mut fastrand::Rng| Point { x: 10.0 + 90.0 * rng.f64(), y: 10.0 + 40.0 * rng.f64() };
        let blocks: Vec<_> = (0..60).map(|_| Block { size: size(&mut rng), row: Row::Any }).collect();
        let links: Vec<_> =
            (2..120).map(|i| Link { from: (rng.usize(..i / 2), 5.0), to: (i / 2, 5.0) }).collect();
        let layout = arrange(&blocks, &links, Point { x: 4.0, y: 4.0 }).unwrap();

        assert!(layout.routes.iter().all(|route| route.is_sorted_by(|a, b| a.y <= b.y + 1e-9)));
        let boxes: Vec<_> = layout.corners.iter().zip(&blocks).collect();
        for (index, &(a, block)) in boxes.iter().enumerate() {
            assert!(a.x >= 0.0 && a.x + block.size.x <= layout.size.x + 1e-9);
            for &(b, other) in &boxes[..index] {
                let apart_in_x = a.x + block.size.x < b.x || b.x + other.size.x < a.x;
                assert!(apart_in_x || a.y + block.size.y < b.y || b.y + other.size.y < a.y);
            }
        }
    }
}
