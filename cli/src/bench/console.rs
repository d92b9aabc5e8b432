//! Pages of the console, read as a browser reads them.

use anyhow::{Context, Result};
use reqwest::{RequestBuilder, header};
use tickwheel_client::Client;
use tokio::task::JoinSet;

use crate::commands::access::console_link;

/// Signs in, and gives a way to ask for pages.
pub async fn session(client: &Client) -> Result<impl Fn(&str) -> RequestBuilder + use<>> {
    let http = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build()?;
    let (signed_in, url) = (http.get(console_link(client).await?).send().await?, client.url().to_owned());
    let cookie = signed_in.headers().get(header::SET_COOKIE).context("cannot sign in to the console")?.clone();
    Ok(move |path: &str| http.get(format!("{url}{path}")).header(header::COOKIE, &cookie))
}

/// They close when it is dropped.
pub async fn open(client: &Client) -> Result<JoinSet<()>> {
    let (page, mut pages) = (session(client).await?, JoinSet::new());
    for path in ["/", "/jobs", "/runs"] {
        let mut updates = page(path).header(header::ACCEPT, "text/event-stream").send().await?.error_for_status()?;
        pages.spawn(async move { while let Ok(Some(_)) = updates.chunk().await {} });
    }
    Ok(pages)
}
