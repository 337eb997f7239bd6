//! The files that an attempt is given, and where it has left others.

use crate::{Blob, Digest, TaskKey, Ticket};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

/// A folder on a worker in which a run's tasks have left files.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Folder {
    pub worker: Arc<str>,
    pub path: String,
}

/// Hashes of what a cached task reads and makes in a folder that it shares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskState {
    pub inputs: Digest,
    pub artifacts: Digest,
}

/// A workflow's files, or the artifacts of one attempt. It has a meaning only within its list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub blob: Blob,
    /// The task and the attempt whose artifacts these are; `None` for the workflow's files, which other runs will want too.
    pub maker: Option<(TaskKey, Ticket)>,
    /// The task's name, for messages.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub name: Arc<str>,
    /// The inputs directly above this one, all of which come earlier in the list. `None` means the previous one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub above: Option<Positions>,
}

impl Input {
    /// How many inputs two lists share at their start.
    pub fn common_start(first: &[Self], second: &[Self]) -> usize {
        if std::ptr::eq(first, second) {
            return first.len();
        }
        first.iter().zip(second).take_while(|(one, other)| one == other).count()
    }

    /// The inputs directly above this one, given that it is at `position` in its list.
    pub fn directly_above(&self, position: u32) -> Positions {
        self.above.clone().unwrap_or_else(|| Positions::before(position))
    }
}

/// A set of positions in a list. It is kept as sorted ranges, so that the items of a task cost as little as one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "Vec<(u32, u32)>")]
pub struct Positions(Vec<(u32, u32)>);

impl Positions {
    /// The one position before this, or none at the start of a list.
    pub fn before(position: u32) -> Self {
        Self::from_iter(Some(position.saturating_sub(1)..position))
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<u32>> {
        self.0.iter().map(|&(start, end)| start..end)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, position: u32) -> bool {
        let later = self.0.partition_point(|&(_, end)| end <= position);
        self.0.get(later).is_some_and(|&(start, _)| start <= position)
    }
}

impl From<Vec<(u32, u32)>> for Positions {
    fn from(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.retain(|(start, end)| start < end);
        ranges.sort_unstable();
        let mut merged: Vec<(u32, u32)> = Vec::new();
        for (start, end) in ranges {
            match merged.last_mut() {
                Some((_, last_end)) if start <= *last_end => *last_end = end.max(*last_end),
                _ => merged.push((start, end)),
            }
        }
        Self(merged)
    }
}

impl FromIterator<Range<u32>> for Positions {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(ranges: I) -> Self {
        Self::from(ranges.into_iter().map(|range| (range.start, range.end)).collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_merged_however_they_arrive() {
        let positions: Positions = serde_json::from_str("[[7,9],[0,2],[5,4],[2,3],[7,8]]").unwrap();
        assert_eq!(serde_json::to_string(&positions).unwrap(), "[[0,3],[7,9]]");
        let members: Vec<_> = (0..10).filter(|&position| positions.contains(position)).collect();
        assert_eq!(members, [0, 1, 2, 7, 8]);
    }

    #[test]
    fn an_input_without_an_order_follows_the_one_before_it() {
        let stored = format!(r#"{{"blob":{{"id":"{}","bytes":1}},"maker":null}}"#, "0".repeat(64));
        let input: Input = serde_json::from_str(&stored).unwrap();
        assert!(input.directly_above(0).is_empty());
        assert!(input.directly_above(3).ranges().eq(Some(2..3)));
    }
}
