//! What stands between the brackets in an item's name.

use super::item_text;
use finback_workflow::Fan;
use finback_workflow::expression::Json;
use std::collections::HashSet;

/// Items are named by their values if those are this short, and all differ.
const VALUE_CHARS: usize = 64;
const COMBINATION_CHARS: usize = 160;

#[derive(Debug)]
pub(super) enum Naming {
    Number,
    Value,
    /// As in `depth=2,rate=0.1`, with the names in this order.
    Combination(Vec<String>),
}

impl Naming {
    pub fn of(fan: Option<&Fan>, values: &[Json]) -> Self {
        let (naming, max_chars) = match fan {
            Some(Fan::Matrix(lists)) => {
                (Self::Combination(lists.iter().map(|(name, _)| name.clone()).collect()), COMBINATION_CHARS)
            }
            _ if values.iter().all(Json::is_scalar) => (Self::Value, VALUE_CHARS),
            _ => return Self::Number,
        };
        let mut labels = HashSet::new();
        let mut is_usable = |label: String| {
            let is_plain = label.chars().nth(max_chars).is_none() && !label.contains(char::is_control);
            is_plain && !label.is_empty() && labels.insert(label)
        };
        if values.iter().all(|value| is_usable(naming.label(0, value))) { naming } else { Self::Number }
    }

    pub fn label(&self, place: usize, value: &Json) -> String {
        match (self, value) {
            (Self::Number, _) => (place + 1).to_string(),
            (Self::Combination(names), Json::Object(entries)) => {
                let pairs =
                    names.iter().filter_map(|name| Some(format!("{name}={}", item_text(entries.get(name)?))));
                pairs.collect::<Vec<_>>().join(",")
            }
            _ => item_text(value),
        }
    }

    /// The place of the item with this label.
    pub fn find(&self, label: &str, values: &[Json]) -> Option<usize> {
        let parsed = Json::parse(label).ok();
        // This rules out nearly all items without making their labels.
        let may_match = |place: usize, value: &Json| match (self, value) {
            (Self::Number, _) => label.parse() == Ok(place + 1),
            (_, Json::String(text)) => text == label,
            (_, Json::Object(_) | Json::Digits(_)) => true,
            (_, value) => parsed.as_ref() == Some(value),
        };
        (0..values.len())
            .find(|&place| may_match(place, &values[place]) && self.label(place, &values[place]) == label)
    }
}
