//! What an environment is resolved to: a version of Python in a comment, and then one exact requirement to a line.

use anyhow::{Context, ensure};

const VERSION: &str = "# python ";

pub(crate) struct Lock<'a> {
    pub version: &'a str,
    pub requirements: &'a str,
}

impl<'a> Lock<'a> {
    pub fn parse(text: &'a str) -> anyhow::Result<Self> {
        let (first, requirements) = text.split_once('\n').unwrap_or((text, ""));
        Ok(Self {
            version: first.strip_prefix(VERSION).context("its list of packages is damaged")?,
            requirements,
        })
    }

    /// Refuses a package from a folder, whose content could change under an environment that is kept.
    pub fn to_text(&self) -> anyhow::Result<String> {
        for line in self.requirements.lines() {
            let source = line.split(" ;").next().unwrap_or_default();
            let is_local = source.starts_with(['-', '.', '/']) || source.contains("file:");
            ensure!(
                !is_local || (source.ends_with(".whl") && source.contains("file:///")),
                "`{source}` is a local package, which cannot be installed once for all runs; ship its code in `files`, and import it"
            );
        }
        Ok(format!("{VERSION}{}\n{}", self.version, self.requirements.trim_end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_packages_that_cannot_change_are_locked() {
        let text = |requirements| Lock { version: "3.12", requirements }.to_text().ok();
        assert_eq!(
            text("six==1.0 ; os_name == 'nt'\n").as_deref(),
            Some("# python 3.12\nsix==1.0 ; os_name == 'nt'")
        );
        assert!(text("a @ file:///srv/a-1-py3-none-any.whl").is_some());
        for local in ["-e .", "./lib", "lib @ file:///srv/lib"] {
            assert_eq!(text(local), None);
        }
    }
}
