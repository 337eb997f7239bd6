//! Patterns such as `out/**/*.csv`. They are matched one name at a time, so that names need not be UTF-8.

use crate::{Kind, RelPath, Tree};
use anyhow::{Context, ensure};
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

pub(crate) const MAX_ENTRIES: usize = 1_000_000;
/// As in a shell, a wildcard leaves out hidden files.
const VISIBLE: glob::MatchOptions = glob::MatchOptions {
    require_literal_leading_dot: true,
    require_literal_separator: true,
    case_sensitive: true,
};

pub struct Pattern {
    source: String,
    parts: Vec<Part>,
}

enum Part {
    Name(String),
    Wildcard(glob::Pattern),
    /// `**`, which stands for any number of folders.
    Folders,
}

/// A folder in which a pattern is searched for. Paths are relative to it.
pub(crate) trait SearchRoot {
    fn exists(&self, path: &Path) -> bool;
    /// Whether `**` descends into the path.
    fn is_subfolder(&self, path: &Path) -> bool;
    fn names(&self, folder: &Path) -> io::Result<Vec<OsString>>;
}

impl Pattern {
    /// Parses a pattern for what is inside a folder. A `**` at the end stands for the folder that it is in.
    pub fn inside(source: &str) -> anyhow::Result<Self> {
        ensure!(!source.is_empty(), "an empty path names nothing");
        RelPath::new(source)?;
        let mut pattern = Self::new(source)?;
        pattern.parts.pop_if(|part| matches!(part, Part::Folders));
        Ok(pattern)
    }

    /// A `**` at the end stands for all that is below.
    pub(crate) fn for_files(source: &str) -> anyhow::Result<Self> {
        let mut pattern = Self::new(source)?;
        if let Some(Part::Folders) = pattern.parts.last() {
            pattern.parts.push(Part::Wildcard(glob::Pattern::new("*")?));
        }
        Ok(pattern)
    }

    fn new(source: &str) -> anyhow::Result<Self> {
        let mut parts = Vec::new();
        for text in source.split('/').filter(|text| !matches!(*text, "" | ".")) {
            match (text, literal(text)) {
                ("**", _) if matches!(parts.last(), Some(Part::Folders)) => {}
                ("**", _) => parts.push(Part::Folders),
                (_, Some(name)) => parts.push(Part::Name(name)),
                (_, None) => {
                    let wildcard =
                        glob::Pattern::new(text).with_context(|| format!("`{source}` is not a pattern"))?;
                    parts.push(Part::Wildcard(wildcard));
                }
            }
        }
        Ok(Self { source: source.to_owned(), parts })
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Returns the one path that the pattern names, if it has no wildcard.
    pub fn literal(&self) -> Option<RelPath> {
        let mut path = PathBuf::new();
        for part in &self.parts {
            let Part::Name(name) = part else { return None };
            path.push(name);
        }
        RelPath::new(path).ok()
    }

    /// The path that is, or holds, all that the pattern covers.
    pub fn fixed_start(&self) -> RelPath {
        let names =
            self.parts.iter().map_while(|part| if let Part::Name(name) = part { Some(name) } else { None });
        RelPath::new(names.collect::<PathBuf>()).unwrap_or_default()
    }

    /// Whether the pattern matches the path, or a folder that the path is in.
    pub fn covers(&self, path: &RelPath) -> bool {
        // This set holds each number of the pattern's parts that the names so far can have matched.
        let mut used = BTreeSet::from([0]);
        for name in path.as_path() {
            let mut next = BTreeSet::new();
            while let Some(count) = used.pop_first() {
                match self.parts.get(count) {
                    None => return true,
                    Some(Part::Folders) => {
                        used.insert(count + 1);
                        if !is_hidden(name) {
                            next.insert(count);
                        }
                    }
                    Some(part) if part.matches(name) => {
                        next.insert(count + 1);
                    }
                    Some(_) => {}
                }
            }
            used = next;
        }
        used.contains(&self.parts.len())
    }

    /// Whether some path may be covered by both patterns. In doubt, the answer is yes.
    pub fn may_overlap(&self, other: &Self) -> bool {
        for pair in self.parts.iter().zip(&other.parts) {
            let may_match = match pair {
                (Part::Folders, _) | (_, Part::Folders) => return true,
                (Part::Name(name), part) | (part, Part::Name(name)) => part.matches(name.as_ref()),
                (Part::Wildcard(first), Part::Wildcard(second)) => {
                    ends_agree(first.as_str(), second.as_str())
                }
            };
            if !may_match {
                return false;
            }
        }
        true
    }

    pub fn matches_any_in(&self, tree: &Tree) -> bool {
        self.search(tree).is_ok_and(|found| !found.is_empty())
    }

    pub(crate) fn search(&self, root: &(impl SearchRoot + ?Sized)) -> anyhow::Result<BTreeSet<PathBuf>> {
        let names = |folder: &Path| match root.names(folder) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(Vec::new())
            }
            names => names.with_context(|| {
                format!("cannot look for `{}` in {}", self.source, Path::new(".").join(folder).display())
            }),
        };
        let mut found = BTreeSet::from([PathBuf::new()]);
        for part in &self.parts {
            let mut open = std::mem::take(&mut found);
            while let Some(path) = open.pop_first() {
                match part {
                    Part::Name(name) => {
                        if root.exists(&path.join(name)) {
                            found.insert(path.join(name));
                        }
                    }
                    Part::Wildcard(_) => {
                        for name in names(&path)?.iter().filter(|name| part.matches(name)) {
                            found.insert(path.join(name));
                        }
                    }
                    Part::Folders => {
                        for name in names(&path)?.iter().filter(|name| !is_hidden(name)) {
                            if root.is_subfolder(&path.join(name)) {
                                open.insert(path.join(name));
                            }
                        }
                        found.insert(path);
                    }
                }
                check_count(found.len() + open.len())?;
            }
        }
        Ok(found)
    }
}

impl Part {
    fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(wanted) => name == wanted.as_str(),
            // Bytes that are not UTF-8 become a character that only a wildcard matches.
            Self::Wildcard(pattern) => pattern.matches_with(&name.to_string_lossy(), VISIBLE),
            Self::Folders => !is_hidden(name),
        }
    }
}

pub(crate) fn check_count(count: usize) -> anyhow::Result<()> {
    ensure!(count <= MAX_ENTRIES, "there are more than the limit of {MAX_ENTRIES} files; pack them into one");
    Ok(())
}

/// Whether one name could match the plain text at the start of both wildcards, and that at the end of both.
fn ends_agree(first: &str, second: &str) -> bool {
    let is_plain = |&(a, b): &(char, char)| !"*?[]".contains(a) && !"*?[]".contains(b);
    let starts = first.chars().zip(second.chars()).take_while(is_plain);
    let ends = first.chars().rev().zip(second.chars().rev()).take_while(is_plain);
    starts.chain(ends).all(|(a, b)| a == b)
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}

/// Returns the name that a part stands for, if its only special characters are escaped, as in `[[]`.
fn literal(text: &str) -> Option<String> {
    let mut name = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '*' | '?' => return None,
            '[' => match (characters.next()?, characters.next()?) {
                (escaped @ ('*' | '?' | '[' | ']'), ']') => name.push(escaped),
                _ => return None,
            },
            _ => name.push(character),
        }
    }
    Some(name)
}

/// Returns the paths that a pattern matches, in order. A relative pattern starts at `base`. Links are followed, and one
/// that leads nowhere is not found.
pub fn find(base: &Path, pattern: &str) -> anyhow::Result<Vec<PathBuf>> {
    let base = if pattern.starts_with('/') { Path::new("/") } else { base };
    let found = Pattern::for_files(pattern)?.search(base)?.into_iter().map(|path| base.join(path));
    Ok(found.filter(|path| path.exists()).collect())
}

/// A folder of the user's own, in which links are followed.
impl SearchRoot for Path {
    fn exists(&self, path: &Path) -> bool {
        self.join(path).symlink_metadata().is_ok()
    }

    fn is_subfolder(&self, path: &Path) -> bool {
        let path = self.join(path);
        let leads_back = || {
            let target = path.canonicalize().ok();
            path.ancestors().skip(1).any(|folder| folder.canonicalize().ok() == target)
        };
        path.is_dir() && !(path.is_symlink() && leads_back())
    }

    fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        std::fs::read_dir(self.join(folder))?.map(|entry| Ok(entry?.file_name())).collect()
    }
}

/// A task's folder, in which links are not followed.
impl SearchRoot for Tree {
    fn exists(&self, path: &Path) -> bool {
        RelPath::new(path).is_ok_and(|path| !matches!(self.stat(&path), Ok(None)))
    }

    fn is_subfolder(&self, path: &Path) -> bool {
        RelPath::new(path)
            .is_ok_and(|path| matches!(self.stat(&path), Ok(Some(stat)) if stat.kind == Kind::Folder))
    }

    fn names(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let paths = self.list(&RelPath::new(folder).map_err(io::Error::other)?)?;
        let names = paths.iter().map(|path| {
            let (_, name) = path.split();
            name.to_owned()
        });
        Ok(names.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_overlap_unless_no_path_can_match_both() {
        let overlap = |[first, second]: [&str; 2]| {
            let [first, second] = [first, second].map(|source| Pattern::inside(source).unwrap());
            assert_eq!(first.may_overlap(&second), second.may_overlap(&first));
            first.may_overlap(&second)
        };
        for pair in [
            ["out", "./out/"],
            ["out", "out/eu"],
            ["*.csv", "eu.csv"],
            ["eu*", "*.csv"],
            ["**/a", "b"],
            [".", "a"],
        ] {
            assert!(overlap(pair), "{pair:?}");
        }
        for pair in [
            ["out/eu", "out/us"],
            ["out/1", "out/10"],
            ["*.csv", "out/a"],
            ["*.csv", "*.json"],
            ["eu-*", "us-*"],
        ] {
            assert!(!overlap(pair), "{pair:?}");
        }
    }
}
