//! Finds every file that a plan needs, before anything runs. Start at [`resolve`].

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Result, bail};
use indexmap::{IndexMap, IndexSet};

use super::job::{Job, Plan};
use crate::assets::{self, Asset, Store};
use crate::backend::Loader;
use crate::spec::{Key, Source, Want};
use crate::{files, report};

/// One job's files, by the names that its backend and its task gave them.
#[derive(Default)]
pub struct Files {
    pub model: IndexMap<String, Rc<Asset>>,
    pub sources: IndexMap<String, Rc<Asset>>,
    /// The native runtime, where the model names none.
    pub library: Option<PathBuf>,
    /// That runtime's package and version, if it is the pinned one.
    pub pinned: Option<(&'static str, &'static str)>,
}

impl Files {
    /// One sha256 for each key of the model and input: its file's, or that of its files' hashes.
    pub fn hashes(&self) -> IndexMap<String, String> {
        let found = self
            .model
            .iter()
            .chain(&self.sources)
            .filter(|(name, asset)| *name != "labels" && !asset.files.is_empty());
        let hashes = found.map(|(name, asset)| match &asset.files[..] {
            [file] => (name.clone(), file.sha256.clone()),
            all => (
                name.clone(),
                files::sha256(
                    all.iter().map(|file| file.sha256.as_str()).collect::<String>().as_bytes(),
                ),
            ),
        });
        hashes.collect()
    }
}

pub struct Resolved {
    /// By job index: its files, or the reason for which it is skipped.
    pub jobs: HashMap<usize, Result<Files, String>>,
    pub assets: Vec<report::Asset>,
}

pub fn resolve(plan: &Plan, store: &mut Store) -> Result<Resolved> {
    let mut finder = Finder {
        plan,
        store,
        found: HashMap::new(),
        libraries: HashMap::new(),
        assets: IndexSet::new(),
        missing: IndexSet::new(),
    };
    let chosen = plan.jobs.iter().enumerate().filter(|(_, job)| job.chosen);
    let needed: IndexSet<usize> = chosen.flat_map(|(index, job)| [job.donor, index]).collect();
    let mut jobs: Vec<_> =
        needed.into_iter().map(|index| (index, finder.files(&plan.jobs[index]))).collect();
    // Runtimes are large: they are not fetched for a run that cannot start.
    if finder.missing.is_empty() {
        for (index, files) in &mut jobs {
            if let Err(reason) =
                files.as_mut().map_or(Ok(()), |files| finder.library(&plan.jobs[*index], files))
            {
                *files = Err(reason);
            }
        }
    }
    if !finder.missing.is_empty() {
        bail!(finder.missing.into_iter().collect::<Vec<_>>().join("\n\nerror: "));
    }
    Ok(Resolved { jobs: jobs.into_iter().collect(), assets: finder.assets.into_iter().collect() })
}

struct Finder<'a> {
    plan: &'a Plan,
    store: &'a mut Store,
    found: HashMap<(Key, Source), Result<Rc<Asset>, String>>,
    libraries: HashMap<&'static str, Result<PathBuf, String>>,
    assets: IndexSet<report::Asset>,
    missing: IndexSet<String>,
}

impl Finder<'_> {
    fn files(&mut self, job: &Job) -> Result<Files, String> {
        let (mut files, mut lacks) = (Files::default(), Vec::new());
        if let Loader::Missing(feature) = job.backend.loader {
            let reason = format!(
                "this runner was built without the backend `{}`\nhelp: build it with `--features {feature}`",
                job.backend.name
            );
            return Err(self.lacks(job, &job.cell.keys.key(&["backend"]), reason));
        }
        for (wants, found) in
            [(&job.needs.wants, &mut files.model), (&job.sources, &mut files.sources)]
        {
            for want in wants {
                match self.find(want) {
                    Ok(asset) => drop(found.insert(want.name.clone(), asset)),
                    Err(cause) => {
                        let hint = job.cell.model.hint.iter().filter(|_| want.key.0[0] == "models");
                        let reason = hint
                            .fold(cause, |cause, hint| format!("{cause}\nhelp: {}", hint.trim()));
                        lacks.push(self.lacks(job, &want.key, reason));
                    }
                }
            }
        }
        if lacks.is_empty() { Ok(files) } else { Err(lacks.join("\n")) }
    }

    fn library(&mut self, job: &Job, files: &mut Files) -> Result<(), String> {
        let Some(library) = job.needs.library.filter(|_| !files.model.contains_key("library"))
        else {
            return Ok(());
        };
        let fetch = || assets::library(self.store, library).map_err(|error| format!("{error:#}"));
        let path = self.libraries.entry(library.package).or_insert_with(fetch).clone();
        files.library =
            Some(path.map_err(|reason| self.lacks(job, &job.cell.keys.key(&["backend"]), reason))?);
        let named = std::env::var_os(library.variable).is_some_and(|path| !path.is_empty());
        files.pinned = (!named).then_some((library.package, library.version));
        Ok(())
    }

    /// Notes that the run cannot start, unless what is lacking is an optional model's own.
    fn lacks(&mut self, job: &Job, key: &Key, reason: String) -> String {
        if !(job.cell.model.optional && key.0[0] == "models") {
            self.missing.insert(format!("{}: `{key}`: {reason}", self.plan.document.locate(key)));
        }
        reason
    }

    fn find(&mut self, want: &Want) -> Result<Rc<Asset>, String> {
        let find = || {
            let asset =
                self.store.find(&want.source, want.form, self.plan.document.base(&want.key));
            let asset = asset.map_err(|error| format!("{error:#}"))?;
            self.assets.extend(records(&want.source, &asset));
            Ok(Rc::new(asset))
        };
        self.found.entry((want.key.clone(), want.source.clone())).or_insert_with(find).clone()
    }
}

/// Each file under the name that the spec gives it.
fn records(source: &Source, asset: &Asset) -> Vec<report::Asset> {
    let written = match source {
        Source::Path(path) => path,
        Source::Download(download) => &download.url,
    };
    let folder = match (asset.many, written.find(['*', '?', '['])) {
        (true, None) => format!("{}/", written.trim_end_matches('/')),
        (_, glob) => written
            [..written[..glob.unwrap_or(written.len())].rfind('/').map_or(0, |slash| slash + 1)]
            .into(),
    };
    let record = |(index, file): (usize, &assets::File)| report::Asset {
        path: if index == 0 && !asset.many {
            written.clone()
        } else {
            format!("{folder}{}", file.name)
        },
        size: file.size,
        sha256: file.sha256.clone(),
    };
    asset.files.iter().enumerate().map(record).collect()
}
