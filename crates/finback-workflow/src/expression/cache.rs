//! Keeps what many tasks would each work out anew, such as the parsed list from which every item takes its entry.

use super::parser::Node;
use super::value::Number;
use super::{Json, Reference, Value};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

/// A value that took less to work out is not worth keeping.
const MIN_SPENT_BYTES: usize = 1 << 10;
const MAX_BYTES: usize = 32 << 20;

/// The values of parts of expressions that name only parameters and outputs. Its owner must drop it when those change.
#[derive(Debug, Default)]
pub struct Cache {
    entries: RefCell<HashMap<String, Arc<Computed>>>,
    bytes: Cell<usize>,
}

#[derive(Debug)]
pub(super) struct Computed {
    pub value: Value,
    /// What working it out has counted against the limits. Each use counts that again, so the cache changes no result.
    pub spent_bytes: usize,
    places: OnceLock<HashMap<Likeness, Vec<u32>>>,
}

/// Values that `==` finds equal have the same likeness, unless one is a boolean or a date.
#[derive(Debug, PartialEq, Eq, Hash)]
enum Likeness {
    Number(u64),
    Text(String),
    Other,
}

impl Cache {
    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub(super) fn get(&self, key: &str) -> Option<Arc<Computed>> {
        self.entries.borrow().get(key).cloned()
    }

    pub(super) fn keep(&self, key: String, computed: &Arc<Computed>) {
        // The places of a list's items may come to take twice as much as the list.
        let bytes = key.len() + 3 * computed.value.bytes();
        if computed.spent_bytes < MIN_SPENT_BYTES || bytes > MAX_BYTES {
            return;
        }
        if self.bytes() + bytes > MAX_BYTES {
            self.entries.take();
            self.bytes.set(0);
        }
        self.entries.borrow_mut().insert(key, computed.clone());
        self.bytes.update(|total| total + bytes);
    }
}

impl Computed {
    pub fn new(value: Value, spent_bytes: usize) -> Self {
        Self { value, spent_bytes, places: OnceLock::new() }
    }

    /// The items of this list that may be equal to `wanted`.
    pub fn candidates(&self, wanted: &Value) -> Vec<&Json> {
        let Value::Json(Json::Array(items)) = &self.value else { return Vec::new() };
        let likeness = Likeness::of(wanted);
        if likeness == Likeness::Other {
            return items.iter().collect();
        }
        let places = self.places.get_or_init(|| {
            let mut places: HashMap<_, Vec<u32>> = HashMap::new();
            for (place, item) in (0..).zip(items) {
                places.entry(Likeness::of(&item.clone().into())).or_default().push(place);
            }
            places
        });
        let alike = [likeness, Likeness::Other].into_iter().filter_map(|likeness| places.get(&likeness));
        alike.flatten().map(|&place| &items[place as usize]).collect()
    }
}

impl Likeness {
    fn of(value: &Value) -> Self {
        match (value, value.as_number().map(Number::real)) {
            // Adding zero makes one value of 0 and -0.
            (_, Some(number)) => Self::Number((number + 0.0).to_bits()),
            (Value::Json(Json::String(text)), None) => Self::Text(text.clone()),
            _ => Self::Other,
        }
    }
}

/// The key under which the node's value may be kept, if it names a parameter or an output, and nothing that varies.
pub(super) fn key_of(node: &Node) -> Option<String> {
    let mut names_data = false;
    let key = spell(node, &mut names_data)?;
    names_data.then_some(key)
}

fn spell(node: &Node, names_data: &mut bool) -> Option<String> {
    let (head, operands): (&str, &[Node]) = match node {
        Node::Literal(value) => return Some(format!("{value:?}")),
        Node::Name(Reference::Item | Reference::Secret(_) | Reference::State(_) | Reference::ExitCode(_)) => {
            return None;
        }
        Node::Name(reference) => {
            *names_data |=
                matches!(reference, Reference::Param(_) | Reference::Output { .. } | Reference::Result(_));
            return Some(format!("{reference:?}"));
        }
        Node::List(nodes) => ("[]", nodes),
        Node::Index(nodes) => (".", &nodes[..]),
        Node::Not(node) => ("not", std::slice::from_ref(node)),
        Node::IsDefined(node) => ("is defined", std::slice::from_ref(node)),
        Node::Binary(operator, nodes) => (operator, &nodes[..]),
        Node::Choice(nodes) => ("if", &nodes[..]),
        Node::Filter(filter, nodes) => (filter.name, nodes),
    };
    let operands: Option<Vec<_>> = operands.iter().map(|node| spell(node, names_data)).collect();
    Some(format!("{head}({})", operands?.join(",")))
}

#[cfg(test)]
mod tests {
    use super::super::{Cost, Expression, Fault, Scope};
    use super::*;

    struct Counting {
        cache: Option<Cache>,
        item: RefCell<Json>,
        reads: Cell<usize>,
        bytes: Cell<usize>,
    }

    impl Scope for Counting {
        fn get(&self, reference: &Reference) -> Result<Value, Fault> {
            if *reference == Reference::Item {
                return Ok(self.item.borrow().clone().into());
            }
            self.reads.update(|reads| reads + 1);
            Ok(format!(r#"[3, "07", 1.50, "a", null, -0.0, [1], "{}"]"#, "x".repeat(2000)).into())
        }

        fn spend(&self, cost: Cost) -> Result<(), Fault> {
            self.bytes.update(|bytes| bytes + cost.bytes);
            Ok(())
        }

        fn cache(&self) -> Option<&Cache> {
            self.cache.as_ref()
        }
    }

    /// The results for several items, the bytes that were counted, and how often the parameter was read.
    fn evaluate(source: &str, cache: Option<Cache>) -> (String, usize, usize) {
        let scope = Counting { cache, item: Json::Null.into(), reads: 0.into(), bytes: 0.into() };
        let (expression, _) = Expression::new(source).unwrap();
        let mut results = Vec::new();
        for item in r#"0 3 7 "3" "7" "07" 1.5 "a" "b" null [1] true"#.split(' ') {
            scope.item.replace(Json::parse(item).unwrap());
            results.push(
                expression.evaluate(&scope).map_or("!".into(), |value| format!("{:.3}", value.to_string())),
            );
        }
        (results.join(" "), scope.bytes.get(), scope.reads.get())
    }

    #[test]
    fn a_list_is_read_once_for_all_items_and_gives_what_it_would_without_the_cache() {
        for (source, expected) in [
            ("params.list[item]", "3 a xxx a xxx xxx ! ! ! ! ! !"),
            ("(params.list | from_json)[item]", "3 a xxx a xxx xxx ! ! ! ! ! !"),
            ("item in params.list", "tru tru tru tru fal tru tru tru fal tru tru tru"),
            ("item ~ params.list | length", "08 38 78 38 78 078 1.5 a8 b8 nul [1] tru"),
        ] {
            let (results, bytes, reads) = evaluate(source, Some(Cache::default()));
            assert_eq!((results.as_str(), reads), (expected, 1), "{source}");
            assert_eq!(evaluate(source, None), (results, bytes, 12), "{source}");
        }
    }
}
