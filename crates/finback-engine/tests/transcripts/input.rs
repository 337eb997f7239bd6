//! One input of a transcript: a verb, plain words, `name=value` pairs, and at times a file.

use finback_workflow::{Name, Project, Variables};

pub struct Input {
    pub verb: String,
    pub words: Vec<String>,
    pub pairs: Variables,
    pub file: String,
}

impl Input {
    pub fn new(line: &str, file: String) -> Self {
        let mut parts = shlex::split(line).unwrap().into_iter();
        let mut input =
            Self { verb: parts.next().unwrap(), words: Vec::new(), pairs: Variables::new(), file };
        for part in parts {
            if let Some((name, value)) = part.split_once('=') {
                input.pairs.insert(name.into(), value.into());
            } else {
                input.words.push(part);
            }
        }
        input
    }

    pub fn has(&self, word: &str) -> bool {
        self.words.iter().any(|other| other == word)
    }

    pub fn get(&self, name: &str) -> Option<String> {
        self.pairs.get(name).cloned()
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.pairs.get(name).map(|value| value.parse().unwrap())
    }

    /// The project that `in=` names.
    pub fn project(&self) -> Project {
        self.get("in").map(|name| name.parse().unwrap()).unwrap_or_default()
    }

    /// The pairs that are no options, such as parameters, outputs or labels.
    pub fn pairs_except(&self, options: &[&str]) -> Variables {
        let mut pairs = self.pairs.clone();
        pairs.retain(|name, _| !options.contains(&name.as_str()));
        pairs
    }
}

pub fn name(word: &str) -> Name {
    let (project, local) = word.split_once('/').unwrap_or(("default", word));
    project.parse::<Project>().unwrap().name(local)
}
