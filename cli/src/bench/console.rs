//! Pages of the console, kept open as a browser keeps them.

use anyhow::{Context, Result};
use reqwest::header;
use tickwheel_client::Client;
use tokio::task::JoinSet;

use crate::commands::access::console_link;

/// They close when it is dropped.
pub async fn open(client: &Client) -> Result<JoinSet<()>> {
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let (signed_in, mut pages) = (http.get(console_link(client).await?).send().await?, JoinSet::new());
    let cookie = signed_in.headers().get(header::SET_COOKIE).context("cannot sign in to the console")?;
    for path in ["/", "/jobs", "/runs"] {
        let request = http
            .get(format!("{}{path}", client.url()))
            .header(header::COOKIE, cookie)
            .header(header::ACCEPT, "text/event-stream");
        let mut updates = request.send().await?.error_for_status()?;
        pages.spawn(async move { while let Ok(Some(_)) = updates.chunk().await {} });
    }
    Ok(pages)
}
