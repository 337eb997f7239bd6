//! Turns DolphinScheduler's exports, and its Python SDK's YAML, into workflow files.
//!
//! The 1.x exports and the YAML are first put into the form of a 3.x export. A task becomes a native one where that
//! behaves the same, and otherwise a `dolphin` task. What is lost on the way becomes a note.

mod actions;
mod branches;
mod definition;
mod graph;
mod lenient;
mod sdk;
mod values;
mod version_1;
mod waits;
mod workflow;
mod yaml;

use anyhow::{Context, bail};
use definition::Definition;
use finback_workflow::quoted;
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub struct Imported {
    /// The file's name without its extension. No other imported workflow has the same.
    pub file_name: String,
    pub text: String,
    /// What needs a person's attention. The file holds the same notes as comments.
    pub notes: Vec<String>,
}

/// A function that returns a file's text.
pub type Read<'a> = &'a dyn Fn(&Path) -> anyhow::Result<String>;

/// Imports the workflows in these files. Workflows that name each other must be imported together, since exports know
/// only each other's codes. A workflow that cannot be imported stops no other.
pub fn import(files: &[PathBuf], read: Read) -> anyhow::Result<Vec<anyhow::Result<Imported>>> {
    let mut exports = Vec::new();
    let mut sdk = sdk::Loader::new(read);
    for file in files {
        let text = read(file)?;
        let text = text.trim_start_matches('\u{feff}').trim_start();
        let found = if text.starts_with(['[', '{']) { console_export(text) } else { sdk.load(file, text) };
        exports.extend(found.with_context(|| format!("cannot import {}", file.display()))?);
    }
    let mut definitions = Vec::<Definition>::new();
    let mut outcomes = Vec::new();
    for definition in exports.iter().map(Definition::read) {
        match definition {
            Ok(definition) if definitions.contains(&definition) => {}
            Ok(definition) => definitions.push(definition),
            Err(error) => outcomes.push(Err(error)),
        }
    }
    let mut names = BTreeSet::new();
    for definition in &mut definitions {
        let name = unique(&definition.name, &mut names);
        if name != definition.name {
            definition.notes.push(format!(
                "another workflow is named {} too, so this one is {}",
                quoted(&definition.name),
                quoted(&name)
            ));
            definition.name = name;
        }
    }
    definition::inherit_globals(&mut definitions);

    let mut file_names = BTreeSet::new();
    outcomes.extend(definitions.iter().map(|definition| {
        let (text, notes) = workflow::convert(definition, &definitions)
            .with_context(|| format!("the workflow {}", quoted(&definition.name)))?;
        let words: Vec<_> = definition
            .name
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|it| !it.is_empty())
            .collect();
        let stem: String =
            if words.is_empty() { "workflow".into() } else { words.join("-").chars().take(60).collect() };
        Ok(Imported { file_name: unique(&stem, &mut file_names), text, notes })
    }));
    Ok(outcomes)
}

fn console_export(text: &str) -> anyhow::Result<Vec<Value>> {
    let entry = |entry: Value| {
        if entry.get("processDefinitionJson").is_some() {
            version_1::upgrade(&entry)
        } else if definition::head(&entry).is_object() {
            Ok(entry)
        } else {
            bail!(
                "it holds no `processDefinition` or `workflowDefinition`; export the workflow from the console's list of definitions"
            )
        }
    };
    match serde_json::from_str(text).context("it is not valid JSON")? {
        Value::Array(entries) if entries.is_empty() => bail!("it holds no workflow"),
        Value::Array(entries) => entries.into_iter().map(entry).collect(),
        one => Ok(vec![entry(one)?]),
    }
}

fn push_unique<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if !items.contains(&item) {
        items.push(item);
    }
}

/// Returns `name`, with a number after it if it is taken, and marks the result as taken.
fn unique(name: &str, taken: &mut BTreeSet<String>) -> String {
    let mut names = [name.to_owned()].into_iter().chain((2..).map(|number| format!("{name}-{number}")));
    names.find(|name| taken.insert(name.clone())).unwrap_or_default()
}
