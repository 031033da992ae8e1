//! One platform's golden speed and memory. Start at [`Figure`].
//!
//! Every process's figure is kept, so that a check's interval counts the golden's own spread.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Circumstances, FORMAT};
use crate::check::speed::{self, Band};
use crate::check::{Evidence, Finding, short};
use crate::report::{Cell, Verdict};
use crate::spec::TaskName;

#[derive(Serialize, Deserialize, JsonSchema)]
#[schemars(title = "runner golden speed and memory")]
pub struct PlatformFile {
    #[schemars(extend("const" = FORMAT))]
    format: u32,
    task: TaskName,
    pub platform: String,
    /// By cell id.
    pub cells: IndexMap<String, Figures>,
}

impl PlatformFile {
    pub fn new(task: TaskName, platform: &str) -> Self {
        Self { format: FORMAT, task, platform: platform.into(), cells: IndexMap::new() }
    }
}

/// One value for each blessed process.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Figures {
    /// The task's first metric, from the process's median call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    throughput: Option<Vec<f64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    peak_rss_bytes: Option<Vec<u64>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    peak_device_bytes: Option<Vec<u64>>,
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

    pub fn measured(self, cell: &Cell, evidence: &Evidence) -> Vec<f64> {
        match self {
            Self::Throughput => evidence.throughputs(cell),
            Self::Memory => {
                cell.processes.iter().map(|process| process.peak_rss_bytes as f64).collect()
            }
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

    pub fn store(self, golden: &mut Figures, values: &[f64]) {
        let bytes =
            (!values.is_empty()).then(|| values.iter().map(|&bytes| bytes as u64).collect());
        match self {
            Self::Throughput => golden.throughput = Some(values.into()),
            Self::Memory => golden.peak_rss_bytes = bytes,
            Self::DeviceMemory => golden.peak_device_bytes = bytes,
        }
    }

    /// `None` where the golden lacks this figure.
    pub fn judge(
        self,
        golden: &Figures,
        cell: &Cell,
        evidence: &Evidence,
        run: &Circumstances,
    ) -> Option<Finding> {
        let name = self.name();
        let Some(expected) = speed::typical(&self.blessed(golden)?) else {
            return Some(Finding::fail(format!(
                "the golden {name} is not a list of numbers above 0: bless again"
            )));
        };
        let Some(actual) = speed::typical(&self.measured(cell, evidence)) else {
            return Some(Finding::fail(format!("the golden has a {name}, and the cell has none")));
        };
        let band = if self == Self::Throughput {
            Band::for_throughput(run.tolerance(cell))
        } else {
            Band::for_memory(run.tolerance(cell))
        };
        let ratio = actual - expected;
        let verdict = band.judge(ratio);
        let advice = match (verdict, (ratio.value > 0.0) == (self == Self::Throughput)) {
            (Verdict::Inconclusive, _) => ": too noisy to tell".into(),
            (Verdict::Fail, true) => {
                format!(": if that is a real gain, bless again with `{}`", run.bless_command)
            }
            _ => String::new(),
        };
        let (expected, actual) = (expected.exp().0, actual.exp().0);
        let message = format!(
            "{name} is {} against the golden {}; the ratio is {}, and must be {band}{advice}",
            short(actual),
            short(expected),
            speed::describe(ratio)
        );
        Some(Finding::new(verdict, message).values(expected, actual))
    }
}
