use async_nats::{ConnectOptions, HeaderMap, ServerAddr, jetstream};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server: ServerAddr = std::env::var("TICKWHEEL_NATS")?.parse()?;
    let [user, password] = [server.username(), server.password()].map(|text| text.unwrap_or_default().to_owned());
    let nats = ConnectOptions::with_user_and_password(user, password).connect(server).await?;

    let mut headers = HeaderMap::new();
    headers.insert("Tickwheel-Key", "customer-42");
    let params = r#"{"name": "NATS"}"#;
    let jetstream = jetstream::new(nats.clone());
    // The second `await` is JetStream's confirmation.
    jetstream.publish_with_headers("tickwheel.trigger.greet", headers.clone(), params.into()).await?.await?;

    // The same key, so this is the same run.
    let reply = nats.request_with_headers("tickwheel.call.greet", headers, params.into()).await?;
    println!("{}", String::from_utf8_lossy(&reply.payload));
    Ok(())
}
