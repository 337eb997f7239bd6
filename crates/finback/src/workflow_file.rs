//! Reading a file that a user wrote, and showing what is wrong with it.

use crate::python_file::{self, Evaluated, is_python};
use crate::ui::printable;
use anyhow::{Context, bail, ensure};
use console::{measure_text_width, style};
use finback_files::Draft;
use finback_workflow::{Action, Position, Problem, Workflow, limits};
use ignore::WalkBuilder;
use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

const IGNORE_FILE: &str = ".finbackignore";

pub struct SourceFile {
    /// Messages call the file by this name.
    pub label: String,
    pub default_name: String,
    pub text: String,
    /// The workflow's `files` are relative to this folder.
    pub folder: PathBuf,
    /// Set if `text` is what a Python file has been evaluated to.
    python: Option<PythonOrigin>,
}

struct PythonOrigin {
    text: String,
    /// For each line of the document, the line that has led to it.
    lines: Vec<u32>,
}

/// A file's problems, each with the line that it is on.
#[derive(Debug)]
pub struct Invalid {
    label: String,
    problems: Vec<(Problem, String)>,
}

impl SourceFile {
    /// Reads a workflow, and evaluates it if it is in Python.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let file = Self::read_text(path)?;
        if !is_python(path) {
            return Ok(file);
        }
        let Evaluated { document, lines } = python_file::evaluate(path)?;
        Ok(Self { text: document, python: Some(PythonOrigin { text: file.text, lines }), ..file })
    }

    /// Reads the file, or standard input if the path is `-`.
    pub fn read_text(path: &Path) -> anyhow::Result<Self> {
        let is_stdin = path == Path::new("-");
        let label = if is_stdin { "standard input".into() } else { path.display().to_string() };
        let too_large = || format!("{label} is over the limit of {} MiB; split it", limits::FILE_BYTES >> 20);
        ensure!(
            is_stdin || path.metadata().map_or(0, |file| file.len()) <= limits::FILE_BYTES as u64,
            too_large()
        );

        let mut bytes = Vec::new();
        let mut read = || {
            let input: Box<dyn Read> =
                if is_stdin { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
            input.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes)
        };
        read().with_context(|| format!("cannot read {label}"))?;
        ensure!(bytes.len() <= limits::FILE_BYTES, too_large());
        let text = match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(error) => {
                let line =
                    error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
                bail!("{label}:{line}: the file is not UTF-8 text; save it with the encoding UTF-8");
            }
        };
        let stem =
            path.file_stem().filter(|_| path.is_file()).map(|stem| stem.to_string_lossy().into_owned());
        let parent = path
            .parent()
            .filter(|parent| path.is_file() && !parent.as_os_str().is_empty() && !parent.starts_with("/dev"));
        let folder = parent.unwrap_or(Path::new(".")).to_owned();
        Ok(Self {
            label,
            default_name: stem.unwrap_or_else(|| "workflow".into()),
            text,
            folder,
            python: None,
        })
    }

    pub fn parse(&self) -> Result<Workflow, Invalid> {
        finback_workflow::parse(&self.text, &self.default_name, crate::kinds::all())
            .map_err(|problems| self.invalid(problems))
    }

    /// Lists the paths that the workflow's `files` match, relative to [`folder`](Self::folder).
    pub fn files(&self, workflow: &Workflow) -> anyhow::Result<std::collections::BTreeSet<PathBuf>> {
        finback_files::select_files(&self.folder, &workflow.files)
            .with_context(|| format!("in the `files` of {}", self.label))
    }

    /// Packs the workflow's `files` into an archive. Returns `None` if it has no `files`.
    pub fn pack_files(&self, workflow: &Workflow) -> anyhow::Result<Option<Draft>> {
        if workflow.files.is_empty() {
            return Ok(None);
        }
        let paths = self.files(workflow)?;
        let mut draft =
            Draft::in_folder(&std::env::temp_dir()).context("cannot make a temporary file; see TMPDIR")?;
        finback_files::pack_files(&self.folder, &paths, &mut draft)?;
        Ok(Some(draft))
    }

    /// Warns if the workflow runs a script beside its file, but has no `files` at all.
    pub fn warn_of_unshipped_files(&self, workflow: &Workflow) {
        const WORDS_TRIED: usize = 1000;
        if !workflow.files.is_empty() {
            return;
        }
        let in_run_folder = workflow.indices().filter(|&task| workflow.settings_of(task).dir.is_none());
        let words = in_run_folder.flat_map(|task| match &workflow.task(task).action {
            Action::Script(script) => script.split_whitespace().take(WORDS_TRIED).collect(),
            Action::Argv(words) => words.iter().map(|word| &**word).collect(),
            _ => Vec::new(),
        });
        let is_script = |word: &&str| {
            !word.starts_with('/')
                && (word.starts_with("./")
                    || [".sh", ".py", ".sql", ".R", ".js"].iter().any(|end| word.ends_with(end)))
                && self.folder.join(word).is_file()
        };
        let modules = workflow.tasks.iter().take(WORDS_TRIED).filter_map(|task| match &task.action {
            Action::Function(function) => Some(function.target.split(':').next()?.replace('.', "/") + ".py"),
            _ => None,
        });
        let mut named = words.take(WORDS_TRIED).map(str::to_owned).chain(modules);
        if let Some(script) = named.find(|word| is_script(&word.as_str())) {
            crate::ui::note(format_args!(
                "warning: {} names {}, which reaches the workers only if it is listed under `files`",
                printable(&self.label),
                printable(&script)
            ));
        }
    }

    /// Pairs each problem with an excerpt of its line. The problems must be in file order.
    pub fn invalid(&self, mut problems: Vec<Problem>) -> Invalid {
        let mut text = &self.text;
        if let Some(python) = &self.python {
            text = &python.text;
            for Problem { at, .. } in &mut problems {
                *at = Position {
                    line: python.lines.get(at.line as usize - 1).copied().unwrap_or(1),
                    column: 1,
                };
            }
            problems.sort_by_key(|problem| problem.at.line);
        }
        let mut lines = (1..).zip(text.trim_start_matches('\u{feff}').lines()).peekable();
        let problems = problems.into_iter().map(|problem| {
            while lines.next_if(|&(number, _)| number < problem.at.line).is_some() {}
            let excerpt = lines.peek().map(|(_, line)| excerpt(line, problem.at.line, problem.at.column));
            (problem, excerpt.unwrap_or_default())
        });
        Invalid { label: self.label.clone(), problems: problems.collect() }
    }
}

/// Whether a file in a folder is taken for a workflow.
pub fn is_workflow(path: &Path) -> bool {
    let is_yaml = path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
    let is_pipeline =
        || SourceFile::read_text(path).is_ok_and(|file| python_file::defines_workflow(&file.text));
    path.is_file() && (is_yaml || (is_python(path) && is_pipeline()))
}

/// Returns the path itself, or for a folder the workflow files in and below it. It leaves out hidden files, those that a
/// `.finbackignore` in or above the folder names, and those that a workflow among them ships as its `files`.
pub fn in_path(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut walk = WalkBuilder::new(path);
    walk.standard_filters(false)
        .parents(true)
        .add_custom_ignore_filename(IGNORE_FILE)
        .sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files = Vec::new();
    for entry in walk.build() {
        let entry = entry?;
        // A line that is not understood would let in what it was to keep out.
        if let Some(error) = entry.error() {
            bail!("{error}");
        }
        files.push(entry.into_path());
    }
    files.retain(|file| is_workflow(file));
    let mut shipped = HashSet::new();
    let mut workflows = HashSet::new();
    for (file, source) in files.iter().filter_map(|file| Some((file, SourceFile::read(file).ok()?))) {
        if let Ok(workflow) = source.parse() {
            workflows.insert(file.clone());
            for path in source.files(&workflow).unwrap_or_default() {
                shipped.insert(source.folder.join(path));
            }
        }
    }
    files.retain(|file| workflows.contains(file) || !shipped.contains(file));
    Ok(files)
}

/// Shows the part of the line around the column, with a mark under it.
fn excerpt(line: &str, number: u32, column: u32) -> String {
    const CHARS_EACH_SIDE: usize = 60;
    let column = column as usize - 1;
    let first = column.saturating_sub(CHARS_EACH_SIDE);
    let part = |skip, take| printable(&line.chars().skip(skip).take(take).collect::<String>()).into_owned();
    let before = part(first, column - first);
    let after = part(column, CHARS_EACH_SIDE);
    let margin = number.to_string().len();
    let indent = measure_text_width(&before);
    format!(
        "  {number} | {before}{after}\n  {:margin$} | {:indent$}{}\n",
        "",
        "",
        style("^").red().bold().for_stderr()
    )
}

impl Invalid {
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().map(|(problem, _)| problem)
    }
}

impl std::error::Error for Invalid {}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let label = printable(&self.label);
        for (Problem { at, message, help }, excerpt) in &self.problems {
            writeln!(
                f,
                "{label}:{}:{}: {} {}",
                at.line,
                at.column,
                style("error:").red().bold().for_stderr(),
                printable(message)
            )?;
            f.write_str(excerpt)?;
            if let Some(help) = help {
                writeln!(f, "  {} {}", style("help:").cyan().for_stderr(), printable(help))?;
            }
            writeln!(f)?;
        }
        match self.problems.len() {
            1 => write!(f, "{label} has 1 error"),
            limits::PROBLEMS.. => write!(f, "{label} has {} errors or more", limits::PROBLEMS),
            count => write!(f, "{label} has {count} errors"),
        }
    }
}
