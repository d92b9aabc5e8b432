//! The code that a worker can run, and the running of one attempt.

use std::{any::Any, collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc};

use anyhow::{Context as _, anyhow};
use futures_util::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};
use tickwheel_common::{
    ResultJson,
    action::{Action, Capability},
};
use tracing::Dispatch;

use crate::{
    Context, Result,
    capture::captured,
    machine::{Ending, Fate},
    outcome::Directed,
};

pub(crate) type Handler = Arc<dyn Fn(Context) -> BoxFuture<'static, Result<Option<ResultJson>>> + Send + Sync>;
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
            let result = ResultJson::from_value(&running?.await?)
                .map_err(|cause| anyhow!("the result cannot be kept: {cause}"))?;
            Ok((result.as_str() != "null").then_some(result))
        })
    })
}

/// Runs an attempt, and says how it ended once its log is stored. Nothing that it says has a secret in it.
pub(crate) async fn attempt(handler: Option<Handler>, context: Context, capture: Option<Dispatch>) -> Ending {
    let work = async { handler.context("this worker cannot run the job")?(context.clone()).await };
    let outcome = match capture.filter(|_| matches!(context.grant().action, Action::Handler(_))) {
        Some(subscriber) => supervise(&context, captured(subscriber, context.clone(), work)).await,
        None => supervise(&context, work).await,
    };
    context.finish_log().await;
    let mask = |text| context.surroundings().secrets.mask(text);
    let fate = match outcome {
        None => Fate::Stopped,
        Some(Ok(result)) => Fate::Succeeded(result.map(|result| mask(result.to_string()))),
        Some(Err(error)) => {
            Fate::Failed(mask(format!("{error:#}")), error.downcast_ref::<Directed>().map(|it| it.sequel))
        }
    };
    Ending { fate, save: context.take_saved().map(|state| mask(state.to_string())) }
}

/// Waits until the work returns, panics, or has had its time to stop.
async fn supervise<T>(context: &Context, work: impl Future<Output = Result<T>>) -> Option<Result<T>> {
    let given_up = async {
        context.stop().cancelled().await;
        match context.grant().action {
            // It kills its processes after the grace, and its slot is not free before that.
            Action::Shell(_) => std::future::pending().await,
            _ if context.cooperates() => tokio::time::sleep(context.surroundings().grace).await,
            _ => {}
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = AssertUnwindSafe(work).catch_unwind() => {
            outcome.unwrap_or_else(|panic| Err(anyhow!("the handler panicked: {}", panic_text(&*panic))))
        }
        () = given_up => return None,
    };
    // A handler that knew of the request may have returned early. One that did not has done all of its work.
    (!(context.cooperates() && context.stop().is_cancelled())).then_some(outcome)
}

fn panic_text(panic: &(dyn Any + Send)) -> &str {
    panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}
