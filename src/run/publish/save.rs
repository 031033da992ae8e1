//! Writes a report's files, without letting a lesser run replace a whole one's. Start at [`Saver`].

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::ValueEnum;
use itertools::Itertools;
use serde::Deserialize;

use super::set::{FileSet, LIST};
use crate::check::speed::Band;
use crate::render::{Format, Renderer, Template};
use crate::report::{MeasuredCell, Report, Verdict, difference, speedup};
use crate::spec::{Bands, Invalid, Update};
use crate::value::{DoubtName, Metric, MetricKind};
use crate::{console, files, task};

/// A machine takes these for the latest run's result, and nobody commits them.
const THROWAWAY: [Format; 4] =
    [Format::Junit, Format::Comment, Format::Bencher, Format::GithubBenchmark];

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
        report.rules.files.update == Update::OnChange
            && !self.formats.iter().any(|format| format.is_of_a_tracker())
            && self.formats.iter().all(|format| self.set(stem).has(format.ending()))
            && self.templates.iter().all(|template| self.is_as_rendered(template, stem))
            && super::read_report(&self.path(stem, Format::Json))
                .is_ok_and(|old| tells_the_same(&old, report))
    }

    /// Renders every format and template, and replaces their files together. No file of an earlier
    /// run is left to tell another story.
    pub fn save(&self, report: &Report, stem: &str) -> Result<()> {
        let set = self.set(stem);
        let renderer = Renderer::new(report, stem);
        let mut built_in = Vec::new();
        for &format in Format::value_variants() {
            if self.formats.contains(&format) || set.has(format.ending()) {
                built_in.extend(renderer.files(format)?);
            }
        }
        self.check_targets(stem)?;
        for (name, _) in &built_in {
            self.check_target(stem, set.ending(name).unwrap_or(name))?;
        }
        // A fault in a user's template must not cost the run its other reports.
        let (outputs, faults): (Vec<_>, Vec<_>) =
            self.templates.iter().map(|template| renderer.file(template)).partition_result();
        set.replace(&built_in, &outputs)?;
        for (name, _) in built_in.iter().chain(&outputs) {
            console::say(&format!("wrote {}", self.out.join(name).display()));
        }
        // A lesser run has a name of its own, and CI would still read the whole run's "pass".
        let has_objection = matches!(report.verdict, Verdict::Fail | Verdict::Inconclusive);
        if has_objection && stem != whole_stem(report) {
            self.remove_latest_result(&whole_stem(report));
        }
        faults.into_iter().next().map_or(Ok(()), Err)
    }

    /// Fails if writing a report of this name would replace a file that is not one.
    pub fn check_targets(&self, stem: &str) -> Result<(), Invalid> {
        for ending in self.formats.iter().flat_map(|format| format.endings()) {
            self.check_target(stem, ending)?;
        }
        for template in &self.templates {
            // Where the list of outputs is missing, the report beside it can still vouch for one.
            if self.set(stem).is_taken(template.ending()) && !self.is_as_rendered(template, stem) {
                return Err(Invalid::new(format!(
                    "{} is not known to be a template's output, and writing one would replace it\n\
                     help: if it is an earlier run's, delete it; if not, rename the template",
                    self.set(stem).path(template.ending()).display()
                )));
            }
            self.check_target(stem, LIST)?;
        }
        Ok(())
    }

    fn check_target(&self, stem: &str, ending: &str) -> Result<(), Invalid> {
        if self.set(stem).is_taken(ending) {
            return Err(Invalid::new(format!(
                "{} is not a report, and writing one would replace it\n\
                 help: choose another folder with --out, or another `name`",
                self.set(stem).path(ending).display()
            )));
        }
        Ok(())
    }

    /// Whether a template's file is what it makes of the saved report of this name.
    fn is_as_rendered(&self, template: &Template, stem: &str) -> bool {
        let Some(kept) = self.set(stem).read(template.ending()) else { return false };
        super::read_report(&self.path(stem, Format::Json))
            .and_then(|saved| Renderer::new(&saved, stem).file(template))
            .is_ok_and(|(_, text)| text.lines().eq(kept.lines()))
    }

    /// After a run that gave no report, removes the files that a machine would take for its result.
    /// A whole run's committed report stays.
    pub fn withdraw(&self, name: &str, shard: Option<[usize; 2]>) {
        let name = files::file_name(name);
        match shard {
            Some(shard) => self.set(&shard_stem(&name, shard)).clear(),
            None => {
                for kind in ["", ".partial", ".verify", ".partial.verify"] {
                    self.remove_latest_result(&format!("{name}{kind}"));
                }
            }
        }
    }

    /// After a run that came to its end, removes what the same run wrote when it was interrupted.
    pub fn remove_interrupted(&self, report: &Report) {
        let cells =
            |report: &Report| report.cells.iter().map(|cell| cell.label().id.clone()).collect_vec();
        let name = match report.part.as_ref().and_then(|part| part.shard) {
            Some(shard) => shard_stem(&whole_stem(report), shard),
            None => whole_stem(report),
        };
        for stem in [format!("{name}.partial"), format!("{name}.partial.verify")] {
            let is_superseded =
                super::read_report(&self.path(&stem, Format::Json)).is_ok_and(|old| {
                    old.is_interrupted()
                        && old.verify == report.verify
                        && cells(&old) == cells(report)
                });
            if is_superseded && !report.is_interrupted() {
                self.set(&stem).clear();
            }
        }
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

    /// Removes what is read as the outcome of this very command.
    fn remove_latest_result(&self, stem: &str) {
        let of_templates = self.templates.iter().map(Template::ending);
        for ending in
            of_templates.chain(THROWAWAY.iter().flat_map(|format| format.endings()).copied())
        {
            self.set(stem).remove(ending);
        }
    }

    fn set<'a>(&'a self, stem: &'a str) -> FileSet<'a> {
        FileSet { out: &self.out, stem }
    }

    fn path(&self, stem: &str, format: Format) -> PathBuf {
        self.set(stem).path(format.ending())
    }

    /// What kind of run the report of this name is of, if one is there to keep.
    fn kind(&self, stem: &str) -> Option<Kind> {
        let read = |path: &Path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        read(&self.path(stem, Format::Json)).or_else(|| {
            let mut kept = Format::value_variants().iter().filter(|one| !THROWAWAY.contains(one));
            let is_there = kept.any(|format| self.set(stem).has(format.ending()));
            is_there.then_some(Kind { complete: true, verify: false })
        })
    }
}

/// Replaces an earlier explanation's files together, and never a file of another kind.
pub fn save_explanation(rendered: &[(String, String)], out: &Path, stem: &str) -> Result<()> {
    let set = FileSet { out, stem };
    let mut endings = rendered.iter().filter_map(|(name, _)| set.ending(name));
    if let Some(ending) = endings.find(|ending| set.is_taken(ending)) {
        bail!(
            "{} is not an explanation, and writing one would replace it\n\
             help: choose another folder with --out",
            set.path(ending).display()
        );
    }
    set.replace(rendered, &[])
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
        difference::quality(old, new, &task.info().metrics().others),
        difference::assets(old, new),
        difference::spec(old, new),
    ];
    old.complete == new.complete
        && old.verify == new.verify
        && old.spec_checksum == new.spec_checksum
        && doubted(old).eq(doubted(new))
        && changes.iter().all(Vec::is_empty)
        && (new.verify || both.into_iter().all(|cells| is_steady(cells, new.rules.bands)))
}

/// A doubt's message may hold a figure, which differs from run to run.
fn doubted(report: &Report) -> impl Iterator<Item = (DoubtName, &Vec<String>)> {
    report.doubts.iter().map(|doubt| (doubt.name, &doubt.cells))
}

/// Whether a cell's speed and memory are within their bands of what they were.
fn is_steady([old, new]: [&MeasuredCell; 2], bands: Bands) -> bool {
    let speed = speedup::between_runs(new, old).map(|ratio| (MetricKind::Speed, ratio.exp().0));
    let sizes = Metric::COMMON.into_iter().filter(|metric| metric.kind == MetricKind::Size);
    let sizes = sizes.filter_map(|size| Some((size.kind, new.metric(size)? / old.metric(size)?)));
    sizes.chain(speed).all(|(kind, ratio)| Band::around_golden(kind, bands).contains(ratio))
}
