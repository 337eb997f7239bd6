//! Cron lets whatever a job starts run to its end, while a task's processes are stopped when its script ends. So an
//! imported job must last as long as they do.

use super::job::Job;

/// A script for `sh -c` that runs its arguments, and ends with their exit code once all that they started has ended.
///
/// Every process inherits descriptor 7, which is the pipe of the `$(…)`, and that pipe ends only when the last
/// process has closed it. This also covers a `&` inside a script, which the crontab does not show.
pub const WAIT_FOR_ALL: &str = r#"exec 3>&1; exit $("$0" "$@" 7>&1 >&3 3>&-; echo $?)"#;

const BOURNE_SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];

/// Returns the job's command and its input as a script for `shell`.
pub fn script(job: &Job, shell: &str) -> String {
    let mut command = job.command.clone();
    // A final `&` is dropped, so that the command's exit code becomes the run's. It stays if the job has input, since
    // in the foreground the command would read what cron kept from it.
    if let Some(rest) = command.trim_end().strip_suffix('&')
        && !rest.ends_with(['\\', '&', '|', '>', '<'])
        && job.input.is_none()
    {
        command.truncate(rest.trim_end().len());
    }
    // Programs such as ssh close the descriptors that they inherit, so the shell waits for its own children too.
    let may_have_children = command.replace("&&", "").replace(">&", "").contains('&');
    if may_have_children && BOURNE_SHELLS.contains(&base_name(shell)) {
        command = format!("trap wait EXIT\n{command}");
    }
    match &job.input {
        Some(input) => format!("printf %s '{}' | {{\n{command}\n}}", input.replace('\'', r"'\''")),
        None => command,
    }
}

/// Finds a program in the command that detaches and closes its descriptors, so that nothing can wait for it.
pub fn daemon_starter(command: &str) -> Option<&str> {
    for simple_command in command.split([';', '&', '|', '(', ')', '\'', '"']) {
        let words: Vec<_> = simple_command.split_whitespace().collect();
        for (index, word) in words.iter().enumerate() {
            let program = base_name(word);
            if detaches(program, &words[index + 1..]) {
                return Some(program);
            }
        }
    }
    None
}

fn detaches(program: &str, arguments: &[&str]) -> bool {
    let has = |words: &[&str]| arguments.iter().any(|argument| words.contains(argument));
    let sets = |word: &str, letter| word.starts_with('-') && !word.starts_with("--") && word.contains(letter);
    match program {
        "daemonize" => !arguments.is_empty(),
        "start-stop-daemon" => has(&["--start", "-S"]),
        "pm2" | "forever" => has(&["start", "resurrect"]),
        "screen" => arguments.iter().any(|word| sets(word, 'd')),
        "tmux" => has(&["new", "new-session"]),
        // Later options belong to the remote command.
        "ssh" | "autossh" => arguments
            .iter()
            .take_while(|word| word.starts_with('-'))
            .any(|word| sets(word, 'f') && word.chars().skip(1).all(|c| c.is_ascii_alphanumeric())),
        _ => false,
    }
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_final_ampersand_is_dropped_and_any_other_is_waited_for() {
        for (command, expected) in [
            ("a >/dev/null 2>&1 & ", "a >/dev/null 2>&1"),
            ("a && b", "a && b"),
            ("a & b&", "trap wait EXIT\na & b"),
            ("a & # note", "trap wait EXIT\na & # note"),
            ("a &>/dev/null", "trap wait EXIT\na &>/dev/null"),
            (r"echo \&", "trap wait EXIT\necho \\&"),
            ("a &%in", "printf %s 'in\n' | {\ntrap wait EXIT\na &\n}"),
        ] {
            let line = format!("@daily {command}");
            assert_eq!(script(&Job::parse(&line, Some("app")).expect("a job"), "/bin/sh"), expected);
        }
        assert_eq!(script(&Job::parse("@daily a & b", Some("app")).expect("a job"), "/bin/tcsh"), "a & b");
    }

    #[test]
    fn programs_that_detach_are_known() {
        for (command, expected) in [
            ("pgrep bot || /usr/bin/screen -S bot -dm ./bot", Some("screen")),
            ("tmux new-session -d ./bot", Some("tmux")),
            ("sh -c 'ssh -fN tunnel'", Some("ssh")),
            ("start-stop-daemon --start --exec /opt/bot", Some("start-stop-daemon")),
            ("ssh -oConfigfile=x host rm -f x", None),
            ("screen -S bot -X stuff save; ls -d /", None),
        ] {
            assert_eq!(daemon_starter(command), expected, "{command}");
        }
    }
}
