//! Reads a saved report, and refuses one whose figures could not have been measured.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::{FORMAT, Report, Status};
use crate::files;
use crate::value::POSSIBLE_MS;

impl Report {
    pub fn read(path: &Path) -> Result<Self> {
        let (name, value) = (path.display(), files::read_json(path, |text| text.into())?);
        match value["format"].as_u64() {
            Some(format) if format > FORMAT.into() => bail!(
                "{name} is of format {format}, and this runner reads {FORMAT}: upgrade runner"
            ),
            Some(1..) if value["cells"].is_array() => {}
            _ => bail!("{name} is not a report: it has no `format` and list of `cells`"),
        }
        let mut report: Self = serde_path_to_error::deserialize(value)
            .with_context(|| format!("{name} is not a report"))?;
        for cell in report.cells.iter_mut().filter(|cell| cell.status == Status::Ok) {
            // A tool that sorts keys would make another metric the first.
            let throughput = report.task.throughput();
            let at = cell.metrics.get_index_of(throughput);
            cell.metrics.move_index(
                at.with_context(|| {
                    format!("{name}: the cell {} is ok, but has no {throughput}", cell.label.id)
                })?,
                0,
            );
            let samples = cell.samples();
            let possible = samples
                .iter()
                .all(|times| !times.is_empty() && times.iter().all(|ms| POSSIBLE_MS.contains(ms)));
            if samples.is_empty() || !possible || cell.latency_ms.is_none() {
                bail!("{name}: the cell {} is ok, but lacks times above 0", cell.label.id);
            }
        }
        Ok(report)
    }
}
