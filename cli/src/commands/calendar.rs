//! `calendar`.

use anyhow::Result;
use tickwheel_client::Client;
use tickwheel_common::shorten;

use super::show::or_dash;
use crate::{args::CalendarCommand, output};

pub async fn run(client: &Client, command: CalendarCommand) -> Result<()> {
    match command {
        CalendarCommand::Delete { name } => {
            client.delete(&format!("calendars/{name}"), &()).await?;
            output::line(format_args!("deleted calendar {name}"))
        }
        CalendarCommand::List(format) if format.json => output::json(&client.calendars().await?),
        CalendarCommand::List(_) => {
            let rows = client.calendars().await?.into_iter().map(|(name, shared)| {
                let calendar = shared.definition;
                let description = shorten(&calendar.description.unwrap_or_default(), 200);
                [name.to_string(), or_dash(calendar.base), or_dash(calendar.zone), or_dash(shared.owner), description]
            });
            output::table(
                ["CALENDAR", "BASE", "ZONE", "OWNER", "DESCRIPTION"],
                rows,
                "no calendars; a job file defines them",
            )
        }
    }
}
