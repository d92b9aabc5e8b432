//! The commands, variables and health checks of `docker-compose.yml`, as local processes.
//!
//! Only addresses and folders are changed. The images, networks and volumes are not tested.

use std::{collections::BTreeMap, fs};

use serde::Deserialize;
use tempfile::TempDir;
use tickwheel_servers::{free_port, random_secret};
use tokio::process::Command;

use crate::support::*;

#[derive(Deserialize)]
struct Service {
    build: Option<String>,
    command: Vec<String>,
    #[serde(default)]
    environment: BTreeMap<String, String>,
    #[serde(default)]
    ports: Vec<String>,
    healthcheck: Option<HealthCheck>,
}

#[derive(Deserialize)]
struct HealthCheck {
    test: Vec<String>,
}

/// Fills in `${NAME}` and `${NAME:?error}`. A default, which a secret must not have, is an unknown name.
fn interpolate(text: &str, secrets: &BTreeMap<&str, String>) -> String {
    let mut parts = text.split("${");
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |done, part| {
        let (variable, rest) = part.split_once('}').unwrap();
        done + &secrets[variable.split(":?").next().unwrap()] + rest
    })
}

#[tokio::test]
async fn the_services_start_become_healthy_and_run_a_job() {
    let mut file: serde_norway::Value =
        serde_norway::from_str(&fs::read_to_string(project("docker-compose.yml")).unwrap()).unwrap();
    file.apply_merge().unwrap();
    let services: BTreeMap<String, Service> = serde_norway::from_value(file["services"].clone()).unwrap();
    let secrets =
        BTreeMap::from(["REDIS_PASSWORD", "NATS_PASSWORD", "TICKWHEEL_TOKEN"].map(|name| (name, random_secret())));
    let [redis, nats, monitor] = [(); 3].map(|()| free_port().unwrap().to_string());
    let (mut running, mut apis) = (Vec::new(), Vec::new());
    for name in ["redis", "nats", "scheduler-1", "scheduler-2", "worker", "worker"] {
        let (service, dir, api) = (&services[name], TempDir::new().unwrap(), free_port().unwrap().to_string());
        let local = |text: &String| {
            let changes = [
                ("@redis:", "@127.0.0.1:"),
                ("@nats:", "@127.0.0.1:"),
                ("0.0.0.0", "127.0.0.1"),
                ("/data", "."),
                ("6379", "${REDIS}"),
                ("4222", "${NATS}"),
                ("8222", "${MONITOR}"),
                ("8470", "${API}"),
            ];
            let mut values = secrets.clone();
            values.extend(
                ["REDIS", "NATS", "MONITOR", "API"].into_iter().zip([&redis, &nats, &monitor, &api].map(String::clone)),
            );
            interpolate(&changes.iter().fold(text.clone(), |text, (from, to)| text.replace(from, to)), &values)
        };
        let command = |program: &str, args: &[String]| {
            let mut command = Command::new(program);
            command.args(args.iter().map(local)).current_dir(&dir).env_clear();
            command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
            command.envs(service.environment.iter().map(|(name, value)| (name, local(value))));
            command
        };
        let process = Process::spawn(&mut match service.build {
            Some(_) => command(env!("CARGO_BIN_EXE_tickwheel"), &service.command),
            None if name == "redis" => {
                let on_loopback = [&service.command[1..], &["--bind".to_owned(), "127.0.0.1".to_owned()]].concat();
                command(&service.command[0], &on_loopback)
            }
            None => command(&service.command[0], &service.command[1..]),
        });
        if let Some(HealthCheck { test }) = &service.healthcheck {
            let line = if test[0] == "CMD-SHELL" { test[1].clone() } else { test[1..].join(" ") };
            until(name, async || run(&mut command("sh", &["-c".to_owned(), line.clone()])).await.code == 0).await;
        }
        assert_eq!(service.ports.is_empty(), !name.starts_with("scheduler"), "only the API is published");
        apis.extend(
            service.ports.iter().map(|_| Api::new(&format!("http://127.0.0.1:{api}"), &secrets["TICKWHEEL_TOKEN"])),
        );
        running.push((process, dir));
    }
    apis[0].sees_even_shares(2).await;
    apis[0].sees_workers(2).await;
    let id = apis[0].start("job", json!({ "shell": "true" })).await;
    assert_eq!(apis[1].ended(id).await.state, RunState::Succeeded);
}
