//! The `wait_for_file` task, which looks once for a file each time that it is started. In between, its worker watches.

use crate::{Builtin, Ending};
use finback_workflow::Variables;
use finback_workflow::expression::Escape;
use finback_workflow::kind::{Field, Kind, Shape};
use serde::Deserialize;

pub const BUILTIN: Builtin = Builtin {
    kind: Kind {
        name: "wait_for_file",
        doc: "Wait, without holding a slot, until a file exists on the task's worker.",
        fields: &[Field::required(
            "path",
            Shape::Text(Escape::Pattern),
            "A path, which may hold *, ? and […].",
        )
        .checked(|path| {
            glob::Pattern::new(path)
                .map(drop)
                .map_err(|error| format!("this is not a pattern: {}", error.msg))
        })],
        polls: true,
        is_bridged: false,
    },
    run: |fields, outputs| Box::pin(async { look(serde_json::from_str(fields)?, outputs) }),
};

#[derive(Deserialize)]
struct Fields {
    path: String,
}

fn look(Fields { path }: Fields, outputs: &mut Variables) -> anyhow::Result<Ending> {
    let (base, rest) = match (path.strip_prefix("~/"), std::env::var_os("HOME")) {
        (Some(rest), Some(home)) => (home.into(), rest),
        _ => (std::env::current_dir()?, path.as_str()),
    };
    let found = finback_files::find(&base, rest)?;
    match (found.iter().find_map(|path| path.to_str()), found.first()) {
        (Some(path), _) => {
            println!("found {path}");
            outputs.insert("path".into(), path.to_owned());
        }
        // An output is text, and one with its bytes replaced would name a file that does not exist.
        (None, Some(path)) => {
            println!("found {path:?}; that name is not UTF-8, so there is no output `path`");
        }
        (None, None) => {
            if let Some(base) = base.to_str() {
                outputs.insert(Ending::AWAITED_FOLDER.into(), base.into());
                outputs.insert(Ending::AWAITED_PATTERN.into(), rest.into());
            }
            return Ok(Ending::NotYet);
        }
    }
    Ok(Ending::Done)
}
