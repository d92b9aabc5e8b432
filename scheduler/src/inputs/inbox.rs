//! Edits that arrive through the Redis inbox.

use anyhow::Result;
use tickwheel_common::{Name, Timestamp, api::Via, job::Job};

use super::{carry_out, rejection};
use crate::{
    command::{Action, Actor, Command, FeedPosition, Guard},
    services::{Notice, Services},
    store::InboxEntry,
};

pub(super) async fn read(services: &Services, notice: &Notice) -> Result<()> {
    // The read blocks, so it has a connection of its own.
    let store = services.store.apart();
    loop {
        let entries = store.read_inbox().await?;
        if !entries.is_empty() {
            carry_out(&services.commander, entries.iter().map(command).collect()).await?;
            store.remove_from_inbox(&entries).await?;
        }
        notice.set(None);
    }
}

fn command(entry: &InboxEntry) -> Command {
    let InboxEntry { millis, sequence, .. } = *entry;
    let (job, action) = interpret(entry).unwrap_or_else(|error| {
        let words: Vec<&[u8]> = entry.fields.iter().flat_map(|(name, value)| [&name[..], &value[..]]).collect();
        rejection(&String::from_utf8_lossy(field(entry, "job").unwrap_or_default()), error, None, &words.join(&b' '))
    });
    let (id, issued_at) = (u128::from(sequence) << 64 | u128::from(millis << 16 ^ sequence), Timestamp(millis as i64));
    Command {
        id,
        issued_at,
        job,
        feed: Some(FeedPosition::Inbox { millis, sequence }),
        by: Actor::anyone(Via::Redis),
        action,
    }
}

fn field<'a>(entry: &'a InboxEntry, wanted: &str) -> Option<&'a [u8]> {
    entry.fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted.as_bytes())).map(|(_, value)| &value[..])
}

fn interpret(entry: &InboxEntry) -> Result<(Name, Action), String> {
    let name = |job| String::from_utf8_lossy(job).parse().map_err(|cause| format!("job: {cause}"));
    match (entry.fields.len(), field(entry, "job"), field(entry, "put"), field(entry, "delete")) {
        (2, Some(job), Some(json), None) => {
            let definition = Job::from_json(json).map_err(|invalid| invalid.within("put").to_string())?;
            Ok((name(job)?, Action::Put { definition, guard: Guard::default(), dry_run: false }))
        }
        (2, Some(job), None, Some(how @ (b"1" | b"force"))) => {
            Ok((name(job)?, Action::Delete { guard: Guard::default(), force: how == b"force" }))
        }
        _ => Err("the entry has the wrong fields; write `job NAME put JSON` or `job NAME delete 1`".to_owned()),
    }
}
