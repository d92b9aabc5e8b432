//! The logs of runs. Any replica writes them, as they decide nothing.

use std::sync::LazyLock;

use tickwheel_common::{
    Timestamp,
    api::LogPage,
    logs::{LogChunk, LogEntry, Output, Stream},
    run::RunId,
};

use super::{Result, Store, Table, connection::Script, corrupt, pack, unpack};

static APPEND: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("append_logs.lua")));
static DROP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("drop_logs.lua")));

const DROPS_A_CALL: usize = 64;
const ENTRIES_A_PAGE: usize = 256;

impl Store {
    /// Adds chunks of one partition's runs, up to `most` bytes for each run. Returns the bytes of all its logs.
    pub async fn append_logs(&self, partition: u8, chunks: &[&LogChunk], now: Timestamp, most: u64) -> Result<u64> {
        let script = self.connection.eval(&APPEND, |script| {
            let logs = chunks.iter().map(|chunk| Table::Log(chunk.run));
            script.arg(2 + chunks.len()).arg(self.log_keys(partition, logs)).arg(now.0).arg(most);
            for LogChunk { run, seq, passing, replaces, entry } in chunks {
                let step = entry.step.as_ref().map_or("", |step| step.as_str());
                let (attempt, mut packed) =
                    (format!("{step}.{}.{}", entry.shard.unwrap_or(0), entry.attempt), Vec::new());
                // Its number makes it differ from every other member.
                pack(&mut packed, &(seq, entry));
                script.arg(run.to_string()).arg(attempt).arg(seq).arg(passing).arg(format!("{replaces:?}")).arg(packed);
            }
        });
        script.await
    }

    fn log_keys(&self, partition: u8, logs: impl Iterator<Item = Table>) -> Vec<String> {
        [Table::Logs, Table::LogBytes].into_iter().chain(logs).map(|table| self.keys.table(partition, &table)).collect()
    }

    /// Drops the logs that were last written before `oldest`, and further ones until the rest fit in `most` bytes.
    pub async fn trim_logs(&self, partition: u8, oldest: Timestamp, most: u64) -> Result<()> {
        loop {
            let mut range = redis::cmd("ZRANGE");
            range.arg(self.keys.table(partition, &Table::Logs)).arg(0).arg(DROPS_A_CALL - 1);
            let runs: Vec<String> = self.connection.query(&range).await?;
            let logs = runs
                .iter()
                .map(|run| run.parse().map(Table::Log).map_err(corrupt("run id")))
                .collect::<Result<Vec<_>>>()?;
            let script = self.connection.eval::<usize>(&DROP, |script| {
                script
                    .arg(2 + logs.len())
                    .arg(self.log_keys(partition, logs.iter().cloned()))
                    .arg(oldest.0)
                    .arg(most)
                    .arg(&runs);
            });
            if logs.is_empty() || script.await? < DROPS_A_CALL {
                return Ok(());
            }
        }
    }

    pub async fn log(&self, run: RunId, after: u64) -> Result<LogPage> {
        let mut range = redis::cmd("ZRANGEBYSCORE");
        range.arg(self.keys.table(run.partition(), &Table::Log(run))).arg(format!("({after}")).arg("+inf");
        let members: Vec<(Vec<u8>, f64)> =
            self.connection.query(range.arg("WITHSCORES").arg("LIMIT").arg(0).arg(ENTRIES_A_PAGE)).await?;
        let next = members.last().map_or(after, |&(_, score)| score as u64);
        let entries = members.into_iter().map(|(bytes, _)| match &bytes[..] {
            b"full" => {
                let output = vec![Output {
                    stream: Stream::Log,
                    text: "this run's logs are full, and the rest is left out\n".to_owned(),
                }];
                Ok(LogEntry { step: None, shard: None, attempt: 0, offset: 0, output, progress: None })
            }
            _ => Ok(unpack::<(u32, LogEntry)>("log entry", &bytes)?.1),
        });
        Ok(LogPage { entries: entries.collect::<Result<_>>()?, next })
    }
}
