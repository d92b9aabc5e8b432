//! `import`.

use anyhow::{Context, Result, bail};
use tickwheel_common::Timestamp;
use tickwheel_import::{Imported, Options, crontab, quartz, xxl};

use crate::{
    args::{ImportArgs, Source, Usage},
    job_file::to_toml,
    output::{self, counted, printable},
    text_file,
};

fn comment(text: &str) -> String {
    printable(text).lines().map(|line| format!("# {line}\n")).collect()
}

pub fn run(args: ImportArgs) -> Result<()> {
    let ImportArgs { source, file, zone, system, paused, partial, group, worker, prefix, with_calendars } = args;
    if system && source != Source::Crontab {
        bail!(Usage("--system goes only with `import crontab`".to_owned()));
    }
    let options = Options { zone, paused, group, worker, prefix, with_calendars, now: Timestamp::now() };
    let (place, reader) = text_file::open(&file)?;
    let import = match source {
        Source::XxlJob => xxl::read(reader, &options),
        Source::Quartz => quartz::read(reader, &options),
        Source::Crontab => crontab::read(reader, system, &options),
    };
    let import = import.context(place.clone())?;
    let (mut parts, mut left_out) = (vec![comment(&import.notes.join("\n"))], 0);
    import.notes.iter().for_each(|note| eprintln!("note: {}", printable(note)));
    for Imported { name, line, job, notes } in &import.jobs {
        let tell = |kind, text| eprintln!("{kind}: {place}, line {line}: {name}: {}", printable(text));
        match job {
            Ok(job) => {
                notes.iter().for_each(|note| tell("note", note));
                parts.push(comment(&notes.join("\n")) + &to_toml("jobs", name, &job.source())?);
            }
            Err(why) => {
                tell("not carried over", why);
                parts.push(comment(&format!("Not carried over: {name}, from line {line}: {why}")));
                left_out += 1;
            }
        }
    }
    let all = counted(import.jobs.len(), "job");
    if left_out > 0 && !partial {
        bail!("{left_out} of {all} cannot be carried over, so nothing is printed; mend the source, or pass --partial");
    }
    eprintln!("carried over {} of {all}", import.jobs.len() - left_out);
    output::line(parts.join("\n").trim())
}
