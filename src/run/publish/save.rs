//! Writes a report's files, without letting a lesser run replace a whole one's. Start at [`Saver`].

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use serde::Deserialize;

use crate::check::speed::Band;
use crate::files::{self, Staged};
use crate::render::{Format, Renderer, Template};
use crate::report::{MeasuredCell, Report, Verdict, difference, speedup};
use crate::spec::{Bands, Invalid, Update};
use crate::value::{Metric, MetricKind};
use crate::{console, task};

/// A machine takes these for the latest run's result, and nobody commits them.
const THROWAWAY: [Format; 2] = [Format::Junit, Format::Comment];

pub struct Saver {
    pub out: PathBuf,
    pub formats: Vec<Format>,
    pub templates: Vec<Template>,
}

impl Saver {
    /// The name of a report's files, without their endings.
    pub fn stem(&self, report: &Report) -> String {
        let name = whole_stem(report);
        let stem = match report.part.as_ref().and_then(|part| part.shard) {
            Some(shard) => {
                let stem = shard_stem(&name, shard);
                let is_lesser = report.is_interrupted() && self.path(&stem, Format::Json).exists();
                if is_lesser { format!("{stem}.partial") } else { stem }
            }
            None if !report.complete && self.kind(&name).is_some_and(|kind| kind.complete) => {
                format!("{name}.partial")
            }
            None => name,
        };
        let would_lose_timings = report.verify && self.kind(&stem).is_some_and(|kind| !kind.verify);
        if would_lose_timings { format!("{stem}.verify") } else { stem }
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
        // A lesser run has a name of its own, and CI would still read the whole run's "pass".
        if report.verdict == Verdict::Fail && stem != whole_stem(report) {
            self.remove(&whole_stem(report), &THROWAWAY);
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
            None => (name, &THROWAWAY[..]),
        };
        self.remove(&stem, formats);
    }

    /// Fails if a report that was saved elsewhere would replace another run's under this name.
    pub fn check_is_same_run(&self, report: &Report, stem: &str) -> Result<(), Invalid> {
        let path = self.path(stem, Format::Json);
        let as_json = |report: &Report| serde_json::to_value(report).ok();
        if super::read_report(&path).is_ok_and(|kept| as_json(&kept) != as_json(report)) {
            return Err(Invalid::new(format!(
                "{} is of another run, and would be replaced\n\
                 help: choose another folder with --out",
                path.display()
            )));
        }
        Ok(())
    }

    /// Fails if a template's file would replace the spec.
    pub fn check_spares(&self, spec: &Path, stem: &str) -> Result<(), Invalid> {
        let spec = spec.canonicalize().ok();
        for template in &self.templates {
            let path = self.out.join(format!("{stem}.{}", template.ending()));
            if spec.is_some() && path.canonicalize().ok() == spec {
                return Err(Invalid::new(format!(
                    "{} is the spec, and a template would replace it\n\
                     help: choose another folder with --out",
                    path.display()
                )));
            }
        }
        Ok(())
    }

    fn remove(&self, stem: &str, formats: &[Format]) {
        for &format in formats.iter().filter(|&&format| self.holds_report(stem, format)) {
            let _ = fs::remove_file(self.path(stem, format));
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

    /// What kind of run the report of this name is of, if one is there to keep.
    fn kind(&self, stem: &str) -> Option<Kind> {
        let read = |path: &Path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        read(&self.path(stem, Format::Json)).or_else(|| {
            let mut kept = Format::value_variants().iter().filter(|one| !THROWAWAY.contains(one));
            let is_there = kept.any(|&format| self.path(stem, format).exists());
            is_there.then_some(Kind { complete: true, verify: false })
        })
    }
}

#[derive(Deserialize)]
struct Kind {
    complete: bool,
    #[serde(default)]
    verify: bool,
}

fn whole_stem(report: &Report) -> String {
    files::file_name(&report.rules.files.name(&report.name, &report.platform))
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
