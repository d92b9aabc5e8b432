use std::time::Duration;

use serde_json::json;
use tickwheel_client::Client;
use tickwheel_worker::{Context, Result, Worker};

async fn expire(context: Context, order: u64) -> Result<String> {
    context.log(format_args!("order {order} was not paid in time"));
    Ok(format!("expired {order}"))
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env()?;
    client.declare("shop", [("expire-order", json!({ "handler": "expire", "retries": 3 }))]).await?;

    // At checkout.
    for order in [1, 2] {
        client.set_timer("expire-order", &format!("order-{order}"), Duration::from_secs(3), &order).await?;
    }
    // At payment. `already_fired` would mean that it came too late.
    println!("order 1: {}", client.cancel_timer("expire-order", "order-1").await?.outcome);

    Ok(Worker::from_env().handler("expire", expire).run().await?)
}

#[tokio::test]
async fn an_order_expires() {
    let trial = tickwheel_worker::Trial::new().key("order-7");
    assert_eq!(expire(trial.context(), 7).await.unwrap(), "expired 7");
    assert_eq!(trial.log(), "order 7 was not paid in time\n");
}
