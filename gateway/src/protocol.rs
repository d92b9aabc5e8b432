//! XXL-JOB's messages, in all the dialects from 2.2 to 3.5, and the numbers by which it knows jobs and runs.

use std::{fmt, str::FromStr};

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tickwheel_common::{
    limits, shorten,
    wire::{Token, relayed},
};
use url::Url;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub const TOKEN_HEADER: &str = "xxl-job-access-token";
pub const APP_HEADER: &str = "xxl-job-appname";
pub const SUCCESS: i64 = 200;
const FAILURE: i64 = 500;
const MESSAGE_BYTES: usize = 15_000;
/// No admin counts this far, and JavaScript still holds twice as much exactly.
const FIRST_LOG_ID: i64 = 1 << 52;

/// The number of an attempt.
pub fn log_id(executor: u64, token: Token) -> i64 {
    FIRST_LOG_ID | (xxh3_64_with_seed(&token.to_le_bytes(), executor) >> 12) as i64
}

pub fn is_our_log_id(id: i64) -> bool {
    id >= FIRST_LOG_ID
}

/// An executor queues and kills by this number, so attempts that run together each have their own. It keeps a thread for
/// each, so a job's next attempt has the same again. All are from 2^30, above an admin's.
pub fn job_id(job: &str, token: Token) -> u32 {
    let of_job = xxh3_64_with_seed(job.as_bytes(), relayed::process(token)) as u32 % ((1 << 30) / relayed::SLOTS);
    (1 << 30) + of_job * relayed::SLOTS + relayed::slot(token)
}

/// Where an executor or an admin is. It ends in a slash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address(String);

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().trim_end_matches('/');
        let url = Url::parse(&if text.contains("://") { format!("{text}/") } else { format!("http://{text}/") }).ok();
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.password().is_none() && url.as_str().ends_with('/')
        };
        let url = url.filter(|url| is_plain(url) && url.query().is_none() && url.as_str().len() <= limits::NAME_BYTES);
        url.map(|url| Self(url.into())).ok_or_else(|| {
            format!("the address is not like http://10.0.0.5:9999/, in up to {} bytes", limits::NAME_BYTES)
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The envelope of every answer.
#[derive(Deserialize)]
pub struct Reply {
    pub code: i64,
    #[serde(default)]
    msg: Value,
    #[serde(default)]
    content: Value,
    #[serde(default)]
    data: Value,
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        value => shorten(&value.as_str().map_or_else(|| value.to_string(), str::to_owned), MESSAGE_BYTES),
    }
}

impl Reply {
    pub fn of(outcome: anyhow::Result<Value>) -> Self {
        match outcome {
            Ok(data) => Self { code: SUCCESS, msg: Value::Null, content: Value::Null, data },
            Err(error) => {
                Self { code: FAILURE, msg: format!("{error:#}").into(), content: Value::Null, data: Value::Null }
            }
        }
    }

    pub fn message(&self) -> String {
        text(&self.msg)
    }

    pub fn payload(self) -> Value {
        if self.data.is_null() { self.content } else { self.data }
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let mut body = json!({ "code": self.code, "msg": self.msg });
        if !self.data.is_null() {
            (body["content"], body["data"]) = (self.data.clone(), self.data);
        }
        Json(body).into_response()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Registry {
    pub registry_key: String,
    pub registry_value: String,
}

/// How an executor says that an attempt has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub log_id: i64,
    pub code: i64,
    pub message: String,
}

/// The items of a callback, each as it came.
pub struct Callbacks<'a> {
    pub items: Vec<(Outcome, &'a RawValue)>,
    is_wrapped: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wrapped<'a> {
    #[serde(borrow)]
    callback_list: Vec<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Callback {
    log_id: i64,
    handle_code: Option<i64>,
    #[serde(default)]
    handle_msg: Value,
    execute_result: Option<Reply>,
}

impl<'a> Callbacks<'a> {
    pub fn read(body: &'a [u8]) -> serde_json::Result<Self> {
        let is_wrapped = body.trim_ascii_start().starts_with(b"{");
        let items = if is_wrapped {
            serde_json::from_slice::<Wrapped<'_>>(body)?.callback_list
        } else {
            serde_json::from_slice(body)?
        };
        let item = |raw: &'a RawValue| {
            let Callback { log_id, handle_code, handle_msg, execute_result } = serde_json::from_str(raw.get())?;
            let (code, message) = match (handle_code.filter(|&code| code != 0), execute_result) {
                (None, Some(old)) => (old.code, old.message()),
                (code, _) => (code.unwrap_or(FAILURE), text(&handle_msg)),
            };
            Ok((Outcome { log_id, code, message }, raw))
        };
        Ok(Self { items: items.into_iter().map(item).collect::<serde_json::Result<_>>()?, is_wrapped })
    }

    /// A body of the same form with the old admin's items, if there are any.
    pub fn foreign(&self) -> Option<Vec<u8>> {
        let items = Vec::from_iter(self.items.iter().filter(|item| !is_our_log_id(item.0.log_id)).map(|item| item.1));
        match (items.is_empty(), self.is_wrapped) {
            (true, _) => None,
            (_, true) => serde_json::to_vec(&Wrapped { callback_list: items }).ok(),
            (_, false) => serde_json::to_vec(&items).ok(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRequest<'a> {
    pub job_id: u32,
    pub executor_handler: &'a str,
    pub executor_params: &'a str,
    pub executor_block_strategy: &'a str,
    pub executor_timeout: u64,
    pub log_id: i64,
    pub log_date_time: i64,
    pub glue_type: &'a str,
    pub glue_source: &'a str,
    pub glue_updatetime: u32,
    pub broadcast_index: u32,
    pub broadcast_total: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LogPage {
    pub to_line_num: u32,
    pub log_content: Option<String>,
}
