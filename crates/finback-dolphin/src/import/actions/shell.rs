//! Converts a SHELL task into a script that reads its parameters from variables.

use super::TaskDraft;
use super::shell_quoting::with_variables;
use super::slots::Script;
use crate::import::values::Untranslatable;
use crate::import::yaml::Node;

const SYNTAX: &str = "\"'$`\\;|&<>(){}~#\n";
/// Shell text that picks outputs from what the script prints. The filter runs in the background of a shell of its
/// own, or a bare `wait` in the script would wait for it.
const OUTPUT_FILTER: &str = r#"# Turns each line ${setValue(NAME=VALUE)} into an output.
exec > >(sed -u -e '/^[$#]{setValue([[:alnum:]_.-]\+=/!b' -e 's/^.{setValue(//; s/)}.*//' -e "w $FINBACK_OUTPUT" -e d <&0 &) 2>&1"#;

pub fn convert(draft: &mut TaskDraft) -> Result<(), Untranslatable> {
    let text = draft.script()?;
    let interpreter = text.strip_prefix("#!").and_then(|rest| rest.lines().next()).map(str::to_owned);
    let names = |program: &str| {
        interpreter.as_ref().is_none_or(|line| line.split(['/', ' ']).any(|word| word.ends_with(program)))
    };
    let (text, needs_filter) = write_outputs(draft, &text);
    let mut script = Script::read(draft, &text, SYNTAX)?;
    if (!script.is_plain() && !names("sh"))
        || (needs_filter && !names("bash"))
        || (!names("sh") && draft.task.outputs().next().is_some())
    {
        return Err("its `#!` line names another interpreter, and it has parameters or outputs".into());
    }
    if !script.is_plain() && is_assigned(&text, "IFS") && text.contains(" in ${") {
        return Err("it splits a parameter after it has changed IFS".into());
    }
    let runs_other_code =
        commands(&text).any(|mut words| matches!(words.next(), Some("source" | "." | "eval")));
    for slot in script.slots.iter_mut().filter(|slot| runs_other_code || is_assigned(&text, &slot.variable)) {
        slot.variable = format!("param_{}", slot.variable);
    }
    let mut text = with_variables(&script)?;
    if needs_filter {
        text.insert_str(
            interpreter.as_ref().map_or(0, |line| (line.len() + 3).min(text.len())),
            &format!("{OUTPUT_FILTER}\n"),
        );
    }
    script.declare(draft);
    if interpreter.is_none() {
        draft.entries.set("shell", Node::list(["bash", "+e"])).line_comment =
            Some("as in DolphinScheduler, a command that fails does not end the script");
    }
    draft.set_run(&text);
    Ok(())
}

/// Sends each plain `echo '${setValue(a=b)}'` to the file of outputs. If outputs may also come in another way, the
/// text stays unchanged, and the returned flag says that it needs [`OUTPUT_FILTER`].
fn write_outputs(draft: &TaskDraft, text: &str) -> (String, bool) {
    let mut unseen: Vec<_> = draft
        .task
        .outputs()
        .filter(|it| it.data_type.as_deref() != Some("FILE"))
        .map(|it| &it.prop[..])
        .collect();
    // A here-document may be run by a shell that has no file of outputs.
    if unseen.is_empty() || text.contains("<<") {
        return (text.into(), !unseen.is_empty());
    }
    let mut rewrite = |line: &str| {
        let (before, call) = line.split_once("{setValue(")?;
        let start = before.strip_suffix(['$', '#'])?.trim_end_matches('\\');
        let (inside, end) = call.trim_end().trim_end_matches(';').rsplit_once(")}")?;
        let is_echo =
            start.trim().trim_end_matches(['"', '\'']).trim_end() == "echo" && matches!(end, "" | "\"" | "'");
        let name = inside.split_once('=').filter(|_| is_echo && !inside.contains("{setValue("))?.0;
        draft.task.outputs().find(|output| output.prop == name)?;
        unseen.retain(|other| *other != name);
        Some(format!("{start}{inside}{end} >> \"$FINBACK_OUTPUT\""))
    };
    let lines: Option<Vec<_>> = text
        .lines()
        .map(|line| if line.contains("{setValue(") { rewrite(line) } else { Some(line.into()) })
        .collect();
    lines.filter(|_| unseen.is_empty()).map_or((text.into(), true), |lines| (lines.join("\n"), false))
}

/// Splits a script roughly into commands, and gives the words of each from the first that is no keyword or option.
fn commands(text: &str) -> impl Iterator<Item = impl Iterator<Item = &str>> {
    const KEYWORDS: [&str; 11] =
        ["export", "local", "declare", "readonly", "if", "then", "else", "do", "while", "let", "{"];
    let is_keyword = |word: &&str| KEYWORDS.contains(word) || word.starts_with('-');
    text.split(['\n', ';', '&', '|', '(', ')'])
        .map(move |command| command.split_whitespace().skip_while(is_keyword))
}

/// Whether the script sets a shell variable of this name. In DolphinScheduler, `${name}` was still the parameter,
/// whatever the script had put into its own variable.
fn is_assigned(text: &str, name: &str) -> bool {
    commands(text).any(|words| match &words.collect::<Vec<_>>()[..] {
        ["for", first, ..] => *first == name,
        words if words.contains(&"read") || words.contains(&"unset") => words.contains(&name),
        words => words
            .iter()
            .map_while(|word| word.split_once('='))
            .any(|(left, _)| left.trim_end_matches('+') == name),
    })
}
