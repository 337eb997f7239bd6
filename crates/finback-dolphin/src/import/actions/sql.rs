//! SQL tasks on PostgreSQL.

use super::Draft;
use super::slots::{Script, Token, starts_with};
use crate::import::loose::Loose;
use crate::import::values::Untranslatable;
use crate::import::yaml::{Entries, Node};

pub fn convert(draft: &mut Draft) -> Result<(), Untranslatable> {
    let (before, after) = (draft.take("preStatements").texts(), draft.take("postStatements").texts());
    let (main, separator, is_query) =
        (draft.take("sql").text(), draft.take("segmentSeparator").text(), draft.take("sqlType").count() == 0);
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
    let script = Script::read(draft, &text, "")?;
    if !script.is_plain() && text.trim_end().trim_end_matches(';').contains(';') {
        return Err("it has parameters and several statements".into());
    } else if script.slots.iter().any(|slot| slot.data_type == "LIST") {
        return Err("it has a parameter that is a list".into());
    } else if !after.is_empty() && draft.task.outputs().next().is_some() {
        return Err("it has outputs, and statements after those".into());
    } else if statements.len() > 1 {
        draft.notes.push("its statements are now one transaction".into());
    }

    let (id, mut sql) = (draft.take("datasource").text(), Entries::default());
    let secret = draft.secret_of(&id);
    draft.notes.push(format!(
        "run `finback secret set {secret}` with the data source's URL, postgres://USER:PASSWORD@HOST/DATABASE"
    ));
    sql.set("url", format!("{{{{ secrets.{secret} }}}}"));
    sql.set("query", Node::Code(bind(&script)?));
    sql.offer("params", Node::list(script.slots.iter().map(|slot| Node::string(slot.value.template()))));
    let outputs = draft.task.outputs().map(|output| match output.data_type.as_deref() {
        _ if !is_query => (&output.prop, "count".into()),
        Some("LIST") => (&output.prop, format!("column.{}", output.prop)),
        _ => (&output.prop, format!("row.{}", output.prop)),
    });
    sql.offer("outputs", Node::map(outputs));
    if is_query && draft.task.outputs().any(|output| output.data_type.as_deref() != Some("LIST")) {
        draft.notes.push("it now fails if its query has no row, or no column of an output's name".into());
    }
    draft.entries.set("sql", Node::Map(sql));
    ["type", "displayRows", "limit", "showType"].iter().for_each(|key| _ = draft.take(key));
    Ok(())
}

/// `!{name}` is pasted in, where `${name}` is bound.
fn paste_fixed(draft: &Draft, mut text: &str) -> Result<String, Untranslatable> {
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

/// A slot must be a whole value, with or without quotes around it.
fn bind(script: &Script) -> Result<String, Untranslatable> {
    let (mut rest, mut query, mut is_quoted) = (&script.tokens[..], String::new(), false);
    let is_word = |c: char| c.is_alphanumeric() || "_\"".contains(c);
    while let Some((&token, after)) = rest.split_first() {
        rest = after;
        let Token::Slot(slot) = token else {
            is_quoted ^= token == Token::Char('\'');
            query.extend(super::slots::text_of(&[token]));
            continue;
        };
        if is_quoted && query.ends_with('\'') && starts_with(rest, "'") {
            query.pop();
            (rest, is_quoted) = (&rest[1..], false);
        }
        let before = query.trim_end().to_lowercase();
        let follows_type = ["date", "timestamp", "interval", "time"]
            .iter()
            .any(|kind| before.strip_suffix(kind).is_some_and(|it| !it.ends_with(is_word)));
        if is_quoted
            || follows_type
            || query.ends_with(is_word)
            || rest.first().is_some_and(|next| !matches!(*next, Token::Char(c) if !is_word(c)))
        {
            return Err("a parameter or a time is only a part of a name or a value in its SQL".into());
        }
        query += &format!("${}", slot + 1);
    }
    Ok(query)
}
