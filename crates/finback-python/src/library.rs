//! The Python code that the binary carries, so that no worker needs the package installed.

use finback_core::TaskKey;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The script that calls a task's function.
pub const RUNNER: &str = "finback_runner.py";

const FILES: [(&str, &str); 7] = [
    (RUNNER, include_str!("../python/finback_runner.py")),
    ("finback/__init__.py", include_str!("../python/finback/__init__.py")),
    ("finback/_client.py", include_str!("../python/finback/_client.py")),
    ("finback/_document.py", include_str!("../python/finback/_document.py")),
    ("finback/_evaluate.py", include_str!("../python/finback/_evaluate.py")),
    ("finback/_sources.py", include_str!("../python/finback/_sources.py")),
    ("finback/_tasks.py", include_str!("../python/finback/_tasks.py")),
];

/// Writes the code into a folder below `parent`, unless it is there, and returns that folder.
pub(crate) fn install(parent: &Path) -> io::Result<PathBuf> {
    let folder = parent.join(format!("library-{}", TaskKey::of(&FILES.map(|(_, text)| text).concat())));
    // Nothing is synced, so a power cut may have emptied a file.
    let is_whole =
        |&(name, text): &(&str, &str)| fs::read(folder.join(name)).is_ok_and(|it| it == text.as_bytes());
    if FILES.iter().all(is_whole) {
        return Ok(folder);
    }
    for part in [folder.clone(), folder.join("finback")] {
        fs::create_dir_all(&part)?;
        fs::set_permissions(part, Permissions::from_mode(0o755))?;
    }
    for (name, text) in FILES {
        let draft = tempfile::NamedTempFile::new_in(&folder)?;
        fs::write(&draft, text)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        draft.persist(folder.join(name))?;
    }
    Ok(folder)
}

/// The Python of the virtualenv that Finback is installed in, or else the name of the one on the PATH. A virtualenv that
/// `pipx` or `uv tool` keeps for Finback alone does not count.
pub fn default_interpreter() -> &'static Path {
    static FOUND: LazyLock<PathBuf> = LazyLock::new(|| {
        let is_shared = |python: &PathBuf| {
            let has = |name: &str| python.with_file_name("..").join(name).exists();
            has("pyvenv.cfg") && !has("pipx_metadata.json") && !has("uv-receipt.toml")
        };
        beside_program("python3").filter(is_shared).unwrap_or_else(|| "python3".into())
    });
    &FOUND
}

pub(crate) fn beside_program(name: &str) -> Option<PathBuf> {
    Some(std::env::current_exe().ok()?.with_file_name(name)).filter(|path| path.exists())
}
