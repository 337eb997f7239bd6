//! Checks how stored workflows start each other, through `after` and through calls.

use crate::Projects;
use finback_workflow::{Name, Project, Workflow, limits};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

/// For each workflow, those whose runs one of its own leads to.
type Edges<'a> = BTreeMap<&'a Name, Vec<&'a Name>>;

/// A copy of the workflows of all projects, since a loop can pass through several.
pub struct Network {
    pub(crate) workflows: BTreeMap<Name, Arc<Workflow>>,
    pub projects: Projects,
}

impl Network {
    pub fn add(&mut self, workflow: Arc<Workflow>) {
        self.workflows.insert(workflow.name.clone(), workflow);
    }

    pub fn remove(&mut self, name: &Name) {
        self.workflows.remove(name);
    }

    /// Refuses workflows that would start each other for ever, or too many at once. The error names only what `asker`
    /// may know of.
    pub fn check(&self, asker: &Project) -> Result<(), String> {
        let shown = |name: &Name| {
            if self.projects.may_use(asker, name) {
                name.seen_from(asker)
            } else {
                "(another project's)".into()
            }
        };
        let mut followers = Edges::new();
        for (follower, source) in self.edges(Workflow::sources) {
            followers.entry(source).or_default().push(follower);
        }
        if followers.is_empty() {
            return Ok(());
        }
        if let Some((source, _)) = followers.iter().find(|(_, names)| names.len() > limits::FOLLOWERS) {
            return Err(format!(
                "more than the limit of {} workflows would run after `{}`; let some run after others",
                limits::FOLLOWERS,
                shown(source)
            ));
        }

        // A called run starts its followers too.
        let mut edges = followers.clone();
        for (caller, called) in self.edges(Workflow::called) {
            edges.entry(caller).or_default().push(called);
        }
        let outside_loops = depths(&edges);
        for (&source, names) in followers.iter().filter(|(source, _)| !outside_loops.contains_key(*source)) {
            if let Some(path) = path_to(source, names, &edges) {
                let path: Vec<_> = [source].into_iter().chain(path).map(shown).collect();
                return Err(format!(
                    "these workflows would start each other for ever: {}; take out one `after`",
                    path.join(" → ")
                ));
            }
        }
        match depths(&followers).into_iter().filter(|&(_, depth)| depth >= limits::CHAIN).min() {
            Some((name, _)) => Err(format!(
                "`{}` would end a chain of more than the limit of {} workflows; join some",
                shown(name),
                limits::CHAIN
            )),
            None => Ok(()),
        }
    }

    /// Each workflow, with each that it `uses` and may use.
    fn edges(&self, uses: fn(&Workflow) -> BTreeSet<&Name>) -> impl Iterator<Item = (&Name, &Name)> {
        let all =
            self.workflows.values().flat_map(move |it| uses(it).into_iter().map(|used| (&it.name, used)));
        all.filter(|(user, used)| self.projects.may_use(&user.project, used))
    }
}

/// The length of the longest path to each workflow that is neither in a loop nor below one.
fn depths<'a>(edges: &Edges<'a>) -> HashMap<&'a Name, usize> {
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
fn path_to<'a>(goal: &'a Name, starts: &[&'a Name], edges: &Edges<'a>) -> Option<Vec<&'a Name>> {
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
            (workflow.name.clone(), Arc::new(workflow))
        };
        let workflows = workflows.into_iter().map(parse).collect();
        Network { workflows, projects: Projects::default() }.check(&Project::DEFAULT)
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
