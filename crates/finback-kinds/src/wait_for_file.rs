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
    },
    run: |fields, outputs| Box::pin(async { look(serde_json::from_str(fields)?, outputs) }),
};

#[derive(Deserialize)]
struct Fields {
    path: String,
}

fn look(Fields { path }: Fields, outputs: &mut Variables) -> anyhow::Result<Ending> {
    let pattern = match (path.strip_prefix("~/"), std::env::var("HOME")) {
        (Some(rest), Ok(home)) => format!("{}/{rest}", glob::Pattern::escape(&home)),
        _ => path,
    };
    // As in a shell, `*` leaves out the hidden files that rsync and the like are still writing.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let Some(found) = glob::glob_with(&pattern, options)?.next().transpose()? else {
        return Ok(Ending::NotYet);
    };
    println!("found {}", found.display());
    outputs.insert("path".into(), found.display().to_string());
    Ok(Ending::Done)
}
