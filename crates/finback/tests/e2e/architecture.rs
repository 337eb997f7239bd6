//! Holds the code to what ARCHITECTURE.md says of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use syn::visit::{self, Visit};

const ARCHITECTURE: &str = include_str!("../../../../ARCHITECTURE.md");

#[test]
fn crates_import_only_what_the_table_allows() {
    let table = ARCHITECTURE.split("\n## ").find(|section| section.starts_with("Crates")).unwrap();
    let rows: Vec<Vec<&str>> =
        table.lines().filter(|line| line.starts_with("| `")).map(|line| line.split('|').collect()).collect();
    let listed: Vec<&str> = rows.iter().flat_map(|cells| quoted(cells[1])).collect();
    let folders =
        fs::read_dir(crates()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(folders.collect::<BTreeSet<_>>(), listed.iter().map(ToString::to_string).collect());

    for (index, cells) in rows.iter().enumerate() {
        let name = listed[index];
        let tree = dependency_tree(name);
        for forbidden in listed[..index].iter().copied().chain(quoted(cells[3])) {
            assert!(!tree.contains(forbidden), "{name} depends on {forbidden}");
        }
    }
}

#[test]
fn every_file_that_it_names_exists() {
    let paths: Vec<_> =
        quoted(ARCHITECTURE).filter(|text| text.starts_with("finback") && text.contains('/')).collect();
    assert!(paths.len() > 20);
    for path in paths.into_iter().filter(|path| !path.contains(' ')) {
        assert!(crates().join(path).exists(), "there is no {path}");
    }
}

#[test]
fn stored_records_hold_no_api_types() {
    let files = rust_files(&crates().join("finback-engine/src/records"));
    assert!(!files.is_empty());
    for file in files {
        assert!(!fs::read_to_string(&file).unwrap().contains("finback_api"), "{}", file.display());
    }
}

#[test]
fn no_files_of_the_master_import_each_other_in_a_circle() {
    let modules = Modules::read(&crates().join("finback-master/src"));
    let mut imports: BTreeMap<_, _> =
        modules.0.keys().map(|module| (module, modules.imports_of(module))).collect();
    assert!(imports[&vec!["handle".to_owned()]].len() > 5);
    // Without a circle, taking away the files that import none of the rest leaves nothing.
    while let Some((&leaf, _)) =
        imports.iter().find(|(_, others)| !others.iter().any(|it| imports.contains_key(it)))
    {
        imports.remove(leaf);
    }
    assert!(imports.is_empty(), "these are in a circle, or import one: {imports:?}");
}

fn crates() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The parts of a Markdown text that stand between backticks.
fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// All crates that this one needs, directly or not, apart from those of its tests.
fn dependency_tree(name: &str) -> BTreeSet<String> {
    let arguments = ["tree", "--frozen", "--edges", "normal", "--prefix", "none", "--package", name];
    let output = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let lines = String::from_utf8(output.stdout).unwrap();
    lines.lines().map(|line| line.split(' ').next().unwrap().to_owned()).collect()
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else {
            files.push(path);
        }
    }
    files
}

/// The segments of a path such as `crate::runs::Runs`.
type Segments = Vec<String>;

/// Each file's module, with the paths that the file names.
struct Modules(BTreeMap<Segments, Paths>);

#[derive(Default)]
struct Paths {
    all: Vec<Segments>,
    /// Those that `use` brings into the module.
    used: Vec<Segments>,
}

impl Modules {
    fn read(source: &Path) -> Self {
        let mut modules = BTreeMap::new();
        for file in rust_files(source) {
            let stem = file.strip_prefix(source).unwrap().with_extension("");
            let mut module: Segments = stem.iter().map(|part| part.to_str().unwrap().to_owned()).collect();
            module.pop_if(|last| last == "mod" || last == "lib");
            let mut paths = Paths::default();
            paths.visit_file(&syn::parse_file(&fs::read_to_string(&file).unwrap()).unwrap());
            modules.insert(module, paths);
        }
        Self(modules)
    }

    fn imports_of(&self, module: &Segments) -> BTreeSet<Segments> {
        self.0[module]
            .all
            .iter()
            .map(|path| self.home_of(module, path))
            .filter(|home| home != module)
            .collect()
    }

    /// The module that defines what `from` calls `path`. It is `from` itself for a path into another crate.
    fn home_of(&self, from: &Segments, path: &[String]) -> Segments {
        let mut module = from.clone();
        for segment in path {
            let child = [module.clone(), vec![segment.clone()]].concat();
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => module.truncate(module.len() - 1),
                _ if self.0.contains_key(&child) => module = child,
                _ if module == *from => break,
                _ => {
                    let reexport = self.0[&module].used.iter().find(|used| used.last() == Some(segment));
                    let home = reexport.map_or(module.clone(), |used| self.home_of(&module, used));
                    let is_foreign = reexport.is_some() && home == module;
                    return if is_foreign { from.clone() } else { home };
                }
            }
        }
        module
    }
}

impl Paths {
    fn add_used(&mut self, prefix: &[String], tree: &syn::UseTree) {
        let with = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let path = match tree {
            syn::UseTree::Path(path) => return self.add_used(&with(&path.ident), &path.tree),
            syn::UseTree::Group(group) => {
                for item in &group.items {
                    self.add_used(prefix, item);
                }
                return;
            }
            syn::UseTree::Name(name) => with(&name.ident),
            syn::UseTree::Rename(rename) => with(&rename.ident),
            syn::UseTree::Glob(_) => prefix.to_vec(),
        };
        self.used.push(path.clone());
        self.all.push(path);
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_used(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        // A single word is a local name, or `pub(crate)`.
        if path.segments.len() > 1 {
            self.all.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    /// The only modules within a file are its tests.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}
}
