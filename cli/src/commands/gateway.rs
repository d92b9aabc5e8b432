//! `xxl-gateway`.

use anyhow::{Result, bail};
use tickwheel_client::DEFAULT_ADDRESS;
use tickwheel_common::{api::Via, nats::NatsUrl, process::on_signals};
use tickwheel_gateway::{Config, Tokens};
use tokio_util::sync::CancellationToken;

use super::serve::listen;
use crate::{
    args::{Common, GatewayArgs, OfApp, Usage, parse_secret},
    connect,
    dev_files::DevAccess,
};

pub async fn run(args: GatewayArgs, common: &Common) -> Result<()> {
    let of_app = |text: &String| parse_secret::<OfApp<String>>("app-token", text).map(|OfApp(app, token)| (app, token));
    let by_app = args.app_token.iter().map(of_app).collect::<Result<Vec<_>, _>>()?;
    let shared = args.access_token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty());
    if !args.allow_blank_token
        && (shared.is_none() && by_app.is_empty() || by_app.iter().any(|(_, token)| token.is_empty()))
    {
        let why = "--access-token is needed: give the executors' xxl.job.accessToken. If theirs is blank, pass \
                   --allow-blank-token, and whoever can reach the gateway can take runs and forge results";
        bail!(Usage(why.to_owned()));
    }
    let (nats, dev) = (connect::nats_url(args.nats, common)?, DevAccess::read(&common.dir)?);
    parse_secret::<NatsUrl>("nats", &nats)?;
    let url = common.url.clone().or(dev.map(|dev| dev.url));
    let config = Config {
        nats,
        namespace: args.namespace.namespace,
        api: connect::client_at(url.as_deref().unwrap_or(DEFAULT_ADDRESS), "")?.via(Via::Gateway),
        tokens: Tokens::new(shared.or(args.allow_blank_token.then(String::new)), by_app).map_err(Usage)?,
        executors: args.executor.into_iter().map(|OfApp(app, address)| (app, address)).collect(),
        forward_to: args.forward_to,
        slots: args.slots,
        passes_glue: !args.no_glue,
        result_wait: args.result_wait.to_duration(),
        zone: args.zone,
        group_ids: args.group_id.into_iter().map(|OfApp(app, id)| (app, id)).collect(),
    };
    let stop = CancellationToken::new();
    on_signals([stop.clone()])?;
    tickwheel_gateway::run(config, listen(&args.listen).await?, stop).await
}
