//! The meaning of a NATS message that triggers a job.

use async_nats::Message;
use tickwheel_common::{Name, nats::KEY_HEADER};

use crate::command::Action;

/// Reads a message whose subject ends in `job`.
pub(super) fn read(job: &str, message: &Message) -> Result<(Name, Action), String> {
    let job = job.parse().map_err(|cause| format!("subject: {cause}"))?;
    let mut names = message.headers.iter().flat_map(|headers| headers.iter()).map(|(name, _)| name.to_string());
    // A misspelt key would run a repeat twice.
    if let Some(unknown) =
        names.find(|name| name.to_lowercase().starts_with("tickwheel-") && !name.eq_ignore_ascii_case(KEY_HEADER))
    {
        return Err(format!(
            "header {}: it is unknown; the only one is {KEY_HEADER}",
            tickwheel_common::shorten(&unknown, 40)
        ));
    }
    let key = header(message, KEY_HEADER)
        .map(str::parse)
        .transpose()
        .map_err(|cause| format!("header {KEY_HEADER}: {cause}"))?;
    let body = str::from_utf8(&message.payload)
        .map_err(|cause| format!("body: it is not UTF-8 ({cause}); send JSON or nothing"))?;
    let params = Some(body.trim())
        .filter(|body| !body.is_empty())
        .map(str::parse)
        .transpose()
        .map_err(|cause| format!("body: {cause}"))?;
    Ok((job, Action::Trigger { params, key }))
}

/// A header's value. NATS compares names by their case, and people do not.
pub(super) fn header<'a>(message: &'a Message, wanted: &str) -> Option<&'a str> {
    let (_, values) =
        message.headers.as_ref()?.iter().find(|(name, _)| AsRef::<str>::as_ref(name).eq_ignore_ascii_case(wanted))?;
    Some(values.first()?.as_str())
}
