//! The processes of a benchmark: Redis, NATS, a scheduler and workers.

use std::{ffi::OsStr, path::PathBuf, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tickwheel_client::Client;
use tickwheel_common::{
    Name,
    api::{JobView, ReplicaView, Status, Totals},
    job::{Job, JobSpec},
    nats::NatsUrl,
    run::Run,
};
use tickwheel_servers::{Endpoint, Server, free_port, random_secret};
use tickwheel_worker::process_group::ProcessGroup;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use super::{
    merged,
    node::{Params, now_ms},
};
use crate::args::{BenchArgs, DEFAULT_LISTEN, Shape, Workload};

/// A worker process. Dropping it kills it.
pub struct Node {
    _group: ProcessGroup,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Node {
    pub async fn ask<T: DeserializeOwned>(&mut self, question: &str) -> Result<T> {
        self.child
            .stdin
            .as_mut()
            .context("the worker has no input")?
            .write_all(format!("{question}\n").as_bytes())
            .await?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer).await?;
        serde_json::from_str(&answer).with_context(|| format!("the worker ended during `{question}`"))
    }
}

/// A scheduler process. Dropping it kills it.
pub struct Replica {
    group: ProcessGroup,
    child: Child,
}

impl Replica {
    pub async fn stop(mut self) -> Result<()> {
        self.group.terminate().await;
        ensure!(self.child.wait().await?.success(), "a scheduler did not stop in good order");
        Ok(())
    }
}

pub struct Rig {
    /// Of the newest scheduler.
    pub client: Client,
    pub nodes: Vec<Node>,
    pub schedulers: Vec<Replica>,
    gateway: Option<(ProcessGroup, Child)>,
    node_flags: Vec<String>,
    workers_a_node: usize,
    token: String,
    redis_at: Endpoint,
    nats_at: Endpoint,
    servers: [Server; 2],
    dir: tempfile::TempDir,
}

impl Rig {
    pub async fn start(args: &BenchArgs, schedulers: usize, workers: usize) -> Result<Self> {
        let (dir, redis_at, nats_at) = (tempfile::tempdir()?, Endpoint::random()?, Endpoint::random()?);
        // The peers are measured with `everysec`.
        let syncing = if args.fsync { "appendfsync always" } else { "appendfsync everysec" };
        let (redis, nats) =
            tokio::try_join!(Server::redis(dir.path(), &redis_at, syncing), Server::nats(dir.path(), &nats_at, ""))?;
        let token = random_secret();
        let mut rig = Self {
            client: Client::new(DEFAULT_LISTEN, &token)?,
            nodes: Vec::new(),
            schedulers: Vec::new(),
            gateway: None,
            node_flags: [
                Some(format!("--workers={}", args.workers)),
                args.slots.map(|slots| format!("--slots={slots}")),
                (args.shape == Shape::Groups).then(|| "--groups".to_owned()),
            ]
            .into_iter()
            .flatten()
            .collect(),
            workers_a_node: args.workers as usize,
            token,
            redis_at,
            nats_at,
            servers: [redis, nats],
            dir,
        };
        for _ in 0..schedulers {
            rig.add_scheduler().await?;
        }
        if args.workload == Workload::Gateway {
            let address = format!("127.0.0.1:{}", free_port()?);
            rig.gateway = Some(ProcessGroup::spawn(rig.command("xxl-gateway")?.args([
                "--allow-blank-token",
                "--listen",
                &address,
            ]))?);
            rig.node_flags.push(format!("--gateway={address}"));
        }
        for _ in 0..workers {
            rig.add_worker().await?;
        }
        Ok(rig)
    }

    fn command(&self, name: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg(name)
            .env_clear()
            .env("TICKWHEEL_LOG", "warn,async_nats=off,tickwheel_worker=error,tickwheel_gateway=error");
        command.env("TICKWHEEL_NATS", self.nats_at.nats_url());
        Ok(command)
    }

    /// Starts a scheduler, and waits until it has its share of the partitions.
    pub async fn add_scheduler(&mut self) -> Result<()> {
        let (mut command, address) = (self.command("scheduler")?, format!("127.0.0.1:{}", free_port()?));
        command.env("TICKWHEEL_REDIS", self.redis_at.redis_url()).env("TICKWHEEL_TOKEN", &self.token);
        let (group, child) = ProcessGroup::spawn(command.env("TICKWHEEL_LISTEN", &address))?;
        self.schedulers.push(Replica { group, child });
        self.client = self.client.at(&address);
        let count = self.schedulers.len();
        self.wait_for_status("a scheduler did not get its share", |Status { ready, replicas, partitions, .. }| {
            let has_share = |replica: &ReplicaView| replica.partitions.len() >= usize::from(partitions) / count;
            ready && replicas.len() == count && replicas.iter().all(has_share)
        })
        .await
    }

    pub async fn add_worker(&mut self) -> Result<()> {
        let mut command = self.command("bench-node")?;
        command.args(&self.node_flags).stdin(Stdio::piped()).stdout(Stdio::piped());
        let (group, mut child) = ProcessGroup::spawn(&mut command)?;
        let answers = BufReader::new(child.stdout.take().context("the worker has no output")?);
        self.nodes.push(Node { _group: group, child, answers });
        self.wait_for_status("a worker did not start", |status| {
            status.workers == self.nodes.len() * self.workers_a_node
        })
        .await
    }

    /// `tickwheel worker`, which ends when it is dropped.
    pub fn start_builtin_worker(&self) -> Result<(ProcessGroup, Child)> {
        Ok(ProcessGroup::spawn(self.command("worker")?.args(["--allow-shell", "--allow-http"]))?)
    }

    /// Runs the command line as a user would, and discards what it prints.
    pub async fn run_command(&self, words: &[&OsStr]) -> Result<()> {
        let mut command = self.command(words[0])?;
        command.args(&words[1..]).env("TICKWHEEL_URL", self.client.url()).env("TICKWHEEL_TOKEN", &self.token);
        ensure!(command.stdout(Stdio::null()).kill_on_drop(true).status().await?.success(), "{words:?} failed");
        Ok(())
    }

    pub async fn nats(&self) -> Result<async_nats::Client> {
        Ok(self.nats_at.nats_url().parse::<NatsUrl>().map_err(anyhow::Error::msg)?.connect("tickwheel bench").await?)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    async fn wait_for_status(&self, failure: &'static str, holds: impl Fn(Status) -> bool) -> Result<()> {
        let holds = async || Ok(self.client.get("status", &()).await.is_ok_and(&holds));
        ensure!(wait_for(Duration::from_secs(30), holds).await?, failure);
        Ok(())
    }

    /// Names and process ids.
    pub fn processes(&self) -> Vec<(String, u32)> {
        let servers = ["redis", "nats"].map(str::to_owned).into_iter().zip(self.servers.iter().map(Server::pid));
        let name = |index| if index == 0 { "scheduler".to_owned() } else { format!("scheduler{index}") };
        let schedulers = self.schedulers.iter().enumerate().map(|(index, it)| (name(index), it.child.id()));
        let workers = self.nodes.iter().enumerate().map(|(index, it)| (format!("worker{index}"), it.child.id()));
        let gateway = self.gateway.iter().map(|(_, child)| ("gateway".to_owned(), child.id()));
        servers.chain(schedulers).chain(gateway).chain(workers).filter_map(|(name, pid)| Some((name, pid?))).collect()
    }

    /// Creates `count` jobs like `spec`, each with its own params.
    pub async fn create(&self, count: u32, spec: &JobSpec) -> Result<()> {
        let names = (0..count).filter_map(|index| Some((format!("job-{index}").parse().ok()?, index)));
        self.put(names, spec).await
    }

    /// Creates a job like `spec` for each name, with the index that its handler notes.
    pub async fn put(&self, names: impl IntoIterator<Item = (Name, u32)>, spec: &JobSpec) -> Result<()> {
        let spec = serde_json::to_value(spec)?;
        let job = |(name, index): (Name, u32)| {
            (name.to_string(), merged(spec.clone(), json!({ "params": Params { index } })))
        };
        self.apply(names.into_iter().map(job)).await
    }

    pub async fn apply(&self, jobs: impl IntoIterator<Item = (String, Value)>) -> Result<()> {
        let job = |(name, job): (String, Value)| -> Result<_> {
            Ok((name.parse().map_err(anyhow::Error::msg)?, Job::from_json(job.to_string().as_bytes())?))
        };
        let jobs: Vec<_> = jobs.into_iter().map(job).collect::<Result<_>>()?;
        match self
            .client
            .apply_all(&[], &Vec::from_iter(&jobs), None, false, drop)
            .await?
            .into_iter()
            .find_map(|applied| applied.error)
        {
            Some(error) => bail!("cannot create the jobs: {error}"),
            None => Ok(()),
        }
    }

    /// Starts a second scheduler and, once the two share the partitions, kills the holder of `job`. Returns when that
    /// was, as soon as a later run of the job has succeeded.
    pub async fn kill_holder_of(&mut self, job: &Name) -> Result<f64> {
        let first = self.client.clone();
        self.add_scheduler().await?;
        let Status { replicas, partitions, .. } = self.client.get("status", &()).await?;
        let holder = replicas.iter().find(|it| it.partitions.contains(&job.partition(partitions))).map(|it| it.pid);
        if self.schedulers.last().is_some_and(|newest| newest.child.id() == holder) {
            self.client = first;
        }
        self.schedulers.retain(|replica| replica.child.id() != holder);
        let (killed, path) = (now_ms(), format!("jobs/{job}/runs"));
        let has_resumed = async || {
            let newest: Vec<Run> = self.client.get(&path, &[("state", "succeeded"), ("limit", "1")]).await?;
            Ok(newest.iter().any(|run| run.scheduled_at.0 as f64 > killed))
        };
        ensure!(wait_for(Duration::from_mins(1), has_resumed).await?, "nothing ran after the takeover");
        Ok(killed)
    }

    pub async fn ask_redis<T: redis::FromRedisValue>(&self, pipeline: &redis::Pipeline) -> Result<T> {
        let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let client = redis::Client::open(self.redis_at.redis_url())?;
        Ok(pipeline.query_async(&mut client.get_multiplexed_async_connection_with_config(&config).await?).await?)
    }

    /// Redis's `used_memory`.
    pub async fn store_bytes(&self) -> Result<i64> {
        let (info,): (redis::InfoDict,) = self.ask_redis(redis::pipe().cmd("INFO").arg("memory")).await?;
        info.get("used_memory").context("Redis did not say what memory it uses")
    }

    /// Each changes when its partition is taken afresh.
    pub async fn lease_owners(&self) -> Result<Vec<String>> {
        let mut pipeline = redis::pipe();
        for partition in 0..self.client.get::<Status>("status", &()).await?.partitions {
            pipeline.hget(format!("tickwheel:{{{partition}}}:lease"), "owner");
        }
        self.ask_redis(&pipeline).await
    }

    /// What Redis has recorded of all jobs.
    pub async fn totals(&self) -> Result<Totals> {
        let mut sum = Totals::default();
        for JobView { totals, .. } in self.client.jobs(Default::default()).await? {
            sum.succeeded += totals.succeeded;
            sum.failed += totals.failed;
            sum.missed += totals.missed;
        }
        Ok(sum)
    }
}

/// Whether the condition came true within `limit`.
pub async fn wait_for(limit: Duration, mut condition: impl AsyncFnMut() -> Result<bool>) -> Result<bool> {
    let polling = async {
        while !condition().await? {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(true)
    };
    tokio::time::timeout(limit, polling).await.unwrap_or(Ok(false))
}
