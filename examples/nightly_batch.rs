use serde_json::json;
use tickwheel_client::Client;
use tickwheel_worker::{Context, NoParams, Result, Worker};

async fn settle(context: Context, _: NoParams) -> Result<u32> {
    let own_accounts = (0..1000).filter(|account| account % context.shards() == context.shard());
    Ok(own_accounts.count() as u32)
}

async fn reduce(context: Context, _: NoParams) -> Result<u32> {
    Ok(context.input::<Vec<u32>>("settle")?.iter().sum())
}

#[tokio::main]
async fn main() -> Result<()> {
    let steps = json!({
        "settle": { "handler": "settle", "shards": 8 },
        "reduce": { "handler": "reduce", "after": ["settle"] },
    });
    Client::from_env()?.declare("ledger", [("settlement", json!({ "cron": "0 2 * * *", "steps": steps }))]).await?;
    Ok(Worker::from_env().handler("settle", settle).handler("reduce", reduce).run().await?)
}
