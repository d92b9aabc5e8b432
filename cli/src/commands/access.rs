//! `user`, `token`, `audit` and `console`.

use anyhow::Result;
use tickwheel_client::Client;
use tickwheel_common::api::{Account, AuditEntry, AuditQuery, NewToken, SignInLink, TokenRequest, UserRequest};
use tickwheel_servers::random_secret;

use super::show::or_dash;
use crate::{
    args::{AuditArgs, Format, TokenCommand, UserCommand},
    output,
    text_file::TextFile,
};

async fn list(client: &Client, kind: &str, format: Format) -> Result<()> {
    let accounts: Vec<Account> = client.get(kind, &()).await?;
    if format.json {
        return output::json(&accounts);
    }
    let rows = accounts.into_iter().map(|Account { name, role, groups, created_at, expires_at }| {
        [name.to_string(), role.to_string(), groups.to_string(), created_at.to_string(), or_dash(expires_at)]
    });
    output::table(["NAME", "ROLE", "GROUPS", "CREATED", "EXPIRES"], rows, &format!("no {kind}"))
}

pub async fn user(client: &Client, command: UserCommand) -> Result<()> {
    match command {
        UserCommand::List(format) => list(client, "users", format).await,
        UserCommand::Set { name, rights, all_groups, password_stdin } => {
            let before = client.get::<Vec<Account>>("users", &()).await?.into_iter().find(|user| user.name == name);
            let (is_new, given) = (before.is_none(), rights.scope());
            let groups = before.filter(|_| !all_groups && !given.is_limited()).map_or(given, |user| user.groups);
            let typed = password_stdin.then(|| TextFile::read("-".as_ref())).transpose()?;
            let made = (is_new && !password_stdin).then(random_secret);
            let password = typed.map(|input| input.text.trim_end_matches(['\r', '\n']).to_owned()).or(made.clone());
            let request = UserRequest { password, role: rights.role, groups };
            client.put::<Account>(&format!("users/{name}"), &request).await?;
            let password = made.map_or_default(|password| format!(" with the password {password}"));
            output::line(format_args!("{} user {name}{password}", if is_new { "created" } else { "updated" }))
        }
        UserCommand::Delete { name } => {
            client.delete(&format!("users/{name}"), &()).await?;
            output::line(format_args!("deleted user {name}"))
        }
    }
}

pub async fn token(client: &Client, command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::List(format) => list(client, "tokens", format).await,
        TokenCommand::Create { name, rights, expires_in } => {
            let request = TokenRequest { name, role: rights.role, groups: rights.scope(), expires_in };
            output::line(client.post::<NewToken>("tokens", &request).await?.token)
        }
        TokenCommand::Revoke { name } => {
            client.delete(&format!("tokens/{name}"), &()).await?;
            output::line(format_args!("revoked token {name}"))
        }
    }
}

pub async fn audit(client: &Client, AuditArgs { name, by, limit, format }: AuditArgs) -> Result<()> {
    let entries: Vec<AuditEntry> = client.get("audit", &AuditQuery { name, by, before: None, limit }).await?;
    if format.json {
        return output::json(&entries);
    }
    let rows = entries.into_iter().map(|AuditEntry { at, by, via, deed, target, name, detail, count, .. }| {
        let more = if count > 1 { format!(" and {} more", count - 1) } else { String::new() };
        [
            at.to_string(),
            by,
            via.to_string(),
            deed.to_string(),
            format!("{target} {name}"),
            detail.unwrap_or_default() + &more,
        ]
    });
    output::table(["AT", "BY", "VIA", "DID", "TO", "DETAIL"], rows, "no entries")
}

/// A link that signs in to the console once, with the client's rights.
pub async fn console_link(client: &Client) -> Result<String> {
    Ok(format!("{}{}", client.url(), client.post::<SignInLink>("sign-in-links", &()).await?.path))
}
