//! `tickwheel dev`.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, path::Path};

use tempfile::TempDir;

use crate::support::*;

pub async fn start(dir: &Path, files: &[&str]) -> Process {
    let dev = Process::spawn(tickwheel(dir, &["dev", "--listen", "127.0.0.1:0"]).args(files));
    dev.logs("tickwheel is ready").await;
    dev
}

fn open_servers(dir: &Path) -> usize {
    let access: Value = serde_json::from_slice(&fs::read(dir.join(".tickwheel/access.json")).unwrap()).unwrap();
    let is_open = |server: &&str| TcpStream::connect(format!("127.0.0.1:{}", access[server]["port"])).is_ok();
    ["redis", "nats"].into_iter().filter(is_open).count()
}

#[tokio::test]
async fn keeps_its_data_and_leaves_no_server_behind_however_it_ends() {
    let temporary = TempDir::new().unwrap();
    let dir = temporary.path();
    let cli = async |args: &[&str]| run(&mut tickwheel(dir, args)).await;
    let mut dev = start(dir, &[project("examples/jobs.toml").to_str().unwrap()]).await;
    let id = cli(&["trigger", "nightly-report", "--wait"]).await.success();
    assert_has(cli(&["dev"]).await.failure(1), "another `tickwheel dev`");
    assert_eq!(fs::metadata(dir.join(".tickwheel/env")).unwrap().permissions().mode() & 0o077, 0);
    assert_eq!(open_servers(dir), 2);
    dev.kill().await;
    until("the servers to end", async || open_servers(dir) == 0).await;

    let mut dev = start(dir, &[]).await;
    assert_has(cli(&["runs", "nightly-report"]).await.success(), id.trim());
    dev.stop().await;
    assert_eq!(open_servers(dir), 0);
    assert_has(cli(&["jobs"]).await.failure(1), "no answer from a scheduler");
}

#[tokio::test]
async fn binds_loopback_only() {
    let dir = TempDir::new().unwrap();
    assert_has(run(&mut tickwheel(dir.path(), &["dev", "--listen", "0.0.0.0:0"])).await.failure(2), "loopback only");
}
