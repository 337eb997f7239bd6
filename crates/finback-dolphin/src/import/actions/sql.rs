//! Converts a SQL task on PostgreSQL into a `sql` task.

use super::TaskDraft;
use super::slots::{Script, Token, starts_with};
use crate::import::lenient::LenientJson;
use crate::import::values::Untranslatable;
use crate::import::yaml::{Entries, Node};

pub fn convert(draft: &mut TaskDraft) -> Result<(), Untranslatable> {
    let before = draft.take("preStatements").texts();
    let after = draft.take("postStatements").texts();
    let main = draft.take("sql").text();
    let separator = draft.take("segmentSeparator").text();
    let is_query = draft.take("sqlType").count() == 0;
    let mut segments = if separator.is_empty() { vec![&main[..]] } else { main.split(&separator).collect() };
    segments.retain(|segment| !segment.trim().is_empty());
    if is_query && segments.len() > 1 {
        draft.notes.push("DolphinScheduler ran only the first segment of a query, and now all run".into());
    }
    let statements: Vec<_> =
        before.iter().map(String::as_str).chain(segments).chain(after.iter().map(String::as_str)).collect();
    let ended = |statement: &&str| {
        let statement = statement.replace("\r\n", "\n").trim().trim_end_matches(';').to_owned();
        let has_comment = statement.lines().last().is_some_and(|line| line.contains("--"));
        statement
            + if statements.len() == 1 {
                ""
            } else if has_comment {
                "\n;\n"
            } else {
                ";\n"
            }
    };
    let text = paste_fixed(draft, &statements.iter().map(ended).collect::<String>())?;
    let (query, params) = bind(&Script::read(draft, &text, "")?)?;
    if !after.is_empty() && draft.task.outputs().next().is_some() {
        return Err("it has outputs, and statements after those".into());
    } else if statements.len() > 1 {
        draft.notes.push("its statements are now one transaction".into());
    }

    let id = draft.take("datasource").text();
    let mut sql = Entries::default();
    let secret = draft.secret_of(&id);
    draft.notes.push(format!(
        "run `finback secret set {secret}` with the data source's URL, postgres://USER:PASSWORD@HOST/DATABASE"
    ));
    sql.set("url", format!("{{{{ secrets.{secret} }}}}"));
    sql.set("query", Node::Code(query));
    sql.set_unless_empty("params", Node::List(params));
    let outputs = draft.task.outputs().map(|output| match output.data_type.as_deref() {
        _ if !is_query => (&output.prop, "count".into()),
        Some("LIST") => (&output.prop, format!("column.{}", output.prop)),
        _ => (&output.prop, format!("row.{}", output.prop)),
    });
    sql.set_unless_empty("outputs", Node::map(outputs));
    if is_query && draft.task.outputs().any(|output| output.data_type.as_deref() != Some("LIST")) {
        draft.notes.push("it now fails if its query has no row, or no column of an output's name".into());
    }
    draft.entries.set("sql", Node::Map(sql));
    for key in ["type", "displayRows", "limit", "showType"] {
        draft.take(key);
    }
    Ok(())
}

/// Fills in each `!{name}`, which DolphinScheduler pastes into the text, whereas it binds a `${name}`.
fn paste_fixed(draft: &TaskDraft, mut text: &str) -> Result<String, Untranslatable> {
    let mut pasted = String::new();
    while let Some((before, (name, after))) =
        text.split_once("!{").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    {
        let value = draft.scope.value(name)?;
        pasted += before.trim_end_matches(['\'', '"']);
        pasted +=
            value.as_ref().and_then(|value| value.constant()).ok_or("it pastes a parameter into its SQL")?;
        text = after.trim_start_matches(['\'', '"']);
    }
    Ok(pasted + text)
}

/// Gives the query and its parameters. A slot must be a whole value, with or without quotes around it.
fn bind(script: &Script) -> Result<(String, Vec<Node>), Untranslatable> {
    let mut rest = &script.tokens[..];
    let mut query = String::new();
    let mut params = Vec::new();
    // This is the text that will end the open literal or comment, if there is one.
    let mut closing = None;
    let mut code = String::new();
    let is_word = |c: char| c.is_alphanumeric() || "_\"".contains(c);
    while let Some((&token, after)) = rest.split_first() {
        let opens =
            [("'", "'"), ("--", "\n"), ("/*", "*/")].into_iter().find(|(start, _)| starts_with(rest, start));
        rest = after;
        let slot = match token {
            Token::Slot(slot) => &script.slots[slot],
            Token::Char(c) => {
                query.push(c);
                closing = closing
                    .map_or(opens.map(|(_, end)| end), |end| Some(end).filter(|&end| !query.ends_with(end)));
                if closing.is_none() {
                    code.extend(c.to_lowercase());
                }
                continue;
            }
        };
        let is_quoted = closing == Some("'") && query.ends_with('\'') && starts_with(rest, "'");
        if is_quoted {
            query.pop();
            rest = &rest[1..];
            closing = None;
        } else if closing.is_some_and(|end| end != "'") {
            query += &slot.variable;
            continue;
        }
        let follows_type = matches!(
            code.trim_end().rsplit(|c: char| !is_word(c)).next(),
            Some("date" | "timestamp" | "interval" | "time")
        );
        let is_joined = query.ends_with(is_word)
            || rest.first().is_some_and(|next| !matches!(*next, Token::Char(c) if !is_word(c)));
        if closing.is_some() || follows_type || is_joined {
            return Err("a parameter or a time is only a part of a name or a value in its SQL".into());
        }
        // A time was pasted in, so in quotes it took the type that its place called for.
        let takes_any = ["concat", "format(", "_build_"].iter().any(|function| code.contains(function));
        let cast = match &slot.data_type[..] {
            "" if is_quoted && takes_any => return Err("a time in its SQL may be of any type".into()),
            "" if is_quoted => "",
            "" | "LONG" => "::bigint",
            "INTEGER" => "::integer",
            "FLOAT" => "::real",
            "DOUBLE" => "::float8",
            "DATE" => "::date",
            "TIMESTAMP" => "::timestamp",
            "BOOLEAN" => "::boolean",
            "LIST" => return Err("it has a parameter that is a list".into()),
            _ => "::text",
        };
        params.push(Node::string(slot.value.template()));
        query += &format!("${}{cast}", params.len());
        code.push('?');
    }
    let takes_parameters =
        matches!(code.split_whitespace().next(), Some("select" | "insert" | "update" | "delete" | "with"));
    if !params.is_empty() && (!takes_parameters || code.trim_end().trim_end_matches(';').contains(';')) {
        return Err("it has parameters, and is more than one query or change of rows".into());
    }
    Ok((query, params))
}
