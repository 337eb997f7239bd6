//! Checks how stored workflows start each other, through `after` and through calls.

use finback_workflow::{Workflow, limits};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

/// For each workflow, those whose runs one of its own leads to.
type Edges<'a> = BTreeMap<&'a str, Vec<&'a str>>;

pub fn check(workflows: &BTreeMap<String, Arc<Workflow>>) -> Result<(), String> {
    let mut followers = Edges::new();
    for workflow in workflows.values() {
        for source in workflow.sources() {
            followers.entry(source).or_default().push(&workflow.name);
        }
    }
    if followers.is_empty() {
        return Ok(());
    }
    if let Some((source, _)) = followers.iter().find(|(_, names)| names.len() > limits::FOLLOWERS) {
        return Err(format!(
            "more than the limit of {} workflows would run after `{source}`; let some run after others",
            limits::FOLLOWERS
        ));
    }

    // A called run starts its followers too.
    let mut edges = followers.clone();
    for workflow in workflows.values() {
        edges.entry(&workflow.name).or_default().extend(workflow.called());
    }
    let outside_loops = depths(&edges);
    for (&source, names) in followers.iter().filter(|(source, _)| !outside_loops.contains_key(*source)) {
        if let Some(path) = path_to(source, names, &edges) {
            return Err(format!(
                "these workflows would start each other for ever: {source} → {}; take out one `after`",
                path.join(" → ")
            ));
        }
    }
    match depths(&followers).into_iter().filter(|&(_, depth)| depth >= limits::CHAIN).min() {
        Some((name, _)) => Err(format!(
            "`{name}` would end a chain of more than the limit of {} workflows; join some",
            limits::CHAIN
        )),
        None => Ok(()),
    }
}

/// The length of the longest path to each workflow that is neither in a loop nor below one.
fn depths<'a>(edges: &Edges<'a>) -> HashMap<&'a str, usize> {
    let mut unmet = HashMap::<_, usize>::new();
    for &target in edges.values().flatten() {
        *unmet.entry(target).or_default() += 1;
    }
    let mut ready: VecDeque<_> =
        edges.keys().filter(|name| !unmet.contains_key(*name)).map(|&name| (name, 0)).collect();
    let mut depths = HashMap::new();
    while let Some((name, depth)) = ready.pop_front() {
        depths.insert(name, depth);
        for &target in edges.get(name).into_iter().flatten() {
            let count = unmet.entry(target).or_default();
            *count -= 1;
            if *count == 0 {
                ready.push_back((target, depth + 1));
            }
        }
    }
    depths
}

/// The shortest path from one of `starts` to `goal`.
fn path_to<'a>(goal: &'a str, starts: &[&'a str], edges: &Edges<'a>) -> Option<Vec<&'a str>> {
    let mut reached_from: HashMap<_, _> = starts.iter().map(|&start| (start, None)).collect();
    let mut queue = VecDeque::from_iter(starts.iter().copied());
    while !reached_from.contains_key(goal) {
        let name = queue.pop_front()?;
        for &next in edges.get(name).into_iter().flatten() {
            reached_from.entry(next).or_insert_with(|| {
                queue.push_back(next);
                Some(name)
            });
        }
    }
    let mut path: Vec<_> = std::iter::successors(Some(goal), |name| reached_from[name]).collect();
    path.reverse();
    Some(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each workflow is its name, the one that it runs after, and the one that it calls.
    fn check_all<T: AsRef<str>>(workflows: impl IntoIterator<Item = [T; 3]>) -> Result<(), String> {
        let parse = |parts: [T; 3]| {
            let [name, source, called] = parts.each_ref().map(AsRef::as_ref);
            let triggers =
                if source.is_empty() { String::new() } else { format!("triggers: {{after: {source}}}") };
            let task = if called.is_empty() { "run: x".into() } else { format!("workflow: {called}") };
            let workflow =
                finback_workflow::parse(&format!("{triggers}\ntasks: {{t: {{{task}}}}}"), name, &[]).unwrap();
            (name.to_owned(), Arc::new(workflow))
        };
        check(&workflows.into_iter().map(parse).collect())
    }

    #[test]
    fn a_loop_is_refused_if_an_after_is_part_of_it() {
        assert!(
            check_all([["a", "c", ""], ["b", "a", ""], ["c", "b", ""]])
                .unwrap_err()
                .contains("a → b → c → a;")
        );
        assert!(check_all([["a", "", ""], ["b", "a", "a"]]).unwrap_err().contains("a → b → a;"));
        assert_eq!(check_all([["a", "", "b"], ["b", "", "a"], ["c", "b", ""]]), Ok(()));
        assert_eq!(check_all([["a", "", "b"], ["b", "a", ""]]), Ok(()));
    }

    #[test]
    fn chains_and_followers_have_limits() {
        let chain = |length| {
            check_all((1..length).map(|n: usize| [format!("w{n}"), format!("w{}", n - 1), String::new()]))
        };
        assert_eq!(chain(limits::CHAIN), Ok(()));
        assert!(chain(limits::CHAIN + 1).unwrap_err().contains("`w100` would end a chain"));
        let many = (0..=limits::FOLLOWERS).map(|n| [format!("w{n}"), "source".into(), String::new()]);
        assert!(check_all(many).unwrap_err().contains("would run after `source`"));
    }
}
