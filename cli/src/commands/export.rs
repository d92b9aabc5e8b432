//! `export`.

use anyhow::Result;
use tickwheel_client::Client;
use tickwheel_common::{Name, input::Entries};

use crate::{
    args::ExportArgs,
    job_file::{JobFile, to_toml},
    output,
};

pub async fn run(client: &Client, ExportArgs { owner, format }: ExportArgs) -> Result<()> {
    let is_wanted = |own: &Option<Name>| owner.is_none() || *own == owner;
    let calendars = client.calendars().await?.into_iter().filter(|(_, calendar)| is_wanted(&calendar.owner));
    let jobs = client.jobs(Default::default()).await?.into_iter().filter(|job| is_wanted(&job.owner));
    if format.json {
        return output::json(&JobFile {
            schema: None,
            calendars: Entries(calendars.map(|(name, calendar)| (name.to_string(), calendar.definition)).collect()),
            jobs: Entries(jobs.map(|job| (job.name.to_string(), job.definition)).collect()),
        });
    }
    let table = |kind, name: &Name, owner: Option<Name>, json: &str| {
        Ok(owner.map_or_default(|owner| format!("# owner: {owner}\n")) + &to_toml(kind, name, json)?)
    };
    let calendars =
        calendars.map(|(name, it)| table("calendars", &name, it.owner, &serde_json::to_string(&it.definition)?));
    let jobs = jobs.map(|job| table("jobs", &job.name, job.owner, &job.definition.source()));
    output::line(calendars.chain(jobs).collect::<Result<Vec<_>>>()?.join("\n").trim_end())
}
