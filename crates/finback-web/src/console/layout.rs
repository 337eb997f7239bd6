//! Lays out a graph in columns from left to right, with each node near its neighbours. Apart from sorting, the work
//! is linear in the nodes and edges, and the same graph always looks the same.

use std::collections::{BTreeSet, HashMap};

pub const NODE_HEIGHT: f64 = 48.0;
const NODE_PITCH: f64 = NODE_HEIGHT + 12.0;
/// The height of a lane, which is where an edge passes through a column.
const LANE_PITCH: f64 = 14.0;
const COLUMN_GAP: f64 = 52.0;
const WRAP_GAP: f64 = 10.0;
const MARGIN: f64 = 20.0;
const SWEEPS: usize = 6;
/// In a larger graph, edges pass beneath nodes and tall columns are wrapped.
const MAX_NODES_ROUTED: usize = 200;
const MAX_ROWS_UNROUTED: usize = 40;

#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub left: f64,
    pub middle: f64,
    pub width: f64,
    pub column: usize,
}

/// A part of one or more edges from `source`.
pub struct Segment {
    pub source: usize,
    /// The node where the segment ends, or `None` if it ends in a lane.
    pub target: Option<usize>,
    pub from: Position,
    pub to: Position,
}

pub struct Layout {
    pub nodes: Vec<Position>,
    pub segments: Vec<Segment>,
    pub width: f64,
    pub height: f64,
}

/// Lays out nodes of the given widths. Every edge must lead to a later node.
pub fn arrange(widths: &[f64], edges: &BTreeSet<(usize, usize)>) -> Layout {
    let count = widths.len();
    let is_routed = widths.len() <= MAX_NODES_ROUTED;
    let mut positions: Vec<_> = widths
        .iter()
        .zip(columns_of(count, edges))
        .map(|(&width, column)| Position { width, column, ..Position::default() })
        .collect();
    // Edges from one node share their lanes, which come after the nodes in `positions`.
    let mut lanes = HashMap::new();
    let mut links = BTreeSet::new();
    for &(source, target) in edges {
        let mut from = source;
        if is_routed {
            for column in positions[source].column + 1..positions[target].column {
                let lane = *lanes.entry((source, column)).or_insert(positions.len());
                if lane == positions.len() {
                    positions.push(Position { column, ..Position::default() });
                }
                links.insert((source, from, lane));
                from = lane;
            }
        }
        links.insert((source, from, target));
    }

    let mut columns =
        vec![Vec::new(); positions.iter().map(|position| position.column + 1).max().unwrap_or(0)];
    for (index, position) in positions.iter().enumerate() {
        columns[position.column].push(index);
    }
    let mut before = vec![Vec::new(); positions.len()];
    let mut after = vec![Vec::new(); positions.len()];
    for &(_, from, to) in &links {
        before[to].push(from);
        after[from].push(to);
    }
    let pitch = |index: usize| if index < count { NODE_PITCH } else { LANE_PITCH };
    for _ in 0..SWEEPS {
        for column in &mut columns {
            settle(column, &before, &mut positions, pitch);
        }
        for column in columns.iter_mut().rev() {
            settle(column, &after, &mut positions, pitch);
        }
    }
    for column in &mut columns {
        settle(column, &before, &mut positions, pitch);
    }

    let mut left = MARGIN;
    for column in &columns {
        let width = column.iter().map(|&index| positions[index].width).fold(0.0, f64::max);
        let wraps = if is_routed { 1 } else { column.len().div_ceil(MAX_ROWS_UNROUTED).max(1) };
        for (position, &index) in column.iter().enumerate() {
            positions[index].left = left + (position % wraps) as f64 * (width + WRAP_GAP);
            positions[index].width = width;
            if !is_routed {
                positions[index].middle = (position / wraps) as f64 * NODE_PITCH;
            }
        }
        left += wraps as f64 * (width + WRAP_GAP) - WRAP_GAP + COLUMN_GAP;
    }
    let top = positions.iter().map(|position| position.middle).fold(f64::INFINITY, f64::min)
        - NODE_HEIGHT / 2.0
        - MARGIN;
    for position in &mut positions {
        position.middle = (position.middle - top).round();
    }

    let height =
        positions.iter().map(|position| position.middle).fold(0.0, f64::max) + NODE_HEIGHT / 2.0 + MARGIN;
    let segment = |(source, from, to): (usize, usize, usize)| Segment {
        source,
        target: (to < count).then_some(to),
        from: positions[from],
        to: positions[to],
    };
    Layout {
        segments: links.into_iter().map(segment).collect(),
        nodes: positions[..count].into(),
        width: left - COLUMN_GAP + MARGIN,
        height,
    }
}

/// Each node's column: as far left as its needs allow, but a node without any stands just before the first that needs it.
fn columns_of(count: usize, edges: &BTreeSet<(usize, usize)>) -> Vec<usize> {
    let mut columns = vec![0; count];
    for &(from, to) in edges {
        columns[to] = columns[to].max(columns[from] + 1);
    }
    let first_use = |node: usize| edges.range((node, 0)..(node + 1, 0)).map(|&(_, to)| columns[to] - 1).min();
    (0..count)
        .map(|node| if columns[node] == 0 { first_use(node).unwrap_or(0) } else { columns[node] })
        .collect()
}

/// Members of a column that would overlap, and so move as one.
struct Block {
    sum_of_shifts: f64,
    size: usize,
}

impl Block {
    /// The block moves by the mean of what its members want.
    fn shift(&self) -> f64 {
        self.sum_of_shifts / self.size as f64
    }
}

/// Sorts a column by where its members' neighbours are, and puts each as near to them as the others allow.
fn settle(
    column: &mut [usize],
    neighbours: &[Vec<usize>],
    positions: &mut [Position],
    pitch: impl Fn(usize) -> f64,
) {
    let ideal_middle = |index: usize| match &neighbours[index][..] {
        [] => positions[index].middle,
        near => near.iter().map(|&other| positions[other].middle).sum::<f64>() / near.len() as f64,
    };
    let mut ideals: Vec<_> = column.iter().map(|&index| (ideal_middle(index), index)).collect();
    ideals.sort_by(|(a, _), (b, _)| a.total_cmp(b));

    // The members are stacked without gaps, and then each block is shifted from there.
    let mut blocks = Vec::<Block>::new();
    let mut offsets = Vec::new();
    let mut offset = 0.0;
    for &(ideal, index) in &ideals {
        offsets.push(offset + pitch(index) / 2.0);
        let mut block = Block { sum_of_shifts: ideal - offset - pitch(index) / 2.0, size: 1 };
        offset += pitch(index);
        while let Some(above) = blocks.pop_if(|above| above.shift() > block.shift()) {
            block.sum_of_shifts += above.sum_of_shifts;
            block.size += above.size;
        }
        blocks.push(block);
    }
    let shifts = blocks.iter().flat_map(|block| std::iter::repeat_n(block.shift(), block.size));
    for (row, shift) in shifts.enumerate() {
        let (_, index) = ideals[row];
        column[row] = index;
        positions[index].middle = shift + offsets[row];
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn nodes_keep_apart_and_edges_lead_to_the_right(count in prop_oneof![1..30usize, 190..230usize], pairs: Vec<(u8, u8)>) {
            let pairs = pairs.into_iter().map(|(a, b)| (usize::from(a) % count, usize::from(b) % count));
            let edges: BTreeSet<_> = pairs.filter(|(a, b)| a < b).collect();
            let Layout { nodes, segments, width, height } = arrange(&vec![100.0; count], &edges);
            for (index, a) in nodes.iter().enumerate() {
                prop_assert!(a.left > 0.0 && a.left + a.width < width && a.middle > NODE_HEIGHT / 2.0 && a.middle < height);
                prop_assert!(nodes[..index].iter().all(|b| (a.left - b.left).abs() > 100.0 || (a.middle - b.middle).abs() > NODE_HEIGHT));
            }
            prop_assert!(segments.iter().all(|it| it.from.left + it.from.width < it.to.left));
            prop_assert_eq!(segments.iter().filter_map(|it| Some((it.source, it.target?))).collect::<BTreeSet<_>>(), edges);
        }
    }
}
