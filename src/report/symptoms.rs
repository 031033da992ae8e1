//! What a cell's own timings give away. Start at [`notices`].

use itertools::Itertools;

use super::MeasuredCell;
use crate::stats::median;
use crate::value::{DoubtName, Metric, Notice, Remark};

/// A change in latency of this factor is worth telling.
const NOTABLE: f64 = 1.1;

/// With fewer calls, a quarter of them is a single one.
const FEWEST_CALLS: usize = 8;

/// Where `calls_differ`, a trend in their times means nothing.
pub fn notices(cell: &MeasuredCell, calls_differ: bool) -> Vec<Notice> {
    let mut notices = Vec::new();
    if cell.deterministic == Some(false) {
        notices.push(Remark::NotDeterministic.into());
    }
    // Under load, the cores and the CPU time are only the client's.
    if cell.load().is_none() {
        notices.extend(of_threads(cell));
    }
    let processes = cell.samples();
    if !calls_differ {
        notices.extend(of_trend(&processes));
    }
    let medians = processes.iter().map(|samples| median(samples.iter().copied())).collect_vec();
    if each_is_slower(&medians) {
        notices.push(Remark::EachProcessSlower.into());
    }
    if is_widely_spread(&medians) {
        notices.push(Remark::WideSpread.into());
    }
    notices
}

fn of_threads(cell: &MeasuredCell) -> Option<Notice> {
    if !cell.oversubscribed {
        return used_one_core(cell).then(|| Remark::UsedOneCore.into());
    }
    let cores = cell.processes.iter().filter_map(|process| process.cores).min().unwrap_or(1);
    let message = format!(
        "more threads than the worker's usable cores ({cores}), so the figure shows contention; \
         under a launcher, ask for more, as with `srun --cpus-per-task`"
    );
    Some(DoubtName::Oversubscribed.because(message).into())
}

fn of_trend(processes: &[&[f64]]) -> Option<Notice> {
    let trends = processes.iter().filter_map(|samples| trend(samples)).collect_vec();
    // Among a few calls, a slow last one is as likely chance. A slow first one seldom is.
    let are_long = processes.iter().all(|samples| samples.len() >= FEWEST_CALLS);
    let doubt = if nearly_all(&trends, |trend| trend < NOTABLE.recip()) {
        DoubtName::SpeedingUp
            .because("still speeding up after warm-up, so the figure is too slow; raise `warmup`")
    } else if are_long && nearly_all(&trends, |trend| trend > NOTABLE) {
        DoubtName::SlowingDown.because(
            "slowing down as it runs, as with a leak or a CPU that throttles, \
             so the figure depends on `timed`",
        )
    } else {
        return None;
    };
    Some(doubt.into())
}

/// The median of the last quarter of the samples, over that of the first.
fn trend(samples: &[f64]) -> Option<f64> {
    if samples.len() < 3 {
        return None;
    }
    let quarter = samples.len().div_ceil(4);
    let first = median(samples[..quarter].iter().copied());
    let last = median(samples[samples.len() - quarter..].iter().copied());
    Some(last / first)
}

/// The machine's own drift can pass for a trend in one process, and can hide one in another. So
/// a trend counts when it repeats, and four processes in five show it.
fn nearly_all(trends: &[f64], shows: impl Fn(f64) -> bool) -> bool {
    let showing = trends.iter().filter(|&&trend| shows(trend)).count();
    showing > 1 && 5 * showing >= 4 * trends.len()
}

fn each_is_slower(medians: &[f64]) -> bool {
    medians.len() >= 5 && medians.is_sorted() && medians[medians.len() - 1] > NOTABLE * medians[0]
}

fn is_widely_spread(medians: &[f64]) -> bool {
    let middle = median(medians.iter().copied());
    let far = medians.iter().filter(|&&own| own.max(middle) > NOTABLE * own.min(middle)).count();
    far > 0 && 4 * far >= medians.len()
}

fn used_one_core(cell: &MeasuredCell) -> bool {
    let wall_ms: f64 = cell.processes.iter().flat_map(|process| &process.samples_ms).sum();
    let cpu_ms: f64 = cell.processes.iter().map(|process| process.cpu_ms).sum();
    // The kernel counts other threads' time in ticks, so short cells cannot tell.
    cell.label.threads() > 1
        && wall_ms > 50.0
        && cpu_ms < 1.1 * wall_ms
        && cell.metric(Metric::PEAK_DEVICE_MEMORY).is_none()
}
