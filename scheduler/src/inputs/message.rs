//! The meaning of a NATS message that triggers a job.

use async_nats::Message;
use tickwheel_common::{
    Name, TraceParent,
    api::TimerRequest,
    nats::{AT_HEADER, IN_HEADER, KEY_HEADERS},
};

use crate::command::{Action, TimerSet};

/// Reads a message whose subject ends in `job`.
pub(super) fn read(job: &str, message: &Message) -> Result<(Name, Action), String> {
    let job = job.parse().map_err(|cause| format!("subject: {cause}"))?;
    let known = [KEY_HEADERS[0], AT_HEADER, IN_HEADER];
    let mut names = message.headers.iter().flat_map(|headers| headers.iter()).map(|(name, _)| name.to_string());
    // A misspelt key would run a repeat twice.
    if let Some(unknown) = names.find(|name| {
        name.to_lowercase().contains("tickwheel") && !known.iter().any(|known| name.eq_ignore_ascii_case(known))
    }) {
        let unknown = tickwheel_common::shorten(&unknown, 40);
        return Err(format!("header {unknown}: it is unknown; the headers are {}", known.join(", ")));
    }
    let key = parsed(message, KEY_HEADERS[0])?.or(parsed(message, KEY_HEADERS[1])?);
    let body = str::from_utf8(&message.payload)
        .map_err(|cause| format!("body: it is not UTF-8 ({cause}); send JSON or nothing"))?;
    let params = Some(body.trim())
        .filter(|body| !body.is_empty())
        .map(str::parse)
        .transpose()
        .map_err(|cause| format!("body: {cause}"))?;
    let (at, delay) = (parsed(message, AT_HEADER)?, parsed(message, IN_HEADER)?);
    if at.is_none() && delay.is_none() {
        let traceparent = header(message, TraceParent::HEADER).and_then(|text| text.parse().ok());
        return Ok((job, Action::Trigger { params, key, traceparent }));
    }
    let timer = TimerSet::try_from(TimerRequest { key, at, delay, params, if_absent: false })
        .map_err(|_| format!("headers: a timer needs {}, and one of {AT_HEADER} and {IN_HEADER}", KEY_HEADERS[0]))?;
    Ok((job, Action::SetTimers(vec![timer])))
}

fn parsed<T: std::str::FromStr<Err = String>>(message: &Message, name: &str) -> Result<Option<T>, String> {
    header(message, name).map(str::parse).transpose().map_err(|cause| format!("header {name}: {cause}"))
}

/// A header's value. NATS compares names by their case, and people do not.
pub(super) fn header<'a>(message: &'a Message, wanted: &str) -> Option<&'a str> {
    let (_, values) =
        message.headers.as_ref()?.iter().find(|(name, _)| AsRef::<str>::as_ref(name).eq_ignore_ascii_case(wanted))?;
    Some(values.first()?.as_str())
}
