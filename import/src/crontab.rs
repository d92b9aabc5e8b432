//! A crontab, as Vixie cron and cronie read it.

use std::{collections::BTreeMap, io::Read};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use crate::{
    Import, Imported, Options, buffered,
    draft::{Draft, Names, zone},
    whole,
};

/// Words that start a command and are no user's name.
const COMMANDS: [&str; 12] =
    ["cd", "test", "if", "for", "echo", "exec", "export", "source", "env", "sleep", "sh", "bash"];
/// Names of users that are no program's.
const USERS: [&str; 3] = ["root", "www-data", "nobody"];
/// Programs that say nothing of what a job does.
const WRAPPERS: [&str; 16] = [
    "env", "nice", "ionice", "nohup", "sudo", "exec", "flock", "timeout", "cronic", "chronic", "solo", "sh", "bash",
    "php", "python", "python3",
];

type Variables = BTreeMap<String, String>;

/// `has_users` says whether it has a user column.
pub fn read(reader: impl Read, has_users: bool, options: &Options) -> Result<Import> {
    let (mut variables, mut names, mut jobs) = (Variables::new(), Names::default(), Vec::new());
    for (index, bytes) in whole(buffered(reader)?)?.split(|&byte| byte == b'\n').enumerate() {
        let bytes = bytes.trim_ascii();
        if bytes.is_empty() || bytes.starts_with(b"#") {
            continue;
        }
        let line = str::from_utf8(bytes)
            .ok()
            .with_context(|| format!("line {} is not UTF-8; save the file as UTF-8", index + 1))?;
        if let Some((name, value)) = variable(line) {
            variables.insert(name.to_owned(), value.to_owned());
            continue;
        }
        // A dash only keeps cron from logging the job.
        let line = line.trim_prefix('-');
        let (times, rest) = split_words(line, if line.starts_with('@') { 1 } else { 5 });
        let (user, command) = split_words(rest, has_users.into());
        let name = names.next(&purpose(command), options.prefix.as_ref());
        jobs.push(Imported::new(name, index + 1, draft(&times, &user, command, &variables, options), options));
    }
    let mut notes = vec![
        "cron starts a command in its user's home folder. A worker starts it in its own, unless the job has `cwd`",
        "a command's output goes to its run's log, and is not mailed",
    ];
    notes.extend(
        options.worker.is_none().then_some("each job runs on one worker of its group; --worker ties them to one host"),
    );
    Import::new(notes.into_iter().map(str::to_owned).collect(), jobs, "every line is blank, a comment or a variable")
}

fn variable(line: &str) -> Option<(&str, &str)> {
    fn unquoted(text: &str) -> &str {
        ['"', '\''].into_iter().find_map(|quote| text.trim().strip_circumfix(quote, quote)).unwrap_or(text.trim())
    }
    let (name, value) = line.split_once('=').map(|(name, value)| (unquoted(name), unquoted(value)))?;
    (!name.is_empty() && !name.contains(char::is_whitespace)).then_some((name, value))
}

/// The first `count` words, with one space between them, and the rest as it is.
fn split_words(text: &str, count: usize) -> (String, &str) {
    let (mut words, mut rest) = (Vec::new(), text);
    for _ in 0..count {
        let (word, after) = rest.split_once([' ', '\t']).unwrap_or((rest, ""));
        words.push(word);
        rest = after.trim_start_matches([' ', '\t']);
    }
    (words.join(" "), rest)
}

/// The last program of a command, with its first argument if that is a plain word.
fn purpose(command: &str) -> String {
    let command = command.replace("\\%", "");
    let last = command.split(['>', '%', '#']).next().unwrap_or_default().rsplit("&&").next().unwrap_or_default();
    let telling = last.split('|').next().unwrap_or_default().split_whitespace().filter_map(|word| {
        let file = word.trim_matches(['"', '\'', '(', ')', ';']).rsplit('/').next()?.split('.').next()?;
        (file.starts_with(|c: char| c.is_ascii_alphabetic())
            && !word.contains(['=', ':'])
            && !file.contains('$')
            && !WRAPPERS.contains(&file))
        .then_some(file)
    });
    Vec::from_iter(telling.take(2)).join("-").to_lowercase()
}

/// The first `%` that is not escaped ends the command and starts its input, and later ones end the input's lines.
fn script(command: &str) -> String {
    let (mut parts, mut chars) = (vec![String::new()], command.chars());
    while let Some(c) = chars.next() {
        let part = parts.last_mut().expect("there is always one");
        match (c, (c == '\\').then(|| chars.next()).flatten()) {
            ('%', _) => parts.push(String::new()),
            (_, Some('%')) => part.push('%'),
            (c, escaped) => part.extend([c].into_iter().chain(escaped)),
        }
    }
    let input = parts[1..].join("\n");
    match input.trim_suffix('\n') {
        _ if input.is_empty() => parts.remove(0),
        input => format!("printf '%s\\n' '{}' | {{ {}\n}}", input.replace('\'', r"'\''"), parts[0]),
    }
}

fn draft(times: &str, user: &str, command: &str, variables: &Variables, options: &Options) -> Result<Draft> {
    if times.eq_ignore_ascii_case("@reboot") {
        bail!("@reboot has no time, as a fleet has no one boot; start the command from systemd or the like");
    }
    ensure!(
        !command.is_empty(),
        "the line needs five time fields or a macro, {}a command",
        if user.is_empty() { "and " } else { "a user and " }
    );
    let is_name = user.chars().all(|c| c.is_alphanumeric() || "_-.@".contains(c)) && !user.starts_with('.');
    ensure!(
        is_name && !COMMANDS.contains(&user),
        "{user:?} stands where the user should; add the user, or leave out --system"
    );
    let first = command.split_whitespace().next().unwrap_or_default();
    ensure!(!user.is_empty() || !USERS.contains(&first), "{first:?} is a user, not a command; pass --system");
    ensure!(!["?", "*"].contains(&first), "the line has over five time fields; cron has no seconds and no year");
    let mut env = variables.clone();
    let [mail_to, own_zone, delay, _sender] =
        ["MAILTO", "CRON_TZ", "RANDOM_DELAY", "MAILFROM"].map(|name| env.remove(name).filter(|it| !it.is_empty()));
    let mut draft = Draft::new(json!({
        "shell": script(command),
        "env": (!env.is_empty()).then_some(&env),
        "cwd": env.get("HOME"),
        "interpreter": env.get("SHELL").filter(|shell| *shell != "/bin/sh"),
        "user": (!user.is_empty()).then_some(user),
        "overlap": "allow",
        "misfire": "skip",
    }));
    draft.set_alert_emails(&mail_to.unwrap_or_default());
    let zone = own_zone.map_or(Ok(options.zone), |id| zone(&id)).context("CRON_TZ")?;
    let jitter = delay.filter(|minutes| minutes != "0").map(|minutes| format!("{minutes}m"));
    draft.schedules.push(json!({ "cron": times, "zone": zone, "jitter": jitter }));
    if command.matches('%').count() > command.matches("\\%").count() {
        draft
            .notes
            .push("as in cron, what follows the first % is the command's input; write \\% for the sign".to_owned());
    }
    Ok(draft)
}
