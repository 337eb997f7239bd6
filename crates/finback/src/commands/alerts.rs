//! `finback alerts`: setting, listing and testing the cluster's alert routes.

use crate::Exit;
use crate::client::Client;
use crate::ui::{self, printable};
use crate::workflow_file::SourceFile;
use finback_api::{AlertStatus, AlertsStatus};
use finback_core::Delivery;
use finback_workflow::alerts::Event;
use std::path::PathBuf;
use std::time::Duration;

/// This is longer than the master allows for one try at delivery.
const TEST_TIMEOUT: Duration = Duration::from_secs(40);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

const EXAMPLE: &str = "\
The file looks like this; `alerts: []` removes all routes:

  smtp: {host: mail.example.com, user: finback, password: \"{{ secrets.SMTP }}\", from: finback@example.com}
  alerts:
    - slack: \"{{ secrets.SLACK_URL }}\"
    - email: [ops@example.com]
      on: [failure, worker_lost]";

#[derive(clap::Subcommand)]
pub enum Alerts {
    /// Replace the cluster's alert routes and its mail server
    #[command(after_help = EXAMPLE)]
    Set {
        /// A YAML file, or `-` for standard input
        file: PathBuf,
    },
    /// Show the cluster's routes, and what became of the latest alerts
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Send a test over each of the cluster's routes, and say whether it arrived
    Test {
        /// Try this stored workflow's routes too
        workflow: Option<String>,
    },
}

impl Alerts {
    pub async fn run(self, client: &Client) -> anyhow::Result<Exit> {
        match self {
            Self::Set { file } => {
                let source = SourceFile::read(&file)?;
                finback_workflow::parse_alerts(&source.text).map_err(|problems| source.invalid(problems))?;
                print_routes(&client.set_alerts(source.text).await?)?;
            }
            Self::List { json: true } => ui::print_json(&client.alerts().await?)?,
            Self::List { json: false } => {
                let status = client.alerts().await?;
                print_routes(&status)?;
                print_alerts(&status.alerts)?;
                if status.alerts.len() >= AlertsStatus::MAX_LATEST as usize {
                    let count = AlertsStatus::MAX_LATEST;
                    ui::note(format_args!(
                        "these are the latest {count} alerts, and the latest {count} that are not delivered"
                    ));
                }
            }
            Self::Test { workflow } => return test(client, workflow).await,
        }
        Ok(Exit::Success)
    }
}

async fn test(client: &Client, workflow: Option<String>) -> anyhow::Result<Exit> {
    client.test_alerts(workflow).await?;
    let began = std::time::Instant::now();
    let mut raised_at = None;
    loop {
        // This test's alerts are told from earlier ones by their time. Counting them would not do, since a mail
        // becomes several alerts when its addresses fare differently.
        let mut tests = client.alerts().await?.alerts;
        tests.retain(|alert| alert.event == Event::Test);
        raised_at = raised_at.or(tests.first().map(|newest| newest.at));
        tests.retain(|alert| Some(alert.at) == raised_at);
        anyhow::ensure!(!tests.is_empty(), "later alerts have pushed the test off the list; try again");
        if tests.iter().all(|alert| alert.state != Delivery::Pending) || began.elapsed() > TEST_TIMEOUT {
            print_alerts(&tests)?;
            let all_delivered = tests.iter().all(|alert| alert.state == Delivery::Delivered);
            return Ok(if all_delivered { Exit::Success } else { Exit::Unsuccessful });
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn print_routes(status: &AlertsStatus) -> std::io::Result<()> {
    if let Some(server) = &status.mail_server {
        ui::print(format_args!("mail goes through {}", printable(server)))?;
    }
    ui::list(
        &status.routes,
        false,
        "the cluster has no alert routes; see `finback alerts set --help`",
        ["TO", "ON"],
        |(to, on)| [printable(to).into(), on.iter().map(|event| event.name()).collect::<Vec<_>>().join(", ")],
    )
}

fn print_alerts(alerts: &[AlertStatus]) -> std::io::Result<()> {
    ui::list(alerts, false, "no alert has been raised", ["RAISED", "ALERT", "TO", "STATE"], |alert| {
        let error = alert.error.as_ref().map(|error| format!(" ({})", printable(error))).unwrap_or_default();
        [
            ui::local_time(alert.at),
            printable(&alert.summary).into(),
            printable(&alert.to).into(),
            format!("{}{error}", alert.state),
        ]
    })
}
