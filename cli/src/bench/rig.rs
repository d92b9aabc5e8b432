//! The processes of a benchmark: Redis, NATS, a scheduler and workers.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use tickwheel_common::{
    Json, Name,
    api::Status,
    job::{Job, JobSpec},
};
use tickwheel_worker::process_group::ProcessGroup;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use super::node::{Params, now_ms};
use crate::{
    client::Client,
    servers::{Endpoint, Server, free_port, random_secret},
};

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

pub struct Rig {
    pub client: Client,
    pub nodes: Vec<Node>,
    /// Names and process ids.
    pub processes: Vec<(String, u32)>,
    redis: Endpoint,
    /// Starts the scheduler again.
    scheduler_command: Command,
    scheduler: Option<ProcessGroup>,
    _servers: [Server; 2],
    _dir: tempfile::TempDir,
}

impl Rig {
    pub async fn start(workers: usize, slots: Option<u32>) -> Result<Self> {
        let (dir, redis_at, nats_at) = (tempfile::tempdir()?, Endpoint::random()?, Endpoint::random()?);
        // The peers are measured with this setting.
        let (redis, nats) = tokio::try_join!(
            Server::redis(dir.path(), &redis_at, "appendfsync everysec"),
            Server::nats(dir.path(), &nats_at, "")
        )?;
        let (address, token, program) =
            (format!("127.0.0.1:{}", free_port()?), random_secret(), std::env::current_exe()?);
        let command = |name: &str| {
            let mut command = Command::new(&program);
            command
                .arg(name)
                .env_clear()
                .env("TICKWHEEL_LOG", "warn,async_nats=off")
                .env("TICKWHEEL_NATS", nats_at.nats_url());
            command
        };
        let mut scheduler = command("scheduler");
        scheduler
            .env("TICKWHEEL_REDIS", redis_at.redis_url())
            .env("TICKWHEEL_TOKEN", &token)
            .env("TICKWHEEL_LISTEN", &address);
        let (group, child) = ProcessGroup::spawn(&mut scheduler)?;
        let mut processes = vec![
            ("redis".to_owned(), redis.pid()),
            ("nats".to_owned(), nats.pid()),
            ("scheduler".to_owned(), child.id()),
        ];
        let mut nodes = Vec::new();
        for index in 0..workers {
            let mut node = command("bench-node");
            let (group, mut child) = ProcessGroup::spawn(
                node.args(slots.map(|slots| slots.to_string())).stdin(Stdio::piped()).stdout(Stdio::piped()),
            )?;
            processes.push((format!("worker{index}"), child.id()));
            nodes.push(Node {
                _group: group,
                answers: BufReader::new(child.stdout.take().context("the worker has no output")?),
                child,
            });
        }
        let client = Client::new(&address, &token)?;
        let is_ready = async || {
            Ok(client.get::<Status>("status", &()).await.is_ok_and(|status| status.ready && status.workers == workers))
        };
        if !wait_for(Duration::from_secs(30), is_ready).await? {
            bail!("the scheduler and its workers did not start");
        }
        let processes = processes.into_iter().filter_map(|(name, pid)| Some((name, pid?))).collect();
        Ok(Self {
            client,
            nodes,
            processes,
            redis: redis_at,
            scheduler_command: scheduler,
            scheduler: Some(group),
            _servers: [redis, nats],
            _dir: dir,
        })
    }

    /// Creates `count` jobs like `spec`, each with its own params.
    pub async fn create(&self, count: u32, spec: &JobSpec) -> Result<()> {
        let names = (0..count).filter_map(|index| Some((format!("job-{index}").parse().ok()?, index)));
        self.put(names, spec).await
    }

    /// Creates a job like `spec` for each name, with the index that its handler notes.
    pub async fn put(&self, names: impl IntoIterator<Item = (Name, u32)>, spec: &JobSpec) -> Result<()> {
        let job = |(name, index)| -> Result<_> {
            let params = Json::from_value(&Params { index }).map_err(anyhow::Error::msg)?;
            Ok((name, Job::new(JobSpec { params: Some(params), ..spec.clone() })?))
        };
        let jobs: Vec<_> = names.into_iter().map(job).collect::<Result<_>>()?;
        match self
            .client
            .apply(&[], &Vec::from_iter(&jobs), None, false)
            .await?
            .into_iter()
            .find_map(|applied| applied.error)
        {
            Some(error) => bail!("cannot create the jobs: {error}"),
            None => Ok(()),
        }
    }

    /// Starts a second scheduler and, once the two share the partitions, kills the holder of `job`. Returns when.
    pub async fn kill_holder_of(&mut self, job: &Name) -> Result<f64> {
        let address = format!("127.0.0.1:{}", free_port()?);
        let (group, child) = ProcessGroup::spawn(self.scheduler_command.env("TICKWHEEL_LISTEN", &address))?;
        let mut holder = None;
        let is_shared = async || {
            let Status { replicas, partitions, .. } = self.client.get("status", &()).await?;
            holder = replicas.iter().find(|it| it.partitions.contains(&job.partition(partitions))).map(|it| it.pid);
            Ok(replicas.iter().filter(|replica| replica.partitions.len() * 2 == usize::from(partitions)).count() == 2)
        };
        ensure!(wait_for(Duration::from_secs(30), is_shared).await?, "the second scheduler did not get its share");
        if holder != child.id() {
            (self.scheduler, self.client) = (Some(group), self.client.at(&address));
            self.processes
                .iter_mut()
                .filter(|(name, _)| name == "scheduler")
                .for_each(|(_, pid)| *pid = child.id().unwrap_or(0));
        }
        Ok(now_ms())
    }

    /// Redis's `used_memory`.
    pub async fn store_bytes(&self) -> Result<i64> {
        let mut connection = redis::Client::open(self.redis.redis_url())?.get_multiplexed_async_connection().await?;
        let info: redis::InfoDict = redis::cmd("INFO").arg("memory").query_async(&mut connection).await?;
        info.get("used_memory").context("Redis did not say what memory it uses")
    }

    /// How many successes Redis has recorded.
    pub async fn results_recorded(&self) -> Result<u64> {
        Ok(self.client.jobs(None, usize::MAX).await?.iter().map(|job| job.totals.succeeded).sum())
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
