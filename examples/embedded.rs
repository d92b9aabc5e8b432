use anyhow::{Error, Result};
use serde_json::json;
use tickwheel_client::Client;
use tickwheel_scheduler::Config;
use tickwheel_worker::{Context, NoParams, Worker};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

async fn tick(context: Context, _: NoParams) -> Result<String> {
    Ok(context.scheduled_at().to_string())
}

#[tokio::main]
async fn main() -> Result<()> {
    let (listener, stop) = (TcpListener::bind("127.0.0.1:0").await?, CancellationToken::new());
    let client = Client::new(&listener.local_addr()?.to_string(), &std::env::var("TICKWHEEL_TOKEN")?)?;
    let scheduler = tickwheel_scheduler::run(Config::from_env()?, listener, stop.clone());
    let service = async {
        client.wait_until_ready().await?;
        client.declare("clock", [("tick", json!({ "every": "1s", "handler": "tick" }))]).await?;
        Worker::from_env().handler("tick", tick).run().await?;
        // The scheduler stops last, as it records what the worker finishes.
        stop.cancel();
        Ok::<_, Error>(())
    };
    tokio::try_join!(scheduler, service).map(drop)
}
