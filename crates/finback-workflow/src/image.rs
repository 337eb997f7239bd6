//! The names of container images.

use crate::limits;
use crate::problem::quoted;

/// Refuses what a container engine could take for an option, or for a path on the worker.
pub fn check_image(name: &str) -> Result<(), String> {
    /// Podman reads an image from the worker's disk or from another program when its name starts like this.
    const TRANSPORTS: [&str; 8] = [
        "containers-storage",
        "dir",
        "docker-archive",
        "docker-daemon",
        "oci",
        "oci-archive",
        "sif",
        "tarball",
    ];
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
        && name.len() <= 2 * limits::NAME_CHARS;
    let has_transport = name.split_once(':').is_some_and(|(start, _)| TRANSPORTS.contains(&start));
    if is_plain && !has_transport && !name.contains("://") {
        return Ok(());
    }
    Err(format!("{} is not the name of an image, such as python:3.12-slim", quoted(name)))
}
