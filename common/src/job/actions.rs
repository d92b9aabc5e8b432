//! The validation of what a job or a step does.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    HttpSpec, JobSpec,
    checked::{at_most_one, refuse_any},
};
use crate::{
    action::{Action, Http, Method, Setting, Shell},
    input::Invalid,
    limits,
};

/// The variables `TICKWHEEL_<FACT>` that a command gets.
const FACTS: [&str; 13] = [
    "JOB",
    "RUN_ID",
    "ATTEMPT",
    "SCHEDULED_AT",
    "PARAMS",
    "KEY",
    "WORKER",
    "SHARD",
    "SHARDS",
    "STEP",
    "ITEM",
    "PARENT",
    "FILES",
];

pub(super) fn kinds(spec: &JobSpec) -> [(&'static str, bool); 3] {
    [("shell", spec.shell.is_some()), ("handler", spec.handler.is_some()), ("http", spec.http.is_some())]
}

pub(super) fn check(spec: &JobSpec) -> Result<Action, Invalid> {
    at_most_one(&kinds(spec))?;
    let JobSpec { env, cwd, user, interpreter, .. } = spec;
    let settings = [("cwd", cwd), ("user", user), ("interpreter", interpreter)];
    if let Some(command) = &spec.shell {
        text_within("shell", command, limits::SHELL_BYTES)?;
        for (field, setting) in settings {
            if let Some(Setting::Text(text)) = setting {
                text_within(field, text, 4096)?;
            }
        }
        let env = env.clone().unwrap_or_default();
        let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        check_table("env", &env, is_name, "letters, digits and `_`", |c| c == '\0')?;
        if let Some(name) =
            env.keys().find(|name| name.strip_prefix("TICKWHEEL_").is_some_and(|rest| FACTS.contains(&rest)))
        {
            return Err(Invalid::new(format!("env.{name}"), "the worker sets this variable; use another name"));
        }
        let (cwd, user, interpreter) = (cwd.clone(), user.clone(), interpreter.clone());
        return Ok(Action::Shell(Arc::new(Shell { command: command.clone(), env, cwd, user, interpreter })));
    }
    let given = settings.map(|(field, setting)| (field, setting.is_some()));
    refuse_any(&[&given[..], &[("env", env.is_some())]].concat(), "goes only with `shell`; remove it")?;
    match (&spec.handler, &spec.http) {
        (Some(name), _) => text_within("handler", name, limits::NAME_BYTES).map(|()| Action::Handler(name.into())),
        (_, Some(http)) => request(http).map_err(|fault| fault.within("http")),
        _ => Err(Invalid::new("", "it does nothing; give it one of `shell`, `handler` and `http`")),
    }
}

fn request(HttpSpec { url, method, headers }: &HttpSpec) -> Result<Action, Invalid> {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    check_table("headers", headers, is_name, "letters, digits and `-`", |c| c.is_control() && c != '\t')?;
    let cause = match url::Url::parse(url) {
        Ok(parsed) if matches!(parsed.scheme(), "http" | "https") => {
            let http = Http { url: parsed.into(), method: method.unwrap_or(Method::Post), headers: headers.clone() };
            return Ok(Action::Http(Arc::new(http)));
        }
        Ok(_) => "is neither http nor https".to_owned(),
        Err(cause) => format!("is not a URL ({cause})"),
    };
    Err(Invalid::new("url", format!("{cause}; write it like https://example.com/hook")))
}

fn check_table(
    field: &str,
    table: &BTreeMap<String, Setting>,
    is_name: impl Fn(&str) -> bool,
    name_rule: &str,
    is_barred: fn(char) -> bool,
) -> Result<(), Invalid> {
    table.iter().try_for_each(|(name, value)| {
        let message = match value.plain_part().chars().find(|&c| is_barred(c)) {
            _ if name.is_empty() || !is_name(name) => format!("is not a valid name; use {name_rule}"),
            Some(c) => format!("contains the control character {c:?}; remove it"),
            None => return Ok(()),
        };
        Err(Invalid::new(format!("{field}.{}", crate::shorten(name, 60)), message))
    })
}

pub(super) fn text_within(field: &str, text: &str, bytes: usize) -> Result<(), Invalid> {
    let message = if text.trim().is_empty() {
        "is empty; fill it in".to_owned()
    } else if text.len() > bytes {
        format!("has {} bytes; use at most {bytes}", text.len())
    } else if text.contains('\0') {
        "contains a NUL character; remove it".to_owned()
    } else {
        return Ok(());
    };
    Err(Invalid::new(field, message))
}
