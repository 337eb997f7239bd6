//! The routes of users, tokens and the audit log.

use super::stored::{Reply, named};
use super::{Client, with_query};
use axum::http::Method;
use finback_api::{
    AuditEntry, AuditQuery, Caller, CredentialStatus, Issued, Login, NewToken, NewUser, PasswordChange,
    UserChange, UserStatus,
};
use finback_core::CredentialId;
use finback_protocol::to_json;

impl Client {
    pub async fn log_in(&self, login: &Login) -> Reply<Issued> {
        self.post("logins", to_json(login)).await
    }

    pub async fn me(&self) -> Reply<Caller> {
        self.read("me").await
    }

    pub async fn sign_out(&self) -> Reply<()> {
        self.post("me/sign-out", "").await
    }

    pub async fn change_password(&self, change: &PasswordChange) -> Reply<()> {
        self.post("me/password", to_json(change)).await
    }

    pub async fn make_link(&self) -> Reply<Issued> {
        self.post("me/links", "").await
    }

    pub async fn tokens(&self) -> Reply<Vec<CredentialStatus>> {
        self.read("tokens").await
    }

    pub async fn create_token(&self, token: &NewToken) -> Reply<Issued> {
        self.post("tokens", to_json(token)).await
    }

    pub async fn revoke_token(&self, id: CredentialId) -> Reply<CredentialStatus> {
        self.delete(&format!("tokens/{id}")).await
    }

    pub async fn users(&self) -> Reply<Vec<UserStatus>> {
        self.read("users").await
    }

    pub async fn add_user(&self, user: &NewUser) -> Reply<UserStatus> {
        self.post("users", to_json(user)).await
    }

    pub async fn change_user(&self, name: &str, change: &UserChange) -> Reply<UserStatus> {
        self.change(Method::PATCH, &named("users", name), to_json(change)).await
    }

    pub async fn delete_user(&self, name: &str) -> Reply<()> {
        self.delete(&named("users", name)).await
    }

    pub async fn audit(&self, query: &AuditQuery) -> Reply<Vec<AuditEntry>> {
        self.read(&with_query("audit", query)).await
    }
}
