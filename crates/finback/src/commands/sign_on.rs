//! `finback sso`: setting up single sign-on.

use super::users::read_password;
use crate::client::Client;
use crate::ui::{self, printable};
use finback_api::{SignOnSettings, SignOnStatus};

#[derive(clap::Subcommand)]
pub enum SignOn {
    /// Set the OpenID Connect provider; the client's secret is asked for, or read from standard input
    Set(Provider),
    /// Show the provider, and the redirect URI that it must allow
    Show {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Switch it off; all who came through it lose access
    Off,
}

#[derive(clap::Args)]
pub struct Provider {
    /// The provider's address, exactly as it names itself
    #[arg(long, value_name = "URL")]
    issuer: String,
    #[arg(long, value_name = "ID")]
    client_id: String,
    /// The client has no secret
    #[arg(long)]
    public: bool,
    /// A group whose members are cluster admins; repeat it for more
    #[arg(long = "admin-group", value_name = "GROUP")]
    admin_groups: Vec<String>,
    /// The claim that lists a user's groups [default: groups]
    #[arg(long, value_name = "NAME")]
    groups_claim: Option<String>,
    /// The scopes to ask for [default: profile, email, and groups and offline_access if the provider offers them]
    #[arg(long, value_name = "SCOPES", value_delimiter = ',')]
    scopes: Option<Vec<String>>,
    /// Ask the provider about a user again after this long [default: 5m]
    #[arg(long, value_name = "TIME")]
    recheck: Option<String>,
    /// While it cannot be asked, trust its last answer for this long [default: 1h]
    #[arg(long, value_name = "TIME")]
    max_age: Option<String>,
}

impl SignOn {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Set(provider) => ui::print(describe(&client.set_sign_on(&provider.settings()?).await?))?,
            Self::Show { json: true } => ui::print_json(&client.sign_on().await?)?,
            Self::Show { json: false } => ui::print(describe(&client.sign_on().await?))?,
            Self::Off => {
                client.delete_sign_on().await?;
                ui::print("single sign-on is off")?;
            }
        }
        Ok(())
    }
}

impl Provider {
    fn settings(self) -> anyhow::Result<SignOnSettings> {
        let Self { issuer, client_id, public, admin_groups, groups_claim, scopes, recheck, max_age } = self;
        let client_secret = if public { None } else { Some(read_password("client secret")?) };
        Ok(SignOnSettings {
            issuer,
            client_id,
            client_secret,
            scopes,
            groups_claim,
            admin_groups,
            recheck,
            max_age,
        })
    }
}

fn describe(SignOnStatus { provider, redirect_uri }: &SignOnStatus) -> String {
    let mut lines = Vec::new();
    if let Some(provider) = provider {
        let [recheck, max_age] =
            [&provider.recheck, &provider.max_age].map(|time| time.as_deref().unwrap_or_default());
        lines.push(format!(
            "people sign on through {}, as the client {}",
            provider.issuer, provider.client_id
        ));
        lines.push(format!(
            "it is asked about each again after {recheck}, and its answer holds for at most {max_age}"
        ));
        lines.extend(
            provider.admin_groups.iter().map(|group| format!("the group {group} makes cluster admins")),
        );
    } else {
        lines.push("single sign-on is off; `finback sso set` names a provider".into());
    }
    lines.push(format!("the provider must allow the redirect URI {redirect_uri}"));
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}
