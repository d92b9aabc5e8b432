//! `export`.

use anyhow::Result;
use tickwheel_common::input::Entries;

use crate::{
    args::ExportArgs,
    client::Client,
    job_file::{JobFile, job_to_toml},
    output,
};

pub async fn run(client: &Client, ExportArgs { owner, format }: ExportArgs) -> Result<()> {
    let jobs = client.jobs(None, usize::MAX).await?.into_iter().filter(|job| owner.is_none() || job.owner == owner);
    if format.json {
        return output::json(&JobFile {
            jobs: Entries(jobs.map(|job| (job.name.to_string(), job.definition)).collect()),
        });
    }
    let tables = jobs.map(|job| {
        let comment = job.owner.map(|owner| format!("# owner: {owner}\n")).unwrap_or_default();
        Ok(comment + &job_to_toml(&job.name, &job.definition)?)
    });
    output::line(tables.collect::<Result<Vec<_>>>()?.join("\n").trim_end())
}
