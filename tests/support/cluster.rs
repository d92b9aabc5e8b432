//! A Redis and a NATS of the test's own, and the processes that use them.

use std::{fs, ops::Deref, path::PathBuf};

use tempfile::TempDir;
use tickwheel_servers::{free_port, random_secret};
use tickwheel_worker::Worker;
use tokio::process::Command;

use super::{Api, Nats, Output, Process, Recorder, Redis, SetUp, run, tickwheel, until};

pub struct Cluster {
    pub redis: Redis,
    pub nats: Nats,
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
    pub fn stopped(set_up: SetUp) -> Self {
        let dir = TempDir::new().unwrap();
        Self {
            redis: Redis::plan(dir.path(), set_up),
            nats: Nats::plan(dir.path(), set_up),
            token: random_secret(),
            dir,
        }
    }

    /// On the set-up that the suite has been asked to run over.
    pub async fn start() -> Self {
        Self::start_on(SetUp::from_env()).await
    }

    pub async fn start_on(set_up: SetUp) -> Self {
        let mut cluster = Self::stopped(set_up);
        tokio::join!(cluster.redis.start(), cluster.nats.start());
        cluster
    }

    /// The servers, one scheduler and one recording worker.
    pub async fn ready() -> (Self, Scheduler, Recorder) {
        Self::ready_on(SetUp::from_env()).await
    }

    pub async fn ready_on(set_up: SetUp) -> (Self, Scheduler, Recorder) {
        let cluster = Self::start_on(set_up).await;
        let (worker, scheduler) = (Recorder::start(&cluster, 64), cluster.scheduler(&[]).await);
        scheduler.sees_workers(1).await;
        (cluster, scheduler, worker)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tickwheel(self.dir.path(), args);
        command
            .env("TICKWHEEL_REDIS", self.redis.url())
            .env("TICKWHEEL_NATS", self.nats.url())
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
        Worker::new(self.nats.url())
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

    pub async fn nats_client(&self) -> async_nats::Client {
        let client = self.nats.client().await;
        client.flush().await.unwrap();
        client
    }
}
