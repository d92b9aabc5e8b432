//! The workload of ad-hoc triggers, through each way in.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tickwheel_common::{
    Json,
    api::{TriggerRequest, Triggered},
};

use super::{
    handled_by,
    node::{Fire, Params, now_ms},
    rig::{Rig, wait_for},
    rounded,
};

const JOBS: u32 = 16;
/// Triggers that are sent one by one, to time each.
const SINGLES: u32 = 100;

#[derive(Clone, Copy)]
enum Way {
    Publish,
    Request,
    Http,
}

struct Caller {
    nats: async_nats::Client,
    jetstream: async_nats::jetstream::Context,
    http: tickwheel_client::Client,
}

impl Caller {
    async fn trigger(&self, way: Way, index: u32) -> Result<()> {
        let (job, params) = (index % JOBS, Json::from_value(&Params { index }).map_err(anyhow::Error::msg)?);
        let body = params.to_string().into();
        match way {
            Way::Publish => drop(self.jetstream.publish(format!("tickwheel.trigger.job-{job}"), body).await?.await?),
            Way::Request => {
                let reply = self.nats.request(format!("tickwheel.call.job-{job}"), body).await?.payload;
                ensure!(reply.starts_with(br#"{"run""#), "a trigger was refused: {}", String::from_utf8_lossy(&reply));
            }
            Way::Http => {
                let request = TriggerRequest { params: Some(params), ..TriggerRequest::default() };
                self.http.post::<Triggered>(&format!("jobs/job-{job}/trigger"), &request).await?;
            }
        }
        Ok(())
    }
}

pub async fn triggers(rig: &mut Rig, n: u32) -> Result<Value> {
    rig.create(JOBS, &handled_by("note")).await?;
    let nats = rig.nats().await?;
    let caller = Caller { jetstream: async_nats::jetstream::new(nats.clone()), nats, http: rig.client.clone() };
    let mut figures = serde_json::Map::new();
    for (name, way, at_once) in
        [("publish", Way::Publish, 1000), ("request", Way::Request, 1000), ("http", Way::Http, 64)]
    {
        let mut sent = Vec::new();
        for index in 0..SINGLES.min(n) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            sent.push(now_ms());
            caller.trigger(way, index).await?;
        }
        let mut delays =
            Vec::from_iter(starts(rig, sent.len()).await?.iter().map(|fire| fire.2 - sent[fire.0 as usize]));
        delays.sort_by(f64::total_cmp);

        let began = now_ms();
        stream::iter(0..n).map(Ok).try_for_each_concurrent(at_once, |index| caller.trigger(way, index)).await?;
        let last = starts(rig, n as usize).await?.iter().map(|fire| fire.2).reduce(f64::max).context("none started")?;
        let rate = (f64::from(n) * 1e3 / (last - began)).round() as u64;
        figures.insert(
            name.to_owned(),
            json!({ "starts_per_s": rate, "to_start_ms": rounded(delays[delays.len() / 2], 2) }),
        );
    }
    Ok(figures.into())
}

/// Waits for `count` starts, and has the worker forget them.
async fn starts(rig: &mut Rig, count: usize) -> Result<Vec<Fire>> {
    wait_for(Duration::from_secs(90), async || Ok(rig.nodes[0].ask::<usize>("count").await? >= count)).await?;
    let fires: Vec<Fire> = rig.nodes[0].ask("take").await?;
    ensure!(fires.len() == count, "{count} triggers made {} starts", fires.len());
    Ok(fires)
}
