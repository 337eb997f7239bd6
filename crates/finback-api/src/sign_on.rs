//! Single sign-on.

use finback_core::SecretString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An OpenID Connect provider.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SignOnSettings {
    pub issuer: String,
    pub client_id: String,
    /// It is never shown again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<SecretString>,
    /// Scopes to ask for. Default: `profile`, `email`, and those of `groups` and `offline_access` that the provider offers.
    pub scopes: Option<Vec<String>>,
    /// The claim that lists a user's groups. Default: `groups`.
    pub groups_claim: Option<String>,
    /// The groups whose members are cluster admins.
    #[serde(default)]
    pub admin_groups: Vec<String>,
    /// How long the provider's word on a user is taken before it is asked again. Default: `5m`.
    pub recheck: Option<String>,
    /// How long that word holds at most, while the provider cannot be asked. Default: `1h`.
    pub max_age: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SignOnStatus {
    /// Null if sign-on is off.
    pub provider: Option<SignOnSettings>,
    /// The address that the provider must allow as a redirect URI.
    pub redirect_uri: String,
}
