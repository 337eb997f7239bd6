//! Users, their credentials, single sign-on and the audit log. Which role a request needs is the web's business.

mod audit;
mod credentials;
mod editor;
mod issuing;
mod names;
mod passwords;
mod rights;
mod sign_in;
mod sign_on;
mod throttle;
mod users;

pub use audit::Audit;
pub use credentials::{Credentials, Identified};
pub use editor::AccessChanges;
pub use sign_in::SignIns;
pub use sign_on::SignOn;
pub use throttle::Throttle;
pub use users::Users;

use crate::DataFolder;
use crate::storage::Storage;
use editor::AccessEditor;
use finback_engine::Projects;
use passwords::Passwords;
use std::sync::Arc;
use tokio::sync::watch;

pub struct Auth {
    pub users: Users,
    pub credentials: Credentials,
    pub sign_ins: SignIns,
    pub sign_on: SignOn,
    pub audit: Audit,
    pub changes: AccessChanges,
}

impl Auth {
    pub fn new(storage: Arc<Storage>, folder: DataFolder, projects: watch::Receiver<Projects>) -> Self {
        let audit = Audit::new(storage.clone());
        let changes = AccessChanges::default();
        let editor = AccessEditor::new(storage.clone(), projects, changes.clone());
        let passwords = Arc::new(Passwords::new(storage.clone(), audit.clone()));
        let sign_on = SignOn::new(storage, folder, editor.clone(), audit.clone());
        Self {
            users: Users { editor: editor.clone(), passwords: passwords.clone() },
            credentials: Credentials::new(editor.clone(), sign_on.clone()),
            sign_ins: SignIns { editor, passwords, audit: audit.clone() },
            sign_on,
            audit,
            changes,
        }
    }
}
