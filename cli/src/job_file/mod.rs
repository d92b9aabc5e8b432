//! Reading job files. TOML becomes JSON first, so that one validation serves files, the API and the inbox.

mod toml_text;

use std::{
    borrow::Cow,
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tickwheel_common::{
    Name,
    input::{self, Entries, Invalid},
    job::{self, Job},
    schedule::Calendar,
};

pub use self::toml_text::write_table as to_toml;
use crate::text_file::TextFile;

const MOST_FAULTS_SHOWN: usize = 20;

/// A job file in JSON.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `jobs` in it")]
pub struct JobFile<J, C> {
    /// For editors.
    #[serde(rename = "$schema", default, skip_serializing)]
    #[expect(dead_code)]
    pub schema: Option<String>,
    #[serde(default = "Entries::default", skip_serializing_if = "Entries::is_empty")]
    pub calendars: Entries<String, C>,
    #[serde(default = "Entries::default")]
    pub jobs: Entries<String, J>,
}

/// The valid contents of some files.
#[derive(Default)]
pub struct Contents {
    pub calendars: Vec<(Name, Calendar)>,
    pub jobs: Vec<(Name, Job)>,
    sources: Vec<Source>,
    /// For each table and name, its index in `sources`.
    origins: HashMap<(&'static str, Name), usize>,
}

impl Contents {
    /// Reads files and folders, and fails with the first fault of each job and calendar in them.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut contents, mut files, mut faults, mut unshown) = (Self::default(), Vec::new(), Vec::new(), 0);
        paths.iter().try_for_each(|path| list_files(path, &mut files))?;
        for path in files {
            let source = Source::read(&path)?;
            let mut found = contents.add(&source)?;
            unshown += found.drain(found.len().min(MOST_FAULTS_SHOWN - faults.len())..).count();
            faults.extend(found.iter().map(|fault| source.describe(fault)));
            contents.sources.push(source);
        }
        if faults.is_empty() { Ok(contents) } else { Err(refusal(faults, unshown)) }
    }

    /// Returns the faults. The error is one of TOML's syntax, which hides all others.
    fn add(&mut self, source: &Source) -> Result<Vec<Invalid>> {
        let json = source.json().map_err(|fault| refusal(vec![fault], 0))?;
        let file: JobFile<&RawValue, &RawValue> = match input::from_json(json.as_bytes()) {
            Ok(file) => file,
            Err(fault) => return Ok(vec![fault]),
        };
        let mut faults = Vec::new();
        let calendars = job::check_all("calendars", &file.calendars, |json| input::from_json(json), &mut faults);
        let jobs = job::check_all("jobs", &file.jobs, Job::from_json, &mut faults);
        let names =
            calendars.iter().map(|(name, _)| ("calendars", name)).chain(jobs.iter().map(|(name, _)| ("jobs", name)));
        for (table, name) in names {
            if let Some(earlier) = self.origins.insert((table, name.clone()), self.sources.len()) {
                let message =
                    format!("it is also defined in {}; keep one, or rename one", self.sources[earlier].file.name);
                faults.push(Invalid::new(format!("{table}.{name}"), message));
            }
        }
        self.calendars.extend(calendars);
        self.jobs.extend(jobs);
        Ok(faults)
    }

    /// The error for what the scheduler refuses, each fault with its place in the files.
    pub fn refuse(&self, faults: impl Iterator<Item = Invalid>) -> Option<anyhow::Error> {
        let mut faults = faults.fuse();
        let describe = |fault: Invalid| {
            let mut path = fault.field.split('.');
            let table = if path.next() == Some("jobs") { "jobs" } else { "calendars" };
            let origin = path.next().and_then(|name| self.origins.get(&(table, name.parse().ok()?)));
            origin.map_or_else(|| fault.to_string(), |&origin| self.sources[origin].describe(&fault))
        };
        let shown: Vec<_> = faults.by_ref().take(MOST_FAULTS_SHOWN).map(describe).collect();
        (!shown.is_empty()).then(|| refusal(shown, faults.count()))
    }
}

/// Reads a file of settings, with faults placed as in a job file.
pub fn read_settings<T>(path: &Path, check: impl Fn(&[u8]) -> Result<T, Invalid>) -> Result<T> {
    let source = Source::read(path)?;
    let json = source.json().map_err(anyhow::Error::msg)?;
    check(json.as_bytes()).map_err(|fault| anyhow::Error::msg(source.describe(&fault)))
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
    file: TextFile,
    is_json: bool,
}

impl Source {
    fn read(path: &Path) -> Result<Self> {
        let file = TextFile::read(path)?;
        Ok(Self { is_json: has_extension(path, "json") || file.text.trim_start().starts_with('{'), file })
    }

    fn json(&self) -> Result<Cow<'_, str>, String> {
        let placed = |(offset, cause)| format!("{}: {cause}", self.file.place(offset));
        if self.is_json {
            Ok(Cow::from(&self.file.text))
        } else {
            toml_text::to_json(&self.file.text).map(Cow::from).map_err(placed)
        }
    }

    fn describe(&self, fault: &Invalid) -> String {
        let (text, path) = (&self.file.text, fault.field.split(['.', '[']).map(|step| step.trim_end_matches(']')));
        let offset = if self.is_json { offset_in_json(text, path) } else { toml_text::offset_of(text, path) };
        format!("{}: {fault}", offset.map_or_else(|| self.file.name.clone(), |offset| self.file.place(offset)))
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
