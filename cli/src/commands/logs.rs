//! `logs`, and following a run to its end.

use std::{
    collections::HashMap,
    io::{self, Write},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tickwheel_client::{Client, Refused};
use tickwheel_common::{
    Name,
    api::{LogPage, LogsQuery, RunQuery},
    logs::LogEntry,
    run::{Run, RunId},
};

use crate::{args::LogsArgs, output};

const LONGEST_POLL: Duration = Duration::from_millis(50);
/// A wait is explained once it has lasted this long, and progress is shown no more often.
const CALM: Duration = Duration::from_millis(500);

pub async fn run(client: &Client, LogsArgs { run, follow, step, shard, attempt, format }: LogsArgs) -> Result<()> {
    if let Some(step) = &step {
        let Run { steps, attempts, .. } = client.get(&format!("runs/{run}"), &RunQuery { tasks: Some(false) }).await?;
        let is_known = attempts.is_empty() || steps.iter().any(|own| own.name.as_ref() == Some(step));
        ensure!(is_known, "the run has no step named {step}; `tickwheel runs {run}` lists its steps");
    }
    let mut reader = Reader { only: (step, shard, attempt), ..Reader::new(client, run, io::stdout()) };
    if follow {
        return reader.follow().await.map(drop);
    }
    let mut all = Vec::new();
    while let Some(entries) = reader.next_page().await? {
        all.extend(entries);
    }
    if format.json {
        return output::json(&all);
    }
    if all.is_empty() {
        eprintln!("no log: the run has written nothing, or its log has expired");
    }
    all.into_iter().try_for_each(|entry| reader.print(entry))?;
    reader.finish()
}

/// A step, a shard and an attempt.
type Source = (Option<Name>, Option<u32>, u32);

pub struct Reader<'a, W> {
    client: &'a Client,
    run: RunId,
    only: (Option<Name>, Option<u32>, Option<u32>),
    after: Option<u64>,
    out: W,
    /// How much of each attempt's output has been seen.
    offsets: HashMap<Source, u64>,
    /// Whose line has not been ended.
    open_line: Option<Source>,
    /// The latest progress if it has not been shown, and when one last was.
    progress: (Option<(Source, String)>, Option<Instant>),
}

impl<'a, W: Write> Reader<'a, W> {
    pub fn new(client: &'a Client, run: RunId, out: W) -> Self {
        Self {
            client,
            run,
            only: Default::default(),
            after: None,
            out,
            offsets: HashMap::new(),
            open_line: None,
            progress: (None, None),
        }
    }

    async fn next_page(&mut self) -> Result<Option<Vec<LogEntry>>> {
        let LogPage { mut entries, next } =
            self.client.get(&format!("runs/{}/logs", self.run), &LogsQuery { after: self.after }).await?;
        let ((step, shard, attempt), is_last) = (&self.only, entries.is_empty());
        entries.retain(|entry| {
            (step.is_none() || *step == entry.step)
                && shard.is_none_or(|shard| shard == entry.shard.unwrap_or(0))
                && attempt.is_none_or(|attempt| attempt == entry.attempt)
        });
        self.after = Some(next);
        Ok((!is_last).then_some(entries))
    }

    /// The run, after printing all that it had written by then.
    async fn catch_up(&mut self) -> Result<Run> {
        let run = self.client.get(&format!("runs/{}", self.run), &RunQuery { tasks: Some(false) }).await?;
        while let Some(entries) = self.next_page().await? {
            entries.into_iter().try_for_each(|entry| self.print(entry))?;
        }
        if self.progress.1.is_none_or(|at| at.elapsed() >= CALM) {
            self.show_progress()?;
        }
        Ok(run)
    }

    /// Prints the log until the run has ended. The run goes on while schedulers restart, so this does too.
    pub async fn follow(mut self) -> Result<Run> {
        let (began, mut pause, mut said) = (Instant::now(), Duration::from_millis(2), None);
        loop {
            let obstacle = match self.catch_up().await {
                Ok(run) if !run.state.is_open() => return self.finish().map(|()| run),
                Ok(run) => run.reason,
                Err(error)
                    if error.is::<io::Error>()
                        || error.downcast_ref::<Refused>().is_some_and(|it| it.status.is_client_error()) =>
                {
                    return Err(error);
                }
                Err(_) => Some("the scheduler does not answer; the run is stored".to_owned()),
            };
            if let Some(text) = obstacle.as_ref().filter(|_| obstacle != said && began.elapsed() > CALM) {
                self.end_line()?;
                eprintln!("waiting: {}", output::printable(text));
                said = obstacle;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_POLL.min(pause * 3 / 2);
        }
    }

    fn print(&mut self, LogEntry { step, shard, attempt, offset, output, progress }: LogEntry) -> Result<()> {
        let source = (step, shard, attempt);
        if let Some(progress) = progress {
            self.progress.0 = Some((source, format!("progress: {}/{}\n", progress.done, progress.total)));
            return Ok(());
        }
        let length: usize = output.iter().map(|piece| piece.text.len()).sum();
        let seen = self.offsets.insert(source.clone(), offset + length as u64).unwrap_or(0);
        if offset > seen {
            self.end_line()?;
            self.write(&source, &format!("[… {} bytes left out …]\n", offset - seen))?;
        }
        output.iter().try_for_each(|piece| self.write(&source, &piece.text))
    }

    /// Each line says whose it is, unless it is of a plain run's first attempt.
    fn write(&mut self, source: &Source, text: &str) -> Result<()> {
        let (step, shard, attempt) = source;
        let parts = [
            step.as_ref().map(Name::to_string),
            shard.map(|shard| format!("#{shard}")),
            (*attempt > 1).then(|| format!("attempt {attempt}")),
        ];
        let label = parts.into_iter().flatten().collect::<Vec<_>>().join(" ");
        if self.open_line.as_ref() != Some(source) {
            self.end_line()?;
        }
        let mut shown = String::with_capacity(text.len());
        for line in text.split_inclusive('\n') {
            if self.open_line.is_none() && !label.is_empty() {
                shown.extend(["[", &label, "] "]);
            }
            // A terminal would obey the others.
            shown.extend(line.chars().filter(|&c| !c.is_control() || matches!(c, '\n' | '\t')));
            self.open_line = (!line.ends_with('\n')).then(|| source.clone());
        }
        self.out.write_all(shown.as_bytes())?;
        Ok(self.out.flush()?)
    }

    fn end_line(&mut self) -> io::Result<()> {
        self.open_line.take().map_or(Ok(()), |_| self.out.write_all(b"\n"))
    }

    fn show_progress(&mut self) -> Result<()> {
        let Some((source, text)) = self.progress.0.take() else { return Ok(()) };
        self.progress.1 = Some(Instant::now());
        self.end_line()?;
        self.write(&source, &text)
    }

    fn finish(mut self) -> Result<()> {
        self.show_progress()?;
        Ok(self.end_line()?)
    }
}
