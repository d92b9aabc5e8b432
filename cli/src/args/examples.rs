//! The examples in each command's help.

use clap::{Command, CommandFactory};

use super::Cli;

/// Each follows `tickwheel`, and stands under every command that it starts with.
const EXAMPLES: &str = r#"
dev jobs.toml
scheduler --redis redis://db --nats nats://bus --listen 0.0.0.0:8470
worker --group reports --allow-shell --slots 8
xxl-gateway --listen 0.0.0.0:8080 --access-token TOKEN
import crontab /etc/crontab --system --zone Europe/Berlin
import xxl-job dump.sql --zone Asia/Shanghai --paused
apply jobs.toml --dry-run
apply jobs/ --owner platform --prune
export --owner platform
next '0 9 * * MON-FRI' --zone Asia/Tokyo
trigger report --params '{"region": "eu"}' --wait
pause report
pause --group billing --in 30m
resume report
resume --group billing --at 2030-03-01T02:00:00Z
delete report
timer set expire-order order-42 --in 30m
timer cancel expire-order order-42
timer get expire-order order-42
timer list expire-order
backfill report --from 2027-01-01 --to 2027-01-07
retry 01a2e2727530031cdf815334c876cf3a
cancel 01a2e2727530031cdf815334c876cf3a
logs 01a2e2727530031cdf815334c876cf3a -f
why report --at '2027-01-03 02:30'
calendar list
calendar delete holidays
jobs --only failing
runs report --state failed --since 2h
workers
status --refused 20
drain e65c8181324e53ca
console
user list
user set on-call --role operator --group billing
user delete on-call
token list
token create deploy --role editor --expires-in 90d
token revoke deploy
audit report
schema > tickwheel.schema.json
completions bash > tickwheel.bash
bench burst 20000
"#;

fn with_examples(command: Command, parent: &str) -> Command {
    let path = format!("{parent}{} ", command.get_name());
    let own = EXAMPLES.lines().filter(|line| format!("{line} ").starts_with(&path));
    let help = String::from_iter(own.map(|line| format!("\n  tickwheel {line}")));
    command.after_help(format!("Examples:{help}")).mut_subcommands(|inner| with_examples(inner, &path))
}

pub fn command_line() -> Command {
    let start = "Start with `tickwheel dev`. Each command's --help has examples.";
    Cli::command().after_help(start).mut_subcommands(|command| with_examples(command, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let mut commands = vec![command_line()];
        while let Some(command) = commands.pop() {
            assert!(command.get_after_help().unwrap().to_string().contains("tickwheel "), "{}", command.get_name());
            commands.extend(command.get_subcommands().filter(|inner| !inner.is_hide_set()).cloned());
        }
        for line in EXAMPLES.trim().lines() {
            let parts = line.split(" > ").next().unwrap().split('\'').enumerate();
            let words = parts
                .flat_map(|(index, part)| if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() });
            command_line()
                .try_get_matches_from(["tickwheel"].into_iter().chain(words))
                .unwrap_or_else(|error| panic!("{line}: {error}"));
        }
    }
}
