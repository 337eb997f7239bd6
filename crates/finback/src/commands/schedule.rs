//! `finback schedule next`: previewing a schedule's firings.

use crate::arguments::zone_name;
use crate::ui;
use anyhow::Error;
use finback_workflow::schedule::{self, Excluded, Rule};
use jiff::Timestamp;

#[derive(clap::Subcommand)]
pub enum Schedule {
    /// Print a schedule's next firings, as RFC 3339
    Next {
        /// Five cron fields, Quartz's six or seven, a name such as @daily, or `every 10m`; in quotes
        #[arg(allow_hyphen_values = true)]
        expression: String,
        /// A zone such as Europe/Berlin, or an offset such as +08:00 [default: this machine's]
        #[arg(long, visible_alias = "tz", value_name = "ZONE", allow_hyphen_values = true)]
        timezone: Option<String>,
        /// Start after this date or time, which is in that zone unless it has an offset [default: now]
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// How many
        #[arg(long, short = 'n', value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(..=100_000))]
        count: u32,
        /// Leave out these days, as `except` does; repeat it for more
        #[arg(long, value_name = "DATES", value_parser = Excluded::parse)]
        except: Vec<Excluded>,
        /// Refuse an expression of the other dialect [default: by the number of fields]
        #[arg(long)]
        dialect: Option<Dialect>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Dialect {
    Unix,
    Quartz,
}

impl Schedule {
    pub fn run(self) -> anyhow::Result<()> {
        let Self::Next { expression, timezone, after, count, except, dialect, json } = self;
        let dialect = dialect.map(|dialect| match dialect {
            Dialect::Unix => schedule::Dialect::Unix,
            Dialect::Quartz => schedule::Dialect::Quartz,
        });
        let rule = Rule::parse(&expression, dialect).map_err(Error::msg)?;
        let timezone = timezone.map_or_else(zone_name, Ok)?;
        if let Some(warning) = schedule::zone_warning(&timezone) {
            ui::note(format_args!("warning: {warning}"));
        }
        let calendar =
            schedule::Schedule { timezone: Some(timezone), except, ..schedule::Schedule::new(rule) }
                .calendar()
                .map_err(Error::msg)?;
        let after = match after {
            Some(after) => {
                crate::arguments::time_in(&after, calendar.zone.clone()).map_err(Error::msg)?.parse()?
            }
            None => Timestamp::now(),
        };
        let firings: Vec<_> =
            calendar.firings_after(after).take(count as usize).map(|time| calendar.show(time)).collect();
        if firings.len() < count as usize {
            ui::note(if firings.is_empty() {
                "it never fires after that"
            } else {
                "these are its last firings"
            });
        }
        if json {
            return Ok(ui::print_json(&firings)?);
        }
        for firing in firings {
            ui::print(firing)?;
        }
        Ok(())
    }
}
