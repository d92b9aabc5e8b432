//! Setting and cancelling timers.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use tickwheel_common::{
    Json, Key, Span,
    api::{TimerAnswer, TimerRequest},
    wire::split_by_size,
};

use crate::{Client, job_path, parsed};

impl Client {
    /// Has the job run after `delay`. Setting a key again moves its timer.
    pub async fn set_timer(
        &self,
        job: &str,
        key: &str,
        delay: Duration,
        params: &impl Serialize,
    ) -> Result<TimerAnswer> {
        let (delay, params) =
            (Some(Span(delay.as_millis().try_into()?)), Json::from_value(params).map_err(anyhow::Error::msg)?);
        let timer = TimerRequest {
            key: Some(parsed(key)?),
            at: None,
            delay,
            params: Some(params).filter(|it| it.as_str() != "null"),
            if_absent: false,
        };
        self.set_timers(job, vec![timer]).await?.pop().context("the timer had no answer")
    }

    /// The answer says whether it was cancelled, had fired already, or is unknown.
    pub async fn cancel_timer(&self, job: &str, key: &str) -> Result<TimerAnswer> {
        self.cancel_timers(job, vec![parsed(key)?]).await?.pop().context("the timer had no answer")
    }

    /// Any number, in order.
    pub async fn set_timers(&self, job: &str, timers: Vec<TimerRequest>) -> Result<Vec<TimerAnswer>> {
        let params = |timer: &TimerRequest| timer.params.as_ref().map_or(0, |it| it.as_str().len());
        self.in_batches(&format!("{}/timers", job_path(job)?), timers, params).await
    }

    pub async fn cancel_timers(&self, job: &str, keys: Vec<Key>) -> Result<Vec<TimerAnswer>> {
        self.in_batches(&format!("{}/cancel-timers", job_path(job)?), keys, |_| 0).await
    }

    async fn in_batches<T: Serialize>(
        &self,
        path: &str,
        items: Vec<T>,
        params: fn(&T) -> usize,
    ) -> Result<Vec<TimerAnswer>> {
        let mut answers = Vec::with_capacity(items.len());
        for batch in split_by_size(items, |item| 128 + params(item)).into_iter().filter(|batch| !batch.is_empty()) {
            match self.post::<Vec<TimerAnswer>>(path, &batch).await {
                Ok(more) => answers.extend(more),
                Err(error) if answers.is_empty() => return Err(error),
                Err(error) => {
                    return Err(error.context(format!("the first {} were done, but of the rest", answers.len())));
                }
            }
        }
        Ok(answers)
    }
}
