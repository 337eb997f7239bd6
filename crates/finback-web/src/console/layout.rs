//! Where the nodes of a graph go: in columns from left to right, each near its neighbours. The work is linear in
//! the nodes and edges but for sorting, and the same graph always looks the same.

use std::collections::{BTreeSet, HashMap};

pub const NODE_HEIGHT: f64 = 48.0;
const NODE_PITCH: f64 = NODE_HEIGHT + 12.0;
/// The room of an edge that passes through a column.
const LANE_PITCH: f64 = 14.0;
const COLUMN_GAP: f64 = 52.0;
const WRAP_GAP: f64 = 10.0;
const MARGIN: f64 = 20.0;
const SWEEPS: usize = 6;
/// In a larger graph, edges pass beneath nodes and tall columns are wrapped.
const MAX_NODES_ROUTED: usize = 200;
const MAX_ROWS_UNROUTED: usize = 40;

#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub left: f64,
    pub middle: f64,
    pub width: f64,
    pub column: usize,
}

/// A part of one or more edges from `source`.
pub struct Segment {
    pub source: usize,
    /// `None` if it ends in a lane.
    pub target: Option<usize>,
    pub from: Place,
    pub to: Place,
}

pub struct Layout {
    pub nodes: Vec<Place>,
    pub segments: Vec<Segment>,
    pub width: f64,
    pub height: f64,
}

/// Every edge must lead to a later node.
pub fn arrange(widths: &[f64], edges: &BTreeSet<(usize, usize)>) -> Layout {
    let count = widths.len();
    let is_routed = widths.len() <= MAX_NODES_ROUTED;
    let mut places: Vec<_> = widths
        .iter()
        .zip(columns_of(count, edges))
        .map(|(&width, column)| Place { width, column, ..Place::default() })
        .collect();
    // Edges from one node share their lanes, which come after the nodes in `places`.
    let mut lanes = HashMap::new();
    let mut links = BTreeSet::new();
    for &(source, target) in edges {
        let mut from = source;
        for column in (places[source].column + 1..places[target].column).filter(|_| is_routed) {
            let lane = *lanes.entry((source, column)).or_insert(places.len());
            places.resize(places.len().max(lane + 1), Place { column, ..Place::default() });
            links.insert((source, std::mem::replace(&mut from, lane), lane));
        }
        links.insert((source, from, target));
    }

    let mut columns = vec![Vec::new(); places.iter().map(|place| place.column + 1).max().unwrap_or(0)];
    for (index, place) in places.iter().enumerate() {
        columns[place.column].push(index);
    }
    let mut before = vec![Vec::new(); places.len()];
    let mut after = vec![Vec::new(); places.len()];
    for &(_, from, to) in &links {
        before[to].push(from);
        after[from].push(to);
    }
    let pitch = |index: usize| if index < count { NODE_PITCH } else { LANE_PITCH };
    for _ in 0..SWEEPS {
        for column in &mut columns {
            settle(column, &before, &mut places, pitch);
        }
        for column in columns.iter_mut().rev() {
            settle(column, &after, &mut places, pitch);
        }
    }
    for column in &mut columns {
        settle(column, &before, &mut places, pitch);
    }

    let mut left = MARGIN;
    for column in &columns {
        let width = column.iter().map(|&index| places[index].width).fold(0.0, f64::max);
        let wraps = if is_routed { 1 } else { column.len().div_ceil(MAX_ROWS_UNROUTED).max(1) };
        for (place, &index) in column.iter().enumerate() {
            places[index].left = left + (place % wraps) as f64 * (width + WRAP_GAP);
            places[index].width = width;
            if !is_routed {
                places[index].middle = (place / wraps) as f64 * NODE_PITCH;
            }
        }
        left += wraps as f64 * (width + WRAP_GAP) - WRAP_GAP + COLUMN_GAP;
    }
    let top =
        places.iter().map(|place| place.middle).fold(f64::INFINITY, f64::min) - NODE_HEIGHT / 2.0 - MARGIN;
    for place in &mut places {
        place.middle = (place.middle - top).round();
    }

    let height = places.iter().map(|place| place.middle).fold(0.0, f64::max) + NODE_HEIGHT / 2.0 + MARGIN;
    let segment = |(source, from, to): (usize, usize, usize)| Segment {
        source,
        target: (to < count).then_some(to),
        from: places[from],
        to: places[to],
    };
    Layout {
        segments: links.into_iter().map(segment).collect(),
        nodes: places[..count].into(),
        width: left - COLUMN_GAP + MARGIN,
        height,
    }
}

/// As far left as its needs allow, but a node without any stands just before the first that needs it.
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

/// Sorts a column by where its members' neighbours are, and puts each as near to them as the others allow.
fn settle(
    column: &mut [usize],
    neighbours: &[Vec<usize>],
    places: &mut [Place],
    pitch: impl Fn(usize) -> f64,
) {
    let wish = |index: usize| match &neighbours[index][..] {
        [] => places[index].middle,
        near => near.iter().map(|&other| places[other].middle).sum::<f64>() / near.len() as f64,
    };
    let mut wishes: Vec<_> = column.iter().map(|&index| (wish(index), index)).collect();
    wishes.sort_by(|a, b| a.0.total_cmp(&b.0));

    // Members that would overlap move as one block, which stands at the mean of their wishes.
    let mut blocks = Vec::<(f64, usize)>::new();
    let mut offsets = Vec::new();
    let mut offset = 0.0;
    for &(wish, index) in &wishes {
        offsets.push(offset + pitch(index) / 2.0);
        let mut block = (wish - offset - pitch(index) / 2.0, 1);
        offset += pitch(index);
        while let Some(above) = blocks.pop_if(|above| above.0 / above.1 as f64 > block.0 / block.1 as f64) {
            block = (above.0 + block.0, above.1 + block.1);
        }
        blocks.push(block);
    }
    let shifts = blocks.into_iter().flat_map(|(sum, size)| std::iter::repeat_n(sum / size as f64, size));
    for (place, shift) in shifts.enumerate() {
        column[place] = wishes[place].1;
        places[column[place]].middle = shift + offsets[place];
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
