//! One platform's golden speed and memory. Start at [`Figure`].
//!
//! Every process's figure is kept, so that a check's interval counts the golden's own spread.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ratio::{Ratio, probes};
use super::{FORMAT, Goldens, Run};
use crate::check::speed::Band;
use crate::report::speedup::process_throughput;
use crate::report::{Cell, Check, CheckKind, Finding, MeasuredCell, Subject, Verdict};
use crate::spec::GoldenCheck;
use crate::stats::Estimate;
use crate::text::short;
use crate::value::{Label, MetricKind, Probes};

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "runner golden speed and memory")]
pub struct PlatformFile {
    #[schemars(extend("const" = FORMAT))]
    format: u32,
    task: String,
    pub platform: String,
    /// By cell id.
    pub cells: IndexMap<String, Figures>,
}

impl PlatformFile {
    pub fn new(task: &str, platform: &str) -> Self {
        Self {
            format: FORMAT,
            task: task.into(),
            platform: platform.into(),
            cells: IndexMap::new(),
        }
    }
}

/// One value for each blessed process.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Figures {
    /// The task's first metric.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    throughput: Option<Vec<f64>>,
    /// How fast the machine was during each of those processes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    probes: Option<Vec<Probes>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    peak_rss_bytes: Option<Vec<u64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    peak_device_bytes: Option<Vec<u64>>,
}

impl Goldens {
    /// Whether the cell's golden speed was stored with probes of the machine.
    pub fn has_probes(&self, label: &Label) -> bool {
        self.platform.cells.get(&label.id).is_some_and(|figures| figures.probes.is_some())
    }

    /// The checks of each cell's speed and memory.
    pub fn platform_checks(&self, run: &Run) -> Vec<Check> {
        let mut checks = Vec::new();
        for label in run.cells().map(Cell::label) {
            for (kind, figures) in self.figure_checks(run) {
                let finding = match run.evidence.measured(label) {
                    Ok(cell) => self.check_figures(cell, &kind, figures, run),
                    Err(lack) => lack,
                };
                checks.push(finding.into_check(kind, Subject::cell(label)));
            }
        }
        checks
    }

    /// The kinds of check that are asked for, each with its figures.
    pub(super) fn figure_checks(&self, run: &Run) -> Vec<(CheckKind, &'static [Figure])> {
        let mut kinds: Vec<(_, &[_])> = Vec::new();
        if run.is_timed && self.has(GoldenCheck::Speed) {
            kinds.push((CheckKind::GoldenSpeed, &[Figure::Throughput]));
        }
        if run.is_timed && self.has(GoldenCheck::Memory) {
            kinds.push((CheckKind::GoldenMemory, &[Figure::Memory, Figure::DeviceMemory]));
        }
        kinds
    }

    fn check_figures(
        &self,
        cell: &MeasuredCell,
        kind: &CheckKind,
        figures: &[Figure],
        run: &Run,
    ) -> Finding {
        if run.ran_elsewhere(cell) {
            return Finding::inconclusive(format!(
                "it ran on a machine unlike {}",
                run.machine.platform()
            ));
        }
        if figures.iter().all(|figure| figure.measured(cell).is_empty()) {
            return Finding::inconclusive(if *kind == CheckKind::GoldenSpeed {
                "its tokens are not counted, so it has no throughput: \
                 leave \"speed\" out of `golden.check`, and use --base"
            } else {
                "runner did not start the server, so it has no figure for memory: \
                 leave \"memory\" out of `golden.check`"
            });
        }
        let golden = self.platform.cells.get(&cell.label.id);
        let findings: Vec<Finding> =
            figures.iter().filter_map(|figure| figure.judge(golden?, cell, run)).collect();
        if findings.is_empty() {
            return Finding::inconclusive(format!(
                "the platform {} has no golden {} for it: make one with `{}`, \
                 or leave it out of `golden.check`",
                self.platform.platform,
                kind.name(),
                run.bless_command
            ));
        }
        Finding::joined(findings)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    Throughput,
    Memory,
    DeviceMemory,
}

impl Figure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Throughput => "throughput",
            Self::Memory => "peak memory",
            Self::DeviceMemory => "peak device memory",
        }
    }

    /// Its value in each of the cell's processes. It is empty where the cell has no such figure.
    pub fn measured(self, cell: &MeasuredCell) -> Vec<f64> {
        match self {
            Self::Throughput if cell.throughput.is_nan() => Vec::new(),
            Self::Throughput => {
                cell.processes.iter().map(|process| process_throughput(cell, process)).collect()
            }
            Self::Memory => cell
                .processes
                .iter()
                .filter_map(|process| Some(process.peak_rss_bytes? as f64))
                .collect(),
            Self::DeviceMemory => cell
                .processes
                .iter()
                .filter_map(|process| Some(process.peak_device_bytes? as f64))
                .collect(),
        }
    }

    pub fn blessed(self, golden: &Figures) -> Option<Vec<f64>> {
        let reals = |bytes: &Vec<u64>| bytes.iter().map(|&bytes| bytes as f64).collect();
        match self {
            Self::Throughput => golden.throughput.clone(),
            Self::Memory => golden.peak_rss_bytes.as_ref().map(reals),
            Self::DeviceMemory => golden.peak_device_bytes.as_ref().map(reals),
        }
    }

    /// Whether the cell has something of this figure that the golden lacks.
    pub fn adds_to(self, golden: &Figures, cell: &MeasuredCell) -> bool {
        let adds_probes =
            self == Self::Throughput && golden.probes.is_none() && probes(cell).is_some();
        (adds_probes || self.blessed(golden).is_none()) && !self.measured(cell).is_empty()
    }

    /// Makes the cell's values the golden's.
    pub fn store(self, golden: &mut Figures, cell: &MeasuredCell) {
        let values = self.measured(cell);
        let bytes =
            (!values.is_empty()).then(|| values.iter().map(|&bytes| bytes as u64).collect());
        match self {
            Self::Throughput => {
                golden.throughput = (!values.is_empty()).then_some(values);
                golden.probes = probes(cell);
            }
            Self::Memory => golden.peak_rss_bytes = bytes,
            Self::DeviceMemory => golden.peak_device_bytes = bytes,
        }
    }

    /// Returns `None` where the golden lacks this figure.
    pub fn judge(self, golden: &Figures, cell: &MeasuredCell, run: &Run) -> Option<Finding> {
        let name = self.name();
        let blessed = self.blessed(golden)?;
        let Some(reference) = log_of_greatest(&blessed) else {
            let message =
                format!("the golden {name} is not a list of numbers above 0: bless again");
            return Some(Finding::fail(message));
        };
        let Some(candidate) = log_of_greatest(&self.measured(cell)) else {
            return Some(Finding::fail(format!("the golden has a {name}, and the cell has none")));
        };
        let bands = run.terms(cell).bands;
        let (band, ratio) = if self == Self::Throughput {
            let band = Band::around_golden(MetricKind::Speed, bands);
            let Some(ratio) = Ratio::of_speed(&blessed, golden.probes.as_deref(), cell, band)
            else {
                return Some(Finding::inconclusive(without_probes(cell, run)));
            };
            (band, ratio)
        } else {
            let band = Band::around_golden(MetricKind::Size, bands);
            (band, Ratio::of_memory(reference, candidate, band))
        };
        let mut message = format!(
            "{name} is {} against the golden {}; the ratio is {}, and must be {band}{}",
            short(ratio.candidate),
            short(ratio.reference),
            ratio.figure,
            ratio.remark
        );
        let is_gain = (ratio.figure.value > 1.0) == (self == Self::Throughput);
        if ratio.verdict == Verdict::Fail && is_gain {
            message +=
                &format!(": if that is a real gain, bless again with `{}`", run.bless_command);
        }
        let wants_rounds = ratio.verdict == Verdict::Inconclusive;
        let finding = Finding { wants_rounds, ..Finding::new(ratio.verdict, message) };
        Some(finding.values(ratio.reference, ratio.candidate))
    }
}

fn without_probes(cell: &MeasuredCell, run: &Run) -> String {
    format!(
        "throughput is {}, but without probes of the machine, a change in that would count as \
         the model's: bless again with `{}` and a worker that takes turns, or use --base",
        short(cell.throughput),
        run.bless_command
    )
}

/// The report gives the greatest of the processes' peaks, so that is what a golden holds.
/// `None` unless there are figures, all above 0.
pub(super) fn log_of_greatest(figures: &[f64]) -> Option<Estimate> {
    let logarithms = figures.iter().map(|figure| figure.ln()).collect::<Vec<_>>();
    let greatest = logarithms.iter().copied().reduce(f64::max)?;
    let are_usable = logarithms.iter().all(|logarithm| logarithm.is_finite());
    are_usable.then(|| Estimate::around(greatest, &logarithms))
}
