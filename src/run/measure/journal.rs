//! What a run has finished, a line for each process, so that `--resume` can go on from there.
//! Start at [`Journal`].

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::result::ProcessResult;
use crate::assets::{self, Asset};
use crate::exec::Failure;
use crate::files;
use crate::run::prepare::{Plan, Resolved};
use crate::spec::{Form, Invalid, expand};

/// Waiting for the disk after each of many quick processes would cost more than they do.
const SYNC_PERIOD: Duration = Duration::from_millis(200);

/// A failure is kept too: a resumed run must not forget that a cell crashed.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub cell: String,
    pub outcome: Result<ProcessResult, Failure>,
}

/// Whatever must be the same for two runs' processes to count together, each under its name.
#[derive(Serialize, Deserialize)]
pub struct Fingerprint(IndexMap<String, String>);

impl Fingerprint {
    pub fn of(plan: &Plan, resolved: &Resolved, platform: &str) -> Self {
        let mut parts = IndexMap::from([
            (
                "the spec, with the flags that override it,".to_owned(),
                files::sha256(plan.document.root.to_string().as_bytes()),
            ),
            ("the kind of machine".to_owned(), platform.into()),
            (
                "runner itself".to_owned(),
                std::env::current_exe().map(|path| files::stamp(&path)).unwrap_or_default(),
            ),
        ]);
        parts
            .extend(resolved.assets.iter().map(|asset| (asset.path.clone(), asset.sha256.clone())));
        if let Some(base) = &plan.base {
            parts.insert("--base".into(), base.checkout.commit.clone());
            parts.insert("--new-rules".into(), base.has_new_rules.to_string());
        }
        let mut libraries = HashMap::new();
        let mut hashed = HashSet::new();
        for (index, job) in plan.jobs.iter().enumerate().filter(|(_, job)| job.chosen) {
            let command = job.needs.command.iter().flat_map(|word| expand(word)).collect_vec();
            let env = job.cell.model.env.values().flat_map(|value| expand(&value.0)).collect_vec();
            let url = job.needs.server.as_ref().and_then(|server| expand(&server.url).ok());
            let mut content = format!("{command:?}{env:?}{url:?}");
            // A library that the environment names is no asset, and neither is a worker's script.
            let unpinned = resolved.jobs[&index].iter().filter(|files| files.pinned.is_none());
            for path in unpinned.filter_map(|files| files.library.as_ref()) {
                let sha256 =
                    libraries.entry(path).or_insert_with(|| files::sha256_of_file(path).ok());
                content += &format!("{sha256:?}");
            }
            let name = format!("the program, address or environment of {}", job.cell.label.id);
            parts.insert(name, files::sha256(content.as_bytes()));
            let revision = if job.cell.label.is_older() { "@base" } else { "" };
            let local = job.needs.wants.iter().filter(|want| want.source.local_path().is_some());
            for want in local.filter(|_| !command.is_empty() && revision.is_empty()) {
                let found = resolved.jobs[&index].iter().flat_map(|own| own.model.get(&want.name));
                for folder in found.filter(|own| own.many && hashed.insert(own.path.clone())) {
                    parts.extend(stamps_of_the_rest(want.source.written(), folder));
                }
            }
            for word in &command {
                let path = job.document.folder().join(word);
                if hashed.insert(path.clone()) {
                    for (name, sha256) in code_hashes(word, &path) {
                        parts.insert(format!("the file {name}{revision}"), sha256);
                    }
                }
            }
        }
        Self(parts)
    }

    fn first_change<'a>(&'a self, now: &'a Self) -> Option<&'a String> {
        self.0.keys().chain(now.0.keys()).find(|&name| self.0.get(name) != now.0.get(name))
    }
}

/// The name and hash of the file at `path`, which a command calls `word`, and of each Python module
/// beside a script, which it may import.
pub fn code_hashes(word: &str, path: &Path) -> Vec<(String, String)> {
    let mut named = vec![(word.to_owned(), path.to_owned())];
    if is_python(path) {
        let beside = fs::read_dir(path.with_file_name(".")).into_iter().flatten().flatten();
        for name in beside.map(|entry| entry.file_name()).sorted() {
            let module = path.with_file_name(&name);
            if is_python(&module) && module != path {
                named.push((Path::new(word).with_file_name(&name).display().to_string(), module));
            }
        }
    }
    let present = named.into_iter().filter(|(_, path)| path.is_file());
    present.filter_map(|(name, path)| Some((name, files::sha256_of_file(&path).ok()?))).collect()
}

/// A worker may read any file in a model's folder, also a copy of the weights that is not hashed.
fn stamps_of_the_rest(written: &str, folder: &Asset) -> Vec<(String, String)> {
    let hashed: HashSet<&Path> = folder.files.iter().map(|file| Path::new(&file.name)).collect();
    let all = assets::listed(&folder.path, Form::ANY);
    let names = all.iter().flat_map(|path| path.strip_prefix(&folder.path));
    let stamp = |name: &Path| {
        (Path::new(written).join(name).display().to_string(), files::stamp(&folder.path.join(name)))
    };
    names.filter(|name| !hashed.contains(name)).map(stamp).collect()
}

fn is_python(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "py")
}

pub struct Journal {
    path: PathBuf,
    file: File,
    synced: Instant,
}

impl Journal {
    /// Opens the journal at `path`, and returns what it already holds.
    pub fn open(path: PathBuf, now: &Fingerprint) -> Result<(Self, Vec<Entry>)> {
        let bytes = fs::read(&path).unwrap_or_default();
        // A kill or a power cut can leave the last line unfinished.
        let mut lines =
            bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        let mut entries = Vec::new();
        let mut whole = 0;
        if let Some(line) = lines.next()
            && let Ok(then) = serde_json::from_slice::<Fingerprint>(line)
        {
            if let Some(changed) = then.first_change(now) {
                let refusal = format!(
                    "cannot resume: {changed} has changed since that run\n\
                     help: put it back, or run without --resume to start again"
                );
                return Err(Invalid::new(refusal).into());
            }
            whole = line.len();
            for line in lines {
                let Ok(entry) = serde_json::from_slice(line) else { break };
                whole += line.len();
                entries.push(entry);
            }
        }
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .and_then(|file| file.set_len(whole as u64).map(|()| file));
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let mut journal = Self { path, file, synced: Instant::now() };
        if whole == 0 {
            journal.append(now)?;
        }
        Ok((journal, entries))
    }

    pub fn append(&mut self, line: &impl Serialize) -> Result<()> {
        let mut written = self.file.write_all((serde_json::to_string(line)? + "\n").as_bytes());
        if self.synced.elapsed() >= SYNC_PERIOD {
            written = written.and_then(|()| self.file.sync_data());
            self.synced = Instant::now();
        }
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
