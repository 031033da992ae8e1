//! How a cell's speed or memory compares with its golden. Start at [`Ratio`].
//!
//! A stored speed says as much of the machine as of the model. So processes are compared only
//! with blessed ones whose probes read alike. Dividing by a probe would not do, because each
//! model feels a change in the machine to its own degree.

use itertools::Itertools;

use crate::check::speed::{Band, Figure};
use crate::report::speedup::{log_throughput, process_throughput};
use crate::report::{MeasuredCell, Verdict};
use crate::stats::{self, Estimate};
use crate::value::{Load, Metric, Probes};

/// Probes within this share of each other read alike.
const ALIKE: f64 = 0.03;

/// Speeds still differ by about this share between moments whose probes read alike.
const MARGIN: f64 = 0.04;

/// A model may feel a change in the machine this many times as much as the probes do.
const SENSITIVITY: f64 = 3.0;

/// With fewer processes that met a like machine, all processes are used, with a much wider margin.
const FEWEST_ALIKE: usize = 3;

pub struct Ratio {
    pub reference: f64,
    pub candidate: f64,
    /// The candidate over the reference.
    pub figure: Figure,
    pub verdict: Verdict,
    /// What a reader needs to know of the verdict, as the end of a sentence.
    pub remark: String,
}

impl Ratio {
    /// Memory hardly varies, so an estimate inside the band is enough. Both are logarithms.
    pub fn of_memory(reference: Estimate, candidate: Estimate, band: Band) -> Self {
        let figure = Figure::from_logarithm(candidate - reference, 1);
        let verdict = if band.contains(figure.value) { Verdict::Pass } else { band.judge(figure) };
        let remark = if verdict == Verdict::Inconclusive { ": too noisy to tell" } else { "" };
        Self {
            reference: reference.value.exp(),
            candidate: candidate.value.exp(),
            figure,
            verdict,
            remark: remark.into(),
        }
    }

    /// `blessed` has each blessed process's throughput, and `blessed_probes` its probes.
    /// Work that is bound by the CPU has no ratio unless both sides have probes.
    pub fn of_speed(
        blessed: &[f64],
        blessed_probes: Option<&[Probes]>,
        cell: &MeasuredCell,
        band: Band,
    ) -> Option<Self> {
        let reference = log_harmonic_mean(blessed);
        let candidate = log_throughput(cell).unwrap_or(Estimate::exact(f64::NAN));
        let then = blessed_probes.filter(|probes| probes.len() == blessed.len());
        let mut ratio = Self {
            reference: reference.value.exp(),
            candidate: cell.throughput,
            figure: Figure::from_logarithm(candidate - reference, cell.looks),
            verdict: Verdict::Inconclusive,
            remark: String::new(),
        };
        let allowance = if depends_on_cpu(cell) {
            ratio.allow_for_machine(blessed, then?, &probes(cell)?, cell, band)
        } else {
            Allowance::default()
        };
        ratio.verdict = band.judge(ratio.figure.widened(allowance.share));
        if ratio.verdict == Verdict::Pass && matches!(cell.load(), Some(Load::Rate(_))) {
            ratio.verdict = Verdict::Inconclusive;
            ratio.remark += ": that is only the `rate`; put a limit on its times, or use --base";
        } else if ratio.verdict == Verdict::Inconclusive {
            let advice = if allowance.machine_change > 0.0 {
                format!(
                    "the machine's own speed has changed by {:.0} % since blessing, \
                     which could alter the verdict",
                    100.0 * allowance.machine_change
                )
            } else {
                band.describe_noise(ratio.figure.widened(allowance.share), cell.processes.len())
            };
            ratio.remark += &format!(": {advice}; --base measures both revisions in one run");
        }
        Some(ratio)
    }

    /// Narrows the figure to the processes that met a like machine, if there are enough.
    fn allow_for_machine(
        &mut self,
        blessed: &[f64],
        then: &[Probes],
        now: &[Probes],
        cell: &MeasuredCell,
        band: Band,
    ) -> Allowance {
        // A spec with a narrow band is for a quiet machine, which needs less of a margin.
        let margin = MARGIN.min(0.4 * (1.0 - band.min));
        let mut times = Vec::new();
        for (process, &probes) in cell.processes.iter().zip(now) {
            let alike = then.iter().positions(|&other| distance(probes, other) <= ALIKE);
            let references = alike.map(|index| blessed[index].recip()).collect_vec();
            if !references.is_empty() {
                times.push([stats::mean(&references), process_throughput(cell, process).recip()]);
            }
        }
        if times.len() < FEWEST_ALIKE.min(now.len()) {
            let nearest = now.iter().map(|&probes| {
                then.iter().map(|&other| distance(probes, other)).fold(f64::INFINITY, f64::min)
            });
            let machine_change = distance(mean(now), mean(then)).max(stats::median(nearest));
            return Allowance { share: margin + SENSITIVITY * machine_change, machine_change };
        }
        self.remark = format!(
            " (from the {} of {} processes that met a machine like the golden's)",
            times.len(),
            now.len()
        );
        self.figure = Figure::from_logarithm(Estimate::log_ratio_of_means(&times), cell.looks);
        Allowance { share: margin, machine_change: 0.0 }
    }
}

/// The error that no interval between a run's own processes can show.
#[derive(Default)]
struct Allowance {
    share: f64,
    /// How far the probes have moved, if too far for processes to be matched.
    machine_change: f64,
}

/// The probes of each of a cell's processes, if all have them.
pub fn probes(cell: &MeasuredCell) -> Option<Vec<Probes>> {
    cell.processes.iter().map(|process| process.probes).collect()
}

/// This is what a report's throughput is, of its processes'. A lone one is taken at its word.
pub fn log_harmonic_mean(throughputs: &[f64]) -> Estimate {
    if let [only] = throughputs {
        return Estimate::exact(only.ln());
    }
    let times = throughputs.iter().map(|throughput| throughput.recip()).collect_vec();
    Estimate::around(stats::mean(&times), &times).ln() * -1.0
}

/// The CPU's probes say nothing of a cell that mostly waits for a device.
pub fn depends_on_cpu(cell: &MeasuredCell) -> bool {
    let shares = cell.processes.iter().map(|process| {
        let running = process.cpu_ms / process.samples_ms.iter().sum::<f64>();
        running + process.probes.map_or(0.0, |probes| probes.queued_share)
    });
    // A thread that waits for a GPU spins, and so looks busy.
    stats::median(shares) >= 0.5 && cell.metric(Metric::PEAK_DEVICE_MEMORY).is_none()
}

/// The share by which the furthest apart of the probes differ.
fn distance(one: Probes, other: Probes) -> f64 {
    let of_integers = (one.integer_ms / other.integer_ms).ln().abs();
    let of_memory = (one.memory_ms / other.memory_ms).ln().abs();
    of_integers.max(of_memory).max((one.queued_share - other.queued_share).abs())
}

fn mean(all: &[Probes]) -> Probes {
    let of = |pick: fn(&Probes) -> f64| stats::mean(&all.iter().map(pick).collect_vec());
    Probes {
        integer_ms: of(|probes| probes.integer_ms),
        memory_ms: of(|probes| probes.memory_ms),
        queued_share: of(|probes| probes.queued_share),
    }
}
