//! Finds every file that a plan needs, before anything runs. Start at [`resolve`].

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, bail};
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::build;
use super::plan::{Job, Plan};
use crate::assets::{self, Asset, Store, WrongFile};
use crate::backend::Loader;
use crate::exec::Failure;
use crate::run::Options;
use crate::spec::{Form, Key, Sample, Source, Want};
use crate::task::{Found, FoundFile, Sources};
use crate::{files, report};

/// One job's files, by the names that its backend and its task gave them.
#[derive(Default)]
pub struct Files {
    pub model: IndexMap<String, Rc<Asset>>,
    pub sources: IndexMap<String, Rc<Asset>>,
    /// What lies beside the model and the sources, which no key of the spec names.
    pub beside: IndexMap<String, Rc<Asset>>,
    /// The native runtime, where the model names none.
    pub library: Option<PathBuf>,
    /// That runtime's package and version, if it is the pinned one.
    pub pinned: Option<(&'static str, &'static str)>,
}

impl Files {
    /// One sha256 for each key of the model and input: its file's, or that of its files' hashes.
    pub fn hashes(&self) -> IndexMap<String, String> {
        let mut hashes = IndexMap::new();
        for (name, asset) in self.model.iter().chain(&self.sources) {
            let joined = asset.files.iter().map(|file| &file.sha256).join("");
            match asset.files.len() {
                0 => None,
                // Class names and right answers are no part of an output that a golden keeps.
                _ if name == "labels" || name == "truth" => None,
                1 => hashes.insert(name.clone(), joined),
                _ => hashes.insert(name.clone(), files::sha256(joined.as_bytes())),
            };
        }
        hashes
    }

    /// The input's files, as its task sees them.
    pub fn task_sources(&self) -> Sources {
        let mut sources = Sources::default();
        for (name, asset) in self.sources.iter().chain(&self.beside) {
            let files = asset.files.iter();
            let files =
                files.map(|file| FoundFile { name: file.name.clone(), path: file.path.clone() });
            sources.0.insert(name.clone(), Found { many: asset.many, files: files.collect() });
        }
        sources
    }
}

pub struct Resolved {
    /// By job index: its files, or why it has none.
    pub jobs: HashMap<usize, Result<Files, Failure>>,
    pub assets: Vec<report::Asset>,
}

/// Builds, finds or fetches the files of the chosen jobs. It fails if one that is not optional
/// lacks any.
pub fn resolve(plan: &Plan, options: &Options) -> Result<Resolved> {
    let mut finder = Finder {
        plan,
        store: Store::from_environment(options.offline),
        found: HashMap::new(),
        libraries: HashMap::new(),
        assets: IndexSet::new(),
        missing: IndexSet::new(),
    };
    let chosen = plan.jobs.iter().enumerate().filter(|(_, job)| job.chosen);
    let needed = chosen.flat_map(|(index, job)| [job.input_from, index]);
    // An input is built to match its reference's, whether or not that is measured.
    let matches =
        |index: usize| plan.jobs[index].reference.filter(|_| plan.task.info().needs_signature);
    let needed = needed.flat_map(|index| [index].into_iter().chain(matches(index))).unique();
    let needed = needed.collect_vec();
    if let Some(base) = &plan.base {
        let older = needed.iter().map(|&index| &plan.jobs[index]);
        let older = older.filter(|job| job.cell.label.is_older()).collect_vec();
        base.checkout.provide_for_programs(plan, &older)?;
    }
    let mut unbuilt = build::build_all(plan, &needed, options);
    let mut jobs = Vec::new();
    for index in needed {
        let files = match unbuilt.remove(&index) {
            Some(failure) => Err(failure),
            None => finder.files(&plan.jobs[index]).map_err(Failure::Unavailable),
        };
        jobs.push((index, files));
    }
    // Runtimes are large, so they are not fetched for a run that cannot start.
    if finder.missing.is_empty() {
        for (index, outcome) in &mut jobs {
            if let Ok(files) = outcome
                && let Err(reason) = finder.library(&plan.jobs[*index], files)
            {
                *outcome = Err(Failure::Unavailable(reason));
            }
        }
    }
    if !finder.missing.is_empty() {
        bail!(finder.missing.iter().join("\n\nerror: "));
    }
    Ok(Resolved { jobs: jobs.into_iter().collect(), assets: finder.assets.into_iter().collect() })
}

/// Why a file cannot be used.
#[derive(Clone)]
struct Lack {
    reason: String,
    /// Only a file that is not there excuses an optional model.
    is_absent: bool,
}

/// All that decides what is found.
#[derive(PartialEq, Eq, Hash)]
struct Search {
    /// The folder that paths start from.
    base: PathBuf,
    key: Key,
    source: Source,
    sample: Option<Sample>,
    beside: &'static [&'static str],
    is_older: bool,
}

struct Finder<'a> {
    plan: &'a Plan,
    store: Store,
    found: HashMap<Search, Result<Rc<Asset>, Lack>>,
    libraries: HashMap<&'static str, Result<PathBuf, String>>,
    assets: IndexSet<report::Asset>,
    missing: IndexSet<String>,
}

impl Finder<'_> {
    fn files(&mut self, job: &Job) -> Result<Files, String> {
        if let Loader::Missing(feature) = job.backend.loader {
            let reason = format!(
                "this runner was built without the backend `{}`\n\
                 help: build it with `--features {feature}`",
                job.backend.name
            );
            return Err(self.note_lack(job, &job.cell.keys.key(&["backend"]), reason));
        }
        let mut lacks = Vec::new();
        let model = self.find_all(job, &job.needs.wants, &mut lacks);
        let (beside, named): (Vec<_>, Vec<_>) =
            job.sources.iter().cloned().partition(|want| matches!(want.form, Form::Beside(_)));
        let sources = self.find_all(job, &named, &mut lacks);
        // Beside a file that is missing, the same lack would only be named again.
        let beside = self.find_all(job, if lacks.is_empty() { &beside } else { &[] }, &mut lacks);
        if !lacks.is_empty() {
            return Err(lacks.join("\n"));
        }
        if let Some(Err(cause)) = self.plan.checkout_of(job).map(|own| own.provide_named(job)) {
            return Err(format!("{cause:#}"));
        }
        Ok(Files { model, sources, beside, ..Files::default() })
    }

    fn find_all(
        &mut self,
        job: &Job,
        wants: &[Want],
        lacks: &mut Vec<String>,
    ) -> IndexMap<String, Rc<Asset>> {
        let mut found = IndexMap::new();
        for want in wants {
            match self.find(job, want) {
                Ok(asset) => {
                    found.insert(want.name.clone(), asset);
                }
                Err(Lack { reason, is_absent: false }) => {
                    self.note_missing(job, &want.key, &reason);
                    lacks.push(reason);
                }
                Err(Lack { mut reason, .. }) => {
                    if job.build().is_some() && is_models(&want.key) {
                        reason += ", although its `build` ended well";
                    }
                    if let Some(hint) =
                        job.cell.model.hint.as_ref().filter(|_| is_models(&want.key))
                    {
                        reason += &format!("\nhelp: {}", hint.trim());
                    }
                    lacks.push(self.note_lack(job, &want.key, reason));
                }
            }
        }
        found
    }

    fn library(&mut self, job: &Job, files: &mut Files) -> Result<(), String> {
        let Some(library) = job.needs.library.filter(|_| !files.model.contains_key("library"))
        else {
            return Ok(());
        };
        let fetched = self.libraries.entry(library.package).or_insert_with(|| {
            assets::library(&mut self.store, library).map_err(|error| format!("{error:#}"))
        });
        match fetched.clone() {
            Ok(path) => files.library = Some(path),
            Err(reason) => {
                return Err(self.note_lack(job, &job.cell.keys.key(&["backend"]), reason));
            }
        }
        let is_users = std::env::var_os(library.variable).is_some_and(|path| !path.is_empty());
        files.pinned = (!is_users).then_some((library.package, library.version));
        Ok(())
    }

    /// Notes that the run cannot start, unless what is lacking is an optional model's own.
    fn note_lack(&mut self, job: &Job, key: &Key, reason: String) -> String {
        // In a search, a build that makes no file only rules its candidate out.
        let is_a_try = self.plan.spec.choose.is_some() && job.build().is_some();
        if !((job.cell.model.optional || is_a_try) && is_models(key)) {
            self.note_missing(job, key, &reason);
        }
        reason
    }

    fn note_missing(&mut self, job: &Job, key: &Key, reason: &str) {
        let mut message = format!("{}: `{key}`: {reason}", job.document.locate(key));
        if let Some(checkout) = self.plan.checkout_of(job) {
            let root = format!("{}/", checkout.tree.root.display());
            message = format!("at {:.7}, {}", checkout.commit, message.replace(&root, ""));
        }
        self.missing.insert(message);
    }

    fn find(&mut self, job: &Job, want: &Want) -> Result<Rc<Asset>, Lack> {
        let base = job.document.base(&want.key);
        let beside = if let Form::Beside(files) = want.form { files } else { &[] };
        let Want { key, source, sample, .. } = want.clone();
        let is_older = job.cell.label.is_older();
        let search = Search { base: base.into(), key, source, sample, beside, is_older };
        let found = self.found.entry(search).or_insert_with(|| {
            let asset = source_for(self.plan, job, want)
                .and_then(|source| self.store.find(&source, want.form, want.sample.as_ref(), base));
            let asset = asset.map_err(|error| Lack {
                reason: format!("{error:#}"),
                is_absent: !error.is::<WrongFile>(),
            })?;
            for mut record in records(want, &asset) {
                if is_older {
                    record.path += "@base";
                }
                self.assets.insert(record);
            }
            Ok(Rc::new(asset))
        });
        found.clone()
    }
}

/// The older revision gets its own copy of a file of the repository, however that was spelt.
fn source_for(plan: &Plan, job: &Job, want: &Want) -> Result<Source> {
    let Some((checkout, path)) = plan.checkout_of(job).zip(plan.local_path(job, want)) else {
        return Ok(want.source.clone());
    };
    checkout.provide(plan, job, want, &path).map_err(|cause| WrongFile(format!("{cause:#}")))?;
    // A bare name may be a library for the system to find.
    let is_systems = matches!(want.form, Form::Library) && !path.exists();
    Ok(if is_systems { want.source.clone() } else { want.source.at(&path) })
}

/// Whether a key was written in a model's table.
fn is_models(key: &Key) -> bool {
    key.0[0] == "models"
}

/// Each file under the name that the spec gives it.
fn records(want: &Want, asset: &Asset) -> Vec<report::Asset> {
    let written = want.source.written();
    let folder = match written.find(['*', '?', '[']) {
        None if asset.many => format!("{}/", written.trim_end_matches('/')),
        glob_start => {
            let literal = &written[..glob_start.unwrap_or(written.len())];
            literal.trim_end_matches(|c| c != '/').into()
        }
    };
    let mut records = Vec::new();
    for (index, file) in asset.files.iter().enumerate() {
        let is_the_named_file = index == 0 && !asset.many && !matches!(want.form, Form::Beside(_));
        let path = if is_the_named_file { written.into() } else { file.written_from(&folder) };
        records.push(report::Asset { path, size: file.size, sha256: file.sha256.clone() });
    }
    records
}
