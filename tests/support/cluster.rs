//! A Redis and a NATS of the test's own, and the processes that use them.

use std::{fs, ops::Deref, path::PathBuf};

use redis::FromRedisValue;
use tempfile::TempDir;
use tickwheel::servers::{Endpoint, Server, free_port, random_secret};
use tickwheel_common::nats::NatsUrl;
use tickwheel_worker::Worker;
use tokio::process::Command;

use super::{Api, Output, Process, Recorder, run, tickwheel, until};

pub struct Cluster {
    pub redis: Option<Server>,
    pub nats: Option<Server>,
    pub redis_at: Endpoint,
    pub nats_at: Endpoint,
    pub token: String,
    pub dir: TempDir,
}

pub struct Scheduler {
    pub process: Process,
    pub api: Api,
}

impl Deref for Scheduler {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Cluster {
    /// Only the addresses: no server runs yet.
    pub fn stopped() -> Self {
        let (redis_at, nats_at) = (Endpoint::random().unwrap(), Endpoint::random().unwrap());
        Self { redis: None, nats: None, redis_at, nats_at, token: random_secret(), dir: TempDir::new().unwrap() }
    }

    pub async fn start() -> Self {
        let mut cluster = Self::stopped();
        cluster.start_redis("").await;
        cluster.start_nats("").await;
        cluster
    }

    /// The servers, one scheduler and one recording worker.
    pub async fn ready() -> (Self, Scheduler, Recorder) {
        let cluster = Self::start().await;
        let (worker, scheduler) = (Recorder::start(&cluster, 64), cluster.scheduler(&[]).await);
        scheduler.sees_workers(1).await;
        (cluster, scheduler, worker)
    }

    /// No test cuts the power, so none waits for the disk, whose delays would count as the scheduler's.
    pub async fn start_redis(&mut self, settings: &str) {
        let settings = format!("appendfsync no\n{settings}");
        self.redis = Some(Server::redis(self.dir.path(), &self.redis_at, &settings).await.unwrap());
    }

    pub async fn start_nats(&mut self, settings: &str) {
        self.nats = Some(Server::nats(self.dir.path(), &self.nats_at, settings).await.unwrap());
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tickwheel(self.dir.path(), args);
        command
            .env("TICKWHEEL_REDIS", self.redis_at.redis_url())
            .env("TICKWHEEL_NATS", self.nats_at.nats_url())
            .env("TICKWHEEL_TOKEN", &self.token);
        command
    }

    /// Starts a scheduler from a command of the caller's, and does not wait for it.
    pub fn launch(&self, command: &mut Command) -> Scheduler {
        let address = format!("127.0.0.1:{}", free_port().unwrap());
        let process = Process::spawn(command.env("TICKWHEEL_LISTEN", &address));
        Scheduler { process, api: Api::new(&format!("http://{address}"), &self.token) }
    }

    pub async fn scheduler(&self, flags: &[&str]) -> Scheduler {
        let scheduler = self.launch(self.command(&["scheduler"]).args(flags));
        scheduler.is_ready().await;
        scheduler
    }

    /// Starts schedulers all at once, and waits until they have even shares.
    pub async fn schedulers(&self, count: usize) -> Vec<Scheduler> {
        let schedulers: Vec<_> = (0..count).map(|_| self.launch(&mut self.command(&["scheduler"]))).collect();
        for scheduler in &schedulers {
            scheduler.is_ready().await;
            scheduler.sees_even_shares(count).await;
        }
        schedulers
    }

    pub fn library_worker(&self) -> Worker {
        Worker::new(self.nats_at.nats_url())
    }

    pub fn worker(&self, flags: &[&str]) -> Process {
        Process::spawn(self.command(&["worker"]).args(flags))
    }

    pub async fn cli(&self, api: &Api, args: &[&str]) -> Output {
        run(self.command(args).env("TICKWHEEL_URL", &api.url)).await
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Waits until a file has at least `count` whole lines.
    pub async fn lines(&self, name: &str, count: usize) -> Vec<String> {
        let read = || fs::read_to_string(self.path(name)).unwrap_or_default();
        until(&format!("{count} lines in {name}"), async || read().matches('\n').count() >= count).await;
        read().lines().map(str::to_owned).collect()
    }

    pub async fn ask_redis<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let client = redis::Client::open(self.redis_at.redis_url()).unwrap();
        let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await.unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query_async(&mut connection).await.unwrap()
    }

    pub async fn nats_client(&self) -> async_nats::Client {
        let client = self.nats_at.nats_url().parse::<NatsUrl>().unwrap().connect("test").await.unwrap();
        client.flush().await.unwrap();
        client
    }
}
