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
    let (base, rest) = match (path.strip_prefix("~/"), std::env::var("HOME")) {
        (Some(rest), Ok(home)) => (home, rest),
        _ => (std::env::current_dir()?.display().to_string(), path.as_str()),
    };
    let found = finback_files::find(&std::path::Path::new(&glob::Pattern::escape(&base)).join(rest))?;
    let Some(found) = found.first() else { return Ok(Ending::NotYet) };
    println!("found {}", found.display());
    outputs.insert("path".into(), found.display().to_string());
    Ok(Ending::Done)
}
