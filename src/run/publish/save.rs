//! Writes a report's files, without letting a lesser run replace a whole one's. Start at [`Saver`].

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use serde::Deserialize;

use crate::check::speed::Band;
use crate::files::{self, Staged};
use crate::render::{Format, Renderer, Template};
use crate::report::{MeasuredCell, Report, difference, speedup};
use crate::spec::{Bands, Invalid, Update};
use crate::value::{Metric, MetricKind};
use crate::{console, task};

pub struct Saver {
    pub out: PathBuf,
    pub formats: Vec<Format>,
    pub templates: Vec<Template>,
}

impl Saver {
    /// The name of a report's files, without their endings.
    pub fn stem(&self, report: &Report) -> String {
        let name = files::file_name(&report.rules.files.name(&report.name, &report.platform));
        match (report.part.as_ref().and_then(|part| part.shard), report.complete, report.verify) {
            (Some([index, count]), ..) => {
                let name = shard_stem(&name, [index, count]);
                if report.is_interrupted() && self.path(&name, Format::Json).exists() {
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
        report.rules.files.update == Update::OnChange
            && endings.into_iter().all(|ending| self.out.join(format!("{stem}.{ending}")).exists())
            && super::read_report(&self.path(stem, Format::Json))
                .is_ok_and(|old| tells_the_same(&old, report))
    }

    /// Renders every format and template, and replaces their files together.
    pub fn save(&self, report: &Report, stem: &str) -> Result<()> {
        let renderer = Renderer::new(report, stem);
        let mut rendered = Vec::new();
        self.check_targets(stem)?;
        // A file of an earlier run must not be left to tell another story.
        let formats = Format::value_variants()
            .iter()
            .copied()
            .filter(|format| self.formats.contains(format) || self.holds_report(stem, *format));
        for format in formats {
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
        let _lock = files::lock_folder(&self.out);
        staged.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(Staged::commit)?;
        for (path, _) in &rendered {
            console::say(&format!("wrote {}", path.display()));
        }
        faults.into_iter().try_for_each(|fault| fault.map(drop))
    }

    /// Fails if writing a report of this name would replace a file that is not one.
    pub fn check_targets(&self, stem: &str) -> Result<(), Invalid> {
        for &format in &self.formats {
            let path = self.path(stem, format);
            if path.is_file() && !self.holds_report(stem, format) {
                return Err(Invalid::new(format!(
                    "{} is not a report, and writing one would replace it\n\
                     help: choose another folder with --out, or another `name`",
                    path.display()
                )));
            }
        }
        Ok(())
    }

    /// After a run that gave no report, removes the files that a machine would take for its result.
    /// A whole run's committed report stays.
    pub fn withdraw(&self, name: &str, shard: Option<[usize; 2]>) {
        let name = files::file_name(name);
        let (stem, formats) = match shard {
            Some(shard) => (shard_stem(&name, shard), Format::value_variants()),
            None => (name, &[Format::Junit, Format::Comment][..]),
        };
        for &format in formats.iter().filter(|&&format| self.holds_report(&stem, format)) {
            let _ = fs::remove_file(self.path(&stem, format));
        }
    }

    fn holds_report(&self, stem: &str, format: Format) -> bool {
        let path = self.path(stem, format);
        path.is_file()
            && files::read_text(&path, files::MAX_JSON_BYTES)
                .is_ok_and(|text| format.recognises(&text))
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
        let read = |path: &Path| serde_json::from_slice::<Kind>(&fs::read(path).ok()?).ok();
        match read(&self.path(name, Format::Json)) {
            Some(kind) => kind.complete && (verify_counts || !kind.verify),
            None => Format::value_variants().iter().any(|&format| self.path(name, format).exists()),
        }
    }
}

fn shard_stem(name: &str, [index, count]: [usize; 2]) -> String {
    format!("{name}.shard-{index}-of-{count}")
}

fn tells_the_same(old: &Report, new: &Report) -> bool {
    let Some(task) = task::find(&new.task) else { return false };
    let both = difference::measured_in_both(old, new);
    let changes = [
        difference::verdicts(old, new),
        difference::outputs(old, new, |output| task.summarise(output)),
        difference::assets(old, new),
        difference::spec(old, new),
    ];
    old.complete == new.complete
        && old.verify == new.verify
        && changes.iter().all(Vec::is_empty)
        && (new.verify || both.into_iter().all(|cells| is_steady(cells, new.rules.bands)))
}

/// Whether a cell's speed and memory are within their bands of what they were.
fn is_steady([old, new]: [&MeasuredCell; 2], bands: Bands) -> bool {
    let speed = speedup::between_runs(new, old).map(|ratio| (MetricKind::Speed, ratio.exp().0));
    let sizes = Metric::COMMON.into_iter().filter(|metric| metric.kind == MetricKind::Size);
    let sizes = sizes.filter_map(|size| Some((size.kind, new.metric(size)? / old.metric(size)?)));
    sizes.chain(speed).all(|(kind, ratio)| Band::around_golden(kind, bands).contains(ratio))
}
