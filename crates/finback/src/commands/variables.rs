//! `finback variable`: a project's values for its workflows' parameters.

use crate::client::Client;
use crate::ui::{self, printable};

#[derive(clap::Subcommand)]
pub enum Variable {
    /// Set a variable, which replaces the default of each parameter of its name
    Set {
        name: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// List the variables
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a variable
    Delete { name: String },
}

impl Variable {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        match self {
            Self::Set { name, value } => {
                client.set_variable(&name, Some(value)).await?;
                ui::print(format_args!("set the variable {name}{}", client.in_project()))?;
            }
            Self::Delete { name } => {
                client.set_variable(&name, None).await?;
                ui::print(format_args!("deleted the variable {name}{}", client.in_project()))?;
            }
            Self::List { json: true } => ui::print_json(&client.project_status().await?.variables)?,
            Self::List { json: false } => {
                let all = Vec::from_iter(client.project_status().await?.variables);
                let if_empty = "no variables; set one with `finback variable set NAME VALUE`";
                ui::list(&all, false, if_empty, ["VARIABLE", "VALUE"], |(name, value)| {
                    [name.clone(), printable(value).into()]
                })?;
            }
        }
        Ok(())
    }
}
