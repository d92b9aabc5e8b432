//! The code that a worker can run, and the running of one attempt.

use std::{any::Any, collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context as _, anyhow};
use futures_util::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{Json, wire::Capability};

use crate::{Context, Result, machine::Ending};

pub(crate) type Handler = Arc<dyn Fn(Context) -> BoxFuture<'static, Result<Option<Json>>> + Send + Sync>;
pub(crate) type Handlers = BTreeMap<Capability, Handler>;

/// Wraps a user's function so that it takes and gives JSON.
pub(crate) fn typed<P, R, F>(handler: impl Fn(Context, P) -> F + Send + Sync + 'static) -> Handler
where
    P: DeserializeOwned,
    R: Serialize,
    F: Future<Output = Result<R>> + Send + 'static,
{
    Arc::new(move |context| {
        let params = match &context.grant().params {
            Some(params) => serde_json::from_str(params.as_str()),
            // No params suit `()` and `Option`, and also a struct whose fields all have defaults.
            None => serde_json::from_str("null").or_else(|_| serde_json::from_str("{}")),
        };
        let running = params.context("the params do not fit the handler").map(|params| handler(context, params));
        Box::pin(async move {
            let result =
                Json::from_value(&running?.await?).map_err(|cause| anyhow!("the result cannot be kept: {cause}"))?;
            Ok((result.as_str() != "null").then_some(result))
        })
    })
}

/// Runs a handler until it returns, panics, or has had its time to stop.
pub(crate) async fn attempt(handler: Option<Handler>, context: Context, grace: Duration) -> Ending {
    let work = AssertUnwindSafe(async { handler.context("this worker cannot run the job")?(context.clone()).await });
    let given_up = async {
        context.stop().cancelled().await;
        if context.cooperates() {
            tokio::time::sleep(grace).await;
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = work.catch_unwind() => outcome.unwrap_or_else(|panic| Err(anyhow!("the handler panicked: {}", panic_text(&*panic)))),
        () = given_up => return Ending::Stopped,
    };
    match outcome {
        // A handler that knew of the request may have returned early. One that did not has done all of its work.
        _ if context.cooperates() && context.stop().is_cancelled() => Ending::Stopped,
        Ok(result) => Ending::Succeeded(result),
        Err(error) => Ending::Failed(format!("{error:#}")),
    }
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}
