//! CPU and memory by process, from Linux's `/proc`. Elsewhere the figures are missing.

use std::{collections::BTreeMap, fs, time::Instant};

/// `/proc` counts in hundredths of a second.
const TICKS_A_SECOND: f64 = 100.0;

pub type Figures = BTreeMap<String, f64>;

/// A figure from a file of each process, with those of its children, such as Redis's while it rewrites its log.
fn total(processes: &[(String, u32)], file: &str, parse: impl Fn(&str) -> Option<f64>) -> Figures {
    let of_family = |pid: u32| {
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
        let of_one = |pid: &str| parse(&fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?);
        Some(of_one(&pid.to_string())? + children.split_whitespace().filter_map(of_one).sum::<f64>())
    };
    processes.iter().filter_map(|(name, pid)| Some((name.clone(), of_family(*pid)?))).collect()
}

fn numbers(text: &str) -> impl Iterator<Item = f64> {
    text.split_whitespace().map(|word| word.parse().unwrap_or(0.0))
}

fn mib(processes: &[(String, u32)], file: &str, label: &str) -> Figures {
    let kib = total(processes, file, |text| numbers(text.split_once(label)?.1).next());
    kib.into_iter().map(|(name, kib)| (name, (kib / 102.4).round() / 10.0)).collect()
}

/// The proportional set size, which counts shared pages once.
pub fn memory_mib(processes: &[(String, u32)]) -> Figures {
    mib(processes, "smaps_rollup", "\nPss:")
}

/// The most that each has had resident.
pub fn peak_mib(processes: &[(String, u32)]) -> Figures {
    mib(processes, "status", "\nVmHWM:")
}

pub struct CpuMeter {
    began: Instant,
    before: Figures,
}

impl CpuMeter {
    pub fn start(processes: &[(String, u32)]) -> Self {
        Self { began: Instant::now(), before: Self::ticks(processes) }
    }

    /// The cores used since the start, by each process and by all others.
    pub fn cores(&self, processes: &[(String, u32)]) -> Figures {
        let scale = TICKS_A_SECOND * self.began.elapsed().as_secs_f64();
        let used = Self::ticks(processes)
            .into_iter()
            .filter_map(|(name, ticks)| Some((ticks - self.before.get(&name)?, name)));
        used.map(|(ticks, name)| (name, (ticks.max(0.0) / scale * 1000.0).round() / 1000.0)).collect()
    }

    fn ticks(processes: &[(String, u32)]) -> Figures {
        let mut used = total(processes, "stat", |text| Some(numbers(text.rsplit_once(')')?.1).skip(11).take(4).sum()));
        if let Ok(machine) = fs::read_to_string("/proc/stat") {
            // The fourth and fifth figures are idle time.
            let busy: f64 = numbers(&machine)
                .skip(1)
                .take(8)
                .enumerate()
                .filter(|(index, _)| !(3..5).contains(index))
                .map(|(_, ticks)| ticks)
                .sum();
            used.insert("other".to_owned(), busy - used.values().sum::<f64>());
        }
        used
    }
}
