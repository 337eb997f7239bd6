//! All that Finback needs to run Python: its own Python code, and environments that `uv` builds. Every function here
//! blocks its thread.

mod build;
mod library;
mod lock;
mod resolve;
mod root;
mod uv;

pub use build::Build;
pub use library::{RUNNER, default_interpreter};
pub use resolve::Resolve;
pub use root::{Environment, Root};
pub use uv::Variables;
