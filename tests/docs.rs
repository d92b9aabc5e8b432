//! The examples in the README and under `docs/`.
//!
//! A page's `sh` blocks run as one script beside a `dev`. Each `toml` block must be valid, and is saved if
//! its first line is a comment with a file name. Each `rust` block must be a file in `examples/`, which a script runs.
//! `console` blocks hold what a test cannot run: builds, containers and benchmarks.

use std::{fs, path::Path};

use tempfile::TempDir;
use tokio::process::Command;

use crate::{dev, support::*};

/// `cargo run --release --example NAME` runs the example that was built with the tests.
const PRELUDE: &str = r#"set -eu; cargo() { "$BUILT/examples/$4"; }"#;

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(&format!("{language}\n"))).collect()
}

fn pages() -> Vec<(std::path::PathBuf, String)> {
    let files = fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = files.filter(|path| path.extension().unwrap() == "md");
    docs.chain([project("README.md")]).map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

async fn follow(page: &str) {
    let (temporary, built) = (TempDir::new().unwrap(), Path::new(env!("CARGO_BIN_EXE_tickwheel")).parent().unwrap());
    let dir = temporary.path();
    let dev = dev::start(dir, &[project("examples/jobs.toml").to_str().unwrap()]).await;
    for block in blocks(page, "toml") {
        let name = block.lines().next().and_then(|line| line.strip_prefix("# ")).filter(|name| name.ends_with(".toml"));
        fs::write(dir.join(name.unwrap_or("block.toml")), block).unwrap();
        match name {
            Some("alerts.toml") => drop(dev::start(dir, &["--dir", "other", "--alerts", "alerts.toml"]).await),
            _ => drop(run(&mut tickwheel(dir, &["apply", "--dry-run", name.unwrap_or("block.toml")])).await.success()),
        }
    }
    let mut shell = Command::new("sh");
    shell.arg("-c").arg([&[PRELUDE], &blocks(page, "sh")[..]].concat().join("\n")).current_dir(dir).env_clear();
    shell.env("BUILT", built).env("PATH", format!("{}:{}", built.display(), std::env::var("PATH").unwrap()));
    let mut script = Process::spawn(&mut shell);
    assert!(script.exit().await.success());
    // redis-cli exits with 0 whatever the server says.
    assert!(!["ERR", "AUTH", "error:"].iter().any(|word| script.log().contains(word)));
    drop(dev);
}

#[tokio::test]
async fn the_examples_run() {
    for (_, page) in pages().iter().filter(|(_, page)| page.contains("```sh") || page.contains("```toml")) {
        follow(page).await;
    }
}

#[test]
fn rust_blocks_are_the_examples_and_links_lead_somewhere() {
    let examples = fs::read_dir(project("examples")).unwrap();
    let examples: Vec<_> = examples.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
    for (path, page) in pages() {
        assert!(blocks(&page, "rust").iter().all(|block| examples.iter().any(|file| file == block)), "{path:?}");
        let links = page.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.starts_with("https:")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = fs::read(if file.is_empty() { path.clone() } else { path.with_file_name(file) });
            let target =
                String::from_utf8_lossy(&target.unwrap_or_else(|_| panic!("{path:?} links to {link}"))).into_owned();
            let mut headings = target.lines().filter_map(|line| line.trim_start_matches('#').strip_prefix(' '));
            let slug = |heading: &str| heading.to_lowercase().replace(' ', "-").replace([',', '`'], "");
            assert!(anchor.is_empty() || headings.any(|heading| slug(heading) == anchor), "{path:?} links to {link}");
        }
    }
}
