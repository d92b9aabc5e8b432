//! Reading job files. TOML becomes JSON first, so that one validation serves files, the API and the inbox.

mod toml_text;

use std::{
    collections::HashMap,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tickwheel_common::{
    Name,
    input::{self, Entries, Invalid},
    job::{self, Job},
};

pub use self::toml_text::write_job as job_to_toml;

const MOST_BYTES: u64 = 512 << 20;
const MOST_FAULTS_SHOWN: usize = 20;

/// A job file in JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `jobs` in it")]
pub struct JobFile<J> {
    #[serde(default = "Entries::default")]
    pub jobs: Entries<String, J>,
}

/// The valid contents of some files.
#[derive(Default)]
pub struct Contents {
    pub jobs: Vec<(Name, Job)>,
    sources: Vec<Source>,
    /// For each name, its index in `sources`.
    origins: HashMap<Name, usize>,
}

impl Contents {
    /// Reads files and folders, and fails with every fault in them.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut contents, mut files, mut faults, mut unshown) = (Self::default(), Vec::new(), Vec::new(), 0);
        paths.iter().try_for_each(|path| list_files(path, &mut files))?;
        for path in files {
            let source = Source::read(&path)?;
            let mut found = match source.jobs()? {
                Ok(jobs) => jobs.into_iter().filter_map(|job| contents.add(job).err()).collect(),
                Err(found) => found,
            };
            unshown += found.drain(found.len().min(MOST_FAULTS_SHOWN - faults.len())..).count();
            faults.extend(found.iter().map(|fault| source.describe(fault)));
            contents.sources.push(source);
        }
        if faults.is_empty() { Ok(contents) } else { Err(refusal(faults, unshown)) }
    }

    fn add(&mut self, (name, job): (Name, Job)) -> Result<(), Invalid> {
        if let Some(&earlier) = self.origins.get(&name) {
            let message = format!("the job is also defined in {}; keep one, or rename one", self.sources[earlier].name);
            return Err(Invalid::new(format!("jobs.{name}"), message));
        }
        self.origins.insert(name.clone(), self.sources.len());
        self.jobs.push((name, job));
        Ok(())
    }

    /// The error for jobs that the scheduler would refuse, each with its place in the files.
    pub fn refuse<'a>(&self, refused: impl Iterator<Item = (&'a Name, &'a str)>) -> Option<anyhow::Error> {
        let mut refused = refused.fuse();
        let describe = |(name, cause): (&Name, &str)| {
            self.sources[self.origins[name]].describe(&Invalid::new(format!("jobs.{name}"), cause))
        };
        let faults: Vec<_> = refused.by_ref().take(MOST_FAULTS_SHOWN).map(describe).collect();
        (!faults.is_empty()).then(|| refusal(faults, refused.count()))
    }
}

fn refusal(faults: Vec<String>, unshown: usize) -> anyhow::Error {
    let more = if unshown > 0 { format!("\n  and {unshown} more") } else { String::new() };
    anyhow::anyhow!("nothing was applied:\n  {}{more}", faults.join("\n  "))
}

fn list_files(path: &Path, files: &mut Vec<PathBuf>) -> Result<()> {
    if !path.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let entries =
        fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut entries = entries.with_context(|| format!("cannot read the folder {}", path.display()))?;
    entries.sort();
    let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let wanted = entries.iter().filter(|entry| {
        !is_hidden(entry) && (entry.is_dir() || has_extension(entry, "toml") || has_extension(entry, "json"))
    });
    wanted.into_iter().try_for_each(|entry| list_files(entry, files))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

struct Source {
    name: String,
    text: String,
    is_json: bool,
}

impl Source {
    fn read(path: &Path) -> Result<Self> {
        let (name, reader): (_, io::Result<Box<dyn Read>>) = match path.to_str() {
            Some("-") => ("standard input".to_owned(), Ok(Box::new(io::stdin()))),
            _ => (path.display().to_string(), fs::File::open(path).map(|file| Box::new(file) as _)),
        };
        let mut bytes = Vec::new();
        reader
            .and_then(|reader| reader.take(MOST_BYTES + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {name}"))?;
        if bytes.len() as u64 > MOST_BYTES {
            bail!("{name} is over {} MiB; split it into several files", MOST_BYTES >> 20);
        }
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        if let Some(offset) = text.find(|c| c == '\0' || malformed && c == char::REPLACEMENT_CHARACTER) {
            bail!("{name}:{}: this is not UTF-8; save the file as UTF-8", line_and_column(&text, offset));
        }
        Ok(Self {
            is_json: has_extension(path, "json") || text.trim_start().starts_with('{'),
            name,
            text: text.into_owned(),
        })
    }

    /// The outer error is one of syntax, which hides all others.
    fn jobs(&self) -> Result<job::Checked> {
        let converted =
            (!self.is_json).then(|| toml_text::to_json(&self.text)).transpose().map_err(|(offset, cause)| {
                refusal(vec![format!("{}:{}: {cause}", self.name, line_and_column(&self.text, offset))], 0)
            })?;
        let file = input::from_json::<JobFile<&RawValue>>(converted.as_ref().unwrap_or(&self.text).as_bytes())
            .map_err(|fault| vec![fault]);
        Ok(file.and_then(|file| job::check_all(file.jobs.0.iter().map(|(name, json)| (name.as_str(), json.get())))))
    }

    fn describe(&self, fault: &Invalid) -> String {
        let path = fault.field.split(['.', '[']).map(|step| step.trim_end_matches(']'));
        let offset =
            if self.is_json { offset_in_json(&self.text, path) } else { toml_text::offset_of(&self.text, path) };
        let place = offset.map(|offset| format!(":{}", line_and_column(&self.text, offset))).unwrap_or_default();
        format!("{}{place}: {fault}", self.name)
    }
}

/// Where the value at `path` starts, or the nearest one on the way to it.
fn offset_in_json<'a>(text: &str, path: impl Iterator<Item = &'a str>) -> Option<usize> {
    let steps = path.scan(text, |value, step| {
        let child: &RawValue = match serde_json::from_str::<Entries<String, &RawValue>>(value) {
            Ok(entries) => entries.0.into_iter().rfind(|(key, _)| key == step)?.1,
            Err(_) => serde_json::from_str::<Vec<&RawValue>>(value).ok()?.get(step.parse::<usize>().ok()?)?,
        };
        *value = child.get();
        Some(value.as_ptr().addr() - text.as_ptr().addr())
    });
    steps.last()
}

fn line_and_column(text: &str, offset: usize) -> String {
    let before = text.get(..offset).unwrap_or(text);
    format!(
        "{}:{}",
        before.matches('\n').count() + 1,
        before.rsplit('\n').next().unwrap_or_default().chars().count() + 1
    )
}
