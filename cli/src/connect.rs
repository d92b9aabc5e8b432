//! Finding the API and NATS, from the flags or from `dev`.

use anyhow::{Context, Result};
use tickwheel_client::{Client, DEFAULT_ADDRESS};
use tickwheel_common::{api::Via, nats};

use crate::{
    args::{Common, Usage},
    dev_files::DevAccess,
};

pub fn client_at(url: &str, token: &str) -> Result<Client> {
    Ok(Client::new(url, token).map_err(|cause| Usage(format!("--url or TICKWHEEL_URL: {cause}")))?.via(Via::Cli))
}

/// Uses the flags, and `dev`'s address and token where they do not contradict them.
pub fn client(common: &Common) -> Result<Client> {
    let agrees =
        |given: &Option<String>, own: &str| given.as_ref().is_none_or(|given| given.trim_end_matches('/') == own);
    if (common.url.is_none() || common.token.is_none())
        && let Some(dev) = DevAccess::read(&common.dir)?
            .filter(|dev| agrees(&common.url, &dev.url) && agrees(&common.token, &dev.token))
    {
        return client_at(&dev.url, &dev.token);
    }
    let token = common.token.as_deref().with_context(|| {
            format!("no token for the API; set TICKWHEEL_TOKEN and TICKWHEEL_URL, or start `tickwheel dev` here (nothing in {} applies)", common.dir.display())
        })?;
    client_at(common.url.as_deref().unwrap_or(DEFAULT_ADDRESS), token)
}

pub fn nats_url(given: Option<String>, common: &Common) -> Result<String> {
    let of_dev = || Ok(DevAccess::read(&common.dir)?.map_or(nats::DEFAULT_URL.to_owned(), |dev| dev.nats.nats_url()));
    given.map_or_else(of_dev, Ok)
}
