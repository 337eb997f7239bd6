//! Users, their credentials and the audit log. Which role a request needs is the web's business.

mod audit;
mod credentials;
mod editor;
mod names;
mod passwords;
mod sign_in;
mod throttle;
mod users;

pub use audit::Audit;
pub use credentials::Credentials;
pub use sign_in::SignIns;
pub use throttle::Throttle;
pub use users::Users;

use crate::storage::Storage;
use editor::AccessEditor;
use passwords::Passwords;
use std::sync::Arc;

pub struct Auth {
    pub users: Users,
    pub credentials: Credentials,
    pub sign_ins: SignIns,
    pub audit: Audit,
}

impl Auth {
    pub fn new(storage: Arc<Storage>) -> Self {
        let audit = Audit::new(storage.clone());
        let editor = AccessEditor::new(storage.clone());
        let passwords = Arc::new(Passwords::new(storage.clone(), audit.clone()));
        Self {
            users: Users { storage: storage.clone(), editor: editor.clone(), passwords: passwords.clone() },
            credentials: Credentials::new(storage, editor.clone()),
            sign_ins: SignIns { editor, passwords, audit: audit.clone() },
            audit,
        }
    }
}
