//! The order of things in a run. Start at [`run`].
//!
//! Each stage uses only those before it: `prepare`, `measure`, `judge`, `publish`.
//! Under `[choose]`, `search` decides what to measure and to judge.

mod explain;
mod judge;
mod measure;
mod options;
mod prepare;
mod publish;
mod search;

use std::path::Path;

use anyhow::Result;

use crate::exec::signals;
use crate::report::Report;
pub use explain::explain;
use judge::Judge;
pub use judge::{conclude, exit_code};
use measure::Measurer;
pub use options::Options;
use prepare::Setting;
pub use prepare::{Plan, Scratch, describe};
pub use publish::{Saver, merge, parse_report, read_report, save_explanation};

pub struct Finished {
    pub report: Report,
    /// What `--bless` changed, a line each.
    pub blessed: Vec<String>,
    /// The caller discards this, once the report is safe.
    pub scratch: Scratch,
}

/// Measures and checks a plan's chosen cells. From the first measurement on, an interrupt is
/// left pending for the caller, who gets a report of what was done.
pub fn run(plan: &Plan, options: &Options, out: &Path) -> Result<Finished> {
    signals::defer(false);
    let machine = prepare::machine(options)?;
    // A damaged golden stops the run before anything is downloaded.
    let goldens = judge::open_goldens(plan, options, &machine)?;
    let setting = Setting::new(plan, options, machine, out)?;
    let measurer = Measurer::new(&setting)?;
    let cells = prepare::cells(&setting);

    signals::defer(true);
    let mut blessed = Vec::new();
    let (measured, mut report) = if plan.spec.choose.is_some() {
        search::choose(&setting, measurer, cells)?
    } else {
        let mut judge = Judge::new(&setting, goldens);
        let measured = measurer.measure(cells, &judge);
        setting.scratch.check_room()?;
        let mut report = publish::draft(&setting, &measured);
        judge.judge(&measured.cells, &mut report);
        blessed = judge.bless(&measured.cells, &mut report);
        (measured, report)
    };
    publish::finish(&setting, &measured.cells, &mut report);

    setting.scratch.shrink();
    Ok(Finished { report, blessed, scratch: setting.scratch })
}
