//! What an environment is resolved to: a comment with a version of Python and a digest of the packages' files, and
//! then one exact requirement to a line.

use anyhow::{Context, ensure};
use finback_core::TaskKey;

const VERSION: &str = "# python ";

pub(crate) struct Lock<'a> {
    pub version: &'a str,
    pub requirements: &'a str,
}

impl<'a> Lock<'a> {
    pub fn parse(text: &'a str) -> anyhow::Result<Self> {
        let (first, requirements) = text.split_once('\n').unwrap_or((text, ""));
        Ok(Self {
            version: first
                .strip_prefix(VERSION)
                .and_then(|rest| rest.split(' ').next())
                .context("its list of packages is damaged")?,
            requirements,
        })
    }

    /// Refuses a package from a folder, whose content could change under an environment that is kept.
    ///
    /// The requirements come with their files' hashes, which tell apart packages of one name and version. Those are too many
    /// to send with each task, so one digest stands for them.
    pub fn to_text(&self) -> anyhow::Result<String> {
        let (hashes, lines): (Vec<_>, Vec<_>) = self
            .requirements
            .lines()
            .map(|line| line.trim_end_matches('\\').trim())
            .partition(|line| line.starts_with("--hash="));
        for line in &lines {
            let source = line.split(" ;").next().unwrap_or_default();
            let is_local = source.starts_with(['-', '.', '/']) || source.contains("file:");
            ensure!(
                !is_local || (source.ends_with(".whl") && source.contains("file:///")),
                "`{source}` is a local package, which cannot be installed once for all runs; ship its code in `files`, and import it"
            );
        }
        Ok(format!("{VERSION}{} {}\n{}", self.version, TaskKey::of(&hashes.concat()), lines.join("\n")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_packages_that_cannot_change_are_locked() {
        let text = |requirements: &str| Lock { version: "3.12", requirements }.to_text().ok();
        let six = |hash| {
            text(&format!("six==1.0 ; os_name == 'nt' \\\n    --hash=sha256:{hash}\n")).expect("a lock")
        };
        let lock = six("aa");
        let Lock { version, requirements } = Lock::parse(&lock).expect("a lock");
        assert_eq!((version, requirements), ("3.12", "six==1.0 ; os_name == 'nt'"));
        assert_ne!(lock, six("bb"));
        assert!(text("a @ file:///srv/a-1-py3-none-any.whl").is_some());
        for local in ["-e .", "./lib", "lib @ file:///srv/lib"] {
            assert_eq!(text(local), None);
        }
    }
}
