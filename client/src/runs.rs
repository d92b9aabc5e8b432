//! Triggering and watching runs.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use tickwheel_common::{
    Json,
    api::{TriggerRequest, Triggered},
    run::{Run, RunId},
};

use crate::{Client, job_path, parsed};

const POLL: Duration = Duration::from_millis(100);

impl Client {
    /// Runs a job now. Params of `()` or `None` leave it its own. With a `key` it is safe to repeat, and gives the first run.
    pub async fn trigger(&self, job: &str, params: &impl Serialize, key: Option<&str>) -> Result<Triggered> {
        let params = Some(Json::from_value(params).map_err(anyhow::Error::msg)?).filter(|it| it.as_str() != "null");
        let request = TriggerRequest { params, key: key.map(parsed).transpose()? };
        self.post(&format!("{}/trigger", job_path(job)?), &request).await
    }

    pub async fn run(&self, id: RunId) -> Result<Run> {
        self.get(&format!("runs/{id}"), &()).await
    }

    /// The run once it has ended, in whatever state.
    pub async fn wait(&self, id: RunId) -> Result<Run> {
        loop {
            match self.run(id).await? {
                run if run.state.is_open() => tokio::time::sleep(POLL).await,
                run => return Ok(run),
            }
        }
    }

    pub async fn cancel(&self, id: RunId) -> Result<Run> {
        self.post(&format!("runs/{id}/cancel"), &()).await
    }
}
