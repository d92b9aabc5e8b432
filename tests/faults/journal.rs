//! The file in which the shell jobs of the fault run note their starts and ends.

use std::{collections::HashMap, fs, path::Path};

use crate::{
    support::*,
    workload::{Attempt, Kind, Params, RESULT},
};

/// The fields of a job that notes each attempt in `journal`.
pub fn action(kind: &Kind, journal: &Path) -> Value {
    let facts = ["JOB", "RUN_ID", "STEP", "SHARD", "ATTEMPT", "WORKER", "SCHEDULED_AT", "PARAMS", "PARENT"];
    let (facts, seconds) = (facts.map(|name| format!("$TICKWHEEL_{name}")).join("|"), kind.takes_ms as f64 / 1000.0);
    let script = format!(
        r#"note() {{ echo "$1|$EPOCHREALTIME|$$|{facts}" >> '{}'; }}
        trap 'note failed; exit 1' TERM
        note started
        sleep {seconds} & wait $! && [ "$TICKWHEEL_JOB $TICKWHEEL_ATTEMPT" != "flaky 1" ] || {{ note failed; exit 1; }}
        echo '{RESULT}' > "$TICKWHEEL_FILES/result.json"
        note succeeded"#,
        journal.display()
    );
    json!({ "shell": script, "interpreter": "bash" })
}

pub fn read(journal: &Path) -> Vec<Attempt> {
    let text = fs::read_to_string(journal).unwrap_or_default();
    let (mut attempts, mut running) = (Vec::new(), HashMap::new());
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let [event, time, process, job, run, step, shard, number, worker, scheduled_at, params, parent] =
            Vec::from_iter(line.split('|'))[..]
        else {
            panic!("the journal has {line}");
        };
        let time = Timestamp((time.parse::<f64>().unwrap() * 1000.0) as i64);
        if event == "started" {
            running.insert((process, run), attempts.len());
            attempts.push(Attempt {
                job: job.to_owned(),
                run: run.parse().unwrap(),
                step: step.to_owned(),
                shard: shard.parse().unwrap(),
                number: number.parse().unwrap(),
                worker: worker.to_owned(),
                scheduled_at: scheduled_at.parse().unwrap(),
                params: Params::read(params),
                parent: parent.parse().ok(),
                started: time,
                ended: None,
            });
        } else if let Some(index) = running.remove(&(process, run)) {
            attempts[index].ended = Some((time, event == "succeeded"));
        }
    }
    attempts
}
