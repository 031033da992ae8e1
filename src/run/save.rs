//! Writes a report's files, without letting a lesser run replace a whole one's. Start at [`Saver`].

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use serde::Deserialize;

use crate::check::speed::Band;
use crate::files::{self, Staged};
use crate::render::{Format, Renderer, Template};
use crate::report::{Report, difference, speedup};
use crate::spec::{ReportKeys, Tolerance, ToleranceKeys, Update};

pub struct Saver {
    pub out: PathBuf,
    pub formats: Vec<Format>,
    pub templates: Vec<Template>,
}

impl Saver {
    /// The name of a report's files, without their endings.
    pub fn stem(&self, report: &Report) -> String {
        let name = files::file_name(&keys(report).name(&report.name, &report.platform));
        match (report.part.as_ref().and_then(|part| part.shard), report.complete, report.verify) {
            (Some([index, count]), ..) => {
                let name = format!("{name}.shard-{index}-of-{count}");
                let interrupted = report.part.as_ref().is_some_and(|part| part.interrupted);
                if interrupted && self.path(&name, Format::Json).exists() {
                    format!("{name}.partial")
                } else {
                    name
                }
            }
            (_, false, _) if self.holds_whole_run(&name, true) => format!("{name}.partial"),
            (_, true, true) if self.holds_whole_run(&name, false) => format!("{name}.verify"),
            _ => name,
        }
    }

    /// For `update = "on-change"`: whether the files that are there already tell the same story.
    pub fn is_current(&self, report: &Report, stem: &str) -> bool {
        let endings = self
            .formats
            .iter()
            .map(|format| format.ending())
            .chain(self.templates.iter().map(Template::ending));
        keys(report).update == Update::OnChange
            && endings.into_iter().all(|ending| self.out.join(format!("{stem}.{ending}")).exists())
            && Report::read(&self.path(stem, Format::Json))
                .is_ok_and(|old| tells_the_same(&old, report))
    }

    pub fn save(&self, report: &Report, stem: &str) -> Result<()> {
        let renderer = Renderer::new(report, stem);
        let mut rendered = Vec::new();
        for &format in &self.formats {
            rendered.extend(renderer.files(format)?);
        }
        // A fault in a user's template must not cost the run its other reports.
        let (own, faults): (Vec<_>, Vec<_>) =
            self.templates.iter().map(|template| renderer.file(template)).partition(Result::is_ok);
        let rendered: Vec<(PathBuf, String)> = rendered
            .into_iter()
            .chain(own.into_iter().flatten())
            .map(|(name, text)| (self.out.join(name), text))
            .collect();
        // All are on disk before any is replaced, so that a full disk leaves the old set whole.
        let staged = rendered.iter().map(|(path, text)| Staged::new(path, text.as_bytes()));
        files::commit_together(&self.out, staged.collect::<Result<_>>()?)?;
        rendered.iter().for_each(|(path, _)| files::say(&format!("wrote {}", path.display())));
        faults.into_iter().try_for_each(|fault| fault.map(drop))
    }

    fn path(&self, stem: &str, format: Format) -> PathBuf {
        self.out.join(format!("{stem}.{}", format.ending()))
    }

    /// Whether a report of this name is there, and is not known to be a lesser one.
    fn holds_whole_run(&self, name: &str, verify_counts: bool) -> bool {
        #[derive(Deserialize)]
        struct Kind {
            complete: bool,
            #[serde(default)]
            verify: bool,
        }
        let read = |path: &Path| serde_json::from_slice::<Kind>(&std::fs::read(path).ok()?).ok();
        match read(&self.path(name, Format::Json)) {
            Some(kind) => kind.complete && (verify_counts || !kind.verify),
            None => Format::value_variants().iter().any(|&format| self.path(name, format).exists()),
        }
    }
}

fn keys(report: &Report) -> ReportKeys {
    ReportKeys::deserialize(&report.spec["report"]).unwrap_or_default()
}

fn tells_the_same(old: &Report, new: &Report) -> bool {
    let keys = ToleranceKeys::deserialize(&new.spec["tolerance"]).unwrap_or_default();
    let (speed, memory) =
        (Band::for_throughput(Tolerance(&[&keys])), Band::for_memory(Tolerance(&[&keys])));
    let steady = difference::measured_in_both(old, new).into_iter().all(|(old, new)| {
        let sizes = ["peak_rss_bytes", "peak_device_bytes"]
            .into_iter()
            .filter_map(|name| Some(new.metric(name)? / old.metric(name)?));
        speedup::of(&[new], &[old]).is_none_or(|ratio| speed.contains(ratio.exp().0))
            && sizes.into_iter().all(|ratio| memory.contains(ratio))
    });
    (old.complete, old.verify) == (new.complete, new.verify)
        && (steady || new.verify)
        && [difference::verdicts, difference::outputs, difference::assets, difference::spec]
            .iter()
            .all(|changes| changes(old, new).is_empty())
}
