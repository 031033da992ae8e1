//! Finds, downloads, verifies and caches what a run needs. Start at [`Store`].

mod beside;
mod download;
mod hub;
mod local;
mod picked;
mod redirect;
mod request;
mod runtime;
mod version;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::files;
use crate::input::{corpus, foreign};
use crate::spec::{Form, ModelForm, Sample, Source, expand};
use crate::value::{Doubt, DoubtName, Notice, Remark};
use picked::Picked;

pub use download::without_query;
pub use local::{companions, listed};
pub use runtime::{NotCached, library};

/// A source is miswritten, or its file is there but is not the one that the spec means.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongFile(pub String);

/// A source, found.
#[derive(Clone, Debug)]
pub struct Asset {
    /// The file, or the folder that holds them all.
    pub path: PathBuf,
    /// Whether the source was a folder or glob, not one named file.
    pub many: bool,
    /// In sorted order; a named file comes before those that it names.
    pub files: Vec<File>,
    /// These are about every cell that uses it.
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug)]
pub struct File {
    /// Relative to the folder, glob or named file's folder.
    pub name: String,
    pub path: PathBuf,
    pub size: u64,
    pub sha256: String,
}

/// The cache, and the rules for filling it.
pub struct Store {
    cache: PathBuf,
    /// Whether large files of the hub go to its own cache. A user who names ours wants them there.
    shares_downloads: bool,
    offline: bool,
    /// `RUNNER_ASSETS`: searched before anything is downloaded.
    search: Vec<PathBuf>,
    hashes: HashMap<PathBuf, String>,
    /// The source for which each unpinned local copy stands.
    stand_ins: HashMap<PathBuf, String>,
    /// Each unpinned download that this run has asked for, with the doubt if no answer came.
    asked: HashMap<PathBuf, Option<Doubt>>,
    /// Of the source that is being found.
    notices: Vec<Notice>,
}

/// A place that has files by relative name.
enum Origin {
    Folder(PathBuf),
    /// The address of a file, whose neighbours are the others.
    Url {
        url: String,
        is_pinned: bool,
    },
    Hub(Box<hub::Snapshot>),
}

impl Store {
    pub fn from_environment(offline: bool) -> Self {
        let named = variable("RUNNER_CACHE").map(PathBuf::from);
        let shares_downloads = named.is_none();
        let cache = named.unwrap_or_else(|| user_cache().join("runner"));
        Self {
            cache: std::path::absolute(&cache).unwrap_or(cache),
            shares_downloads,
            offline,
            search: variable("RUNNER_ASSETS").iter().flat_map(std::env::split_paths).collect(),
            hashes: HashMap::new(),
            stand_ins: HashMap::new(),
            asked: HashMap::new(),
            notices: Vec::new(),
        }
    }

    /// Finds `source`, whose relative paths start from `base`. Of a corpus on the hub, it takes
    /// only the files that hold the `sample`.
    pub fn find(
        &mut self,
        source: &Source,
        form: Form,
        sample: Option<&Sample>,
        base: &Path,
    ) -> Result<Asset> {
        self.notices.clear();
        let (address, sha256, path) = match source {
            Source::Path(text) => (expand(text)?, None, None),
            Source::Download(download) => {
                let path =
                    download.path.as_deref().map(expand).transpose()?.map(|path| base.join(path));
                (
                    expand(&download.url)?,
                    download.sha256.as_deref(),
                    path.filter(|path| path.exists()),
                )
            }
        };
        let sha256 = sha256.map(str::to_lowercase);
        let sha256 = sha256.as_deref();
        let asset = if let Some(path) = path {
            self.on_disk(&path, form)?
        } else if let Some(address) = address.strip_prefix("hf://") {
            let address =
                hub::Address::parse(address).map_err(|cause| WrongFile(format!("{cause:#}")))?;
            self.on_hub(&address, source.written(), sha256, form, sample)?
        } else if address.starts_with("https://") || address.starts_with("http://") {
            self.at_url(&address, sha256, form)?
        } else if matches!(source, Source::Download(_)) {
            bail!(WrongFile("`url` must start with https://, http:// or hf://".into()));
        } else if matches!(form, Form::Library)
            && !address.contains('/')
            && !base.join(&address).exists()
        {
            Asset { path: address.into(), many: false, files: Vec::new(), notices: Vec::new() }
        } else {
            let path = base.join(address);
            self.note_stand_in(&path, "itself")?;
            self.on_disk(&path, form)?
        };
        self.refuse_lfs_pointers(&asset, form)?;
        // A hash is of the named file, and says nothing of those beside it.
        let sha256 = if matches!(form, Form::Beside(_)) { None } else { sha256 };
        match (sha256, asset.files.first()) {
            (Some(_), _) if asset.many => {
                bail!(WrongFile("`sha256` pins one file, and this is a folder".into()))
            }
            (Some(pinned), Some(file)) if pinned != file.sha256 => {
                bail!(download::wrong_hash(&file.path.display().to_string(), &file.sha256, pinned))
            }
            // The very file that was asked for is not in doubt, however it was come by.
            (Some(_), _) => Ok(asset),
            (None, _) => Ok(Asset { notices: std::mem::take(&mut self.notices), ..asset }),
        }
    }

    /// A bundle may hold files that nothing reads, so there a pointer is only a doubt.
    fn refuse_lfs_pointers(&mut self, asset: &Asset, form: Form) -> Result<()> {
        let mut small_files = asset.files.iter().filter(|file| file.size < 1024);
        let Some(pointer) = small_files.find(|file| foreign::is_lfs_pointer(&file.path)) else {
            return Ok(());
        };
        let message =
            format!("{} is a Git LFS pointer, not the file itself", pointer.path.display());
        if asset.many && matches!(form, Form::Bundle(_) | Form::Model(_)) {
            self.doubt(format!("{message}: run `git lfs pull`"));
            return Ok(());
        }
        bail!("{message}\nhelp: install git-lfs, and run `git lfs pull`")
    }

    fn on_disk(&mut self, path: &Path, form: Form) -> Result<Asset> {
        if let Form::Beside(wanted) = form {
            return self.beside_on_disk(path, wanted);
        }
        let (folder, picked) = local::pick(path, form)?;
        self.gather(&Origin::Folder(folder), picked, None, form)
    }

    fn on_hub(
        &mut self,
        address: &hub::Address,
        written: &str,
        sha256: Option<&str>,
        form: Form,
        sample: Option<&Sample>,
    ) -> Result<Asset> {
        // Every repository has a `model.onnx` or a `config.json`: the name alone proves nothing.
        let tail = if sha256.is_some() { address.file_name() } else { address.name_and_path() };
        if let Some(path) = self.searched(&tail, sha256) {
            if sha256.is_none() {
                let wanted = address.repository_at_revision();
                self.note_stand_in(&path, &wanted)?;
                self.doubt(format!(
                    "a copy under RUNNER_ASSETS stood for {wanted}, with its revision unchecked; \
                     pin its sha256, or name the copy by its path"
                ));
            }
            return self.on_disk(&path, form);
        }
        let snapshot = hub::Snapshot::open(address, &self.cache, self.offline, &mut self.notices)?;
        if let Form::Beside(wanted) = form {
            return self.beside_on_hub(snapshot, &address.path, wanted);
        }
        let (snapshot, mut picked) = snapshot.pick(&address.path, form, &mut self.notices)?;
        let origin = Origin::Hub(Box::new(snapshot));
        if let (Form::Model(model), Picked::Many(names)) = (form, &picked) {
            (model.vet)(&self.fetch(&origin, &names[0], None)?.path, written)?;
        }
        if let (Some(sample), Picked::Many(names)) = (sample, &mut picked) {
            let needed = self.files_for(sample, &origin, names)?;
            names.truncate(needed);
        }
        self.gather(&origin, picked, sha256, form)
    }

    /// Fetches a corpus's files in order until they hold the sample, and says how many that took.
    fn files_for(&mut self, sample: &Sample, origin: &Origin, names: &[String]) -> Result<usize> {
        let Sample { rows, columns, quoting } = sample;
        let mut lacking = *rows;
        for (at, name) in names.iter().enumerate() {
            let file = self.fetch(origin, name, None)?;
            lacking -= corpus::count_filled(&file.path, columns, *quoting, lacking)?;
            if lacking == 0 {
                return Ok(at + 1);
            }
        }
        Ok(names.len())
    }

    fn at_url(&mut self, url: &str, sha256: Option<&str>, form: Form) -> Result<Asset> {
        // Only a listing could tell what lies beside an address.
        if matches!(form, Form::Beside(_)) {
            let path = PathBuf::new();
            return Ok(Asset { path, many: false, files: Vec::new(), notices: Vec::new() });
        }
        let name = download::file_name(url);
        let asset = match self.searched(Path::new(&name), sha256) {
            Some(path) => {
                if sha256.is_none() {
                    self.note_stand_in(&path, url)?;
                    self.doubt(format!(
                        "a file under RUNNER_ASSETS stood for {}, by its name alone; \
                         pin its sha256, or name the file by its path",
                        download::shown(url)
                    ));
                }
                self.on_disk(&path, form)?
            }
            None => {
                let origin = Origin::Url { url: url.into(), is_pinned: sha256.is_some() };
                self.gather(&origin, Picked::One(name.clone()), sha256, form)?
            }
        };
        if let (None, Some(file)) = (sha256, asset.files.first()) {
            self.notices.push(Remark::NotPinned { name, sha256: file.sha256.clone() }.into());
        }
        Ok(asset)
    }

    /// Notes that what was found may not be the file that the spec means.
    fn doubt(&mut self, message: String) {
        self.notices.push(DoubtName::StaleFile.because(message).into());
    }

    /// One local copy for two sources would always agree with itself.
    fn note_stand_in(&mut self, path: &Path, source: &str) -> Result<()> {
        let Ok(real) = path.canonicalize() else { return Ok(()) };
        let other = self.stand_ins.entry(real).or_insert_with(|| source.into());
        if other != source {
            bail!(WrongFile(format!(
                "{} would stand for both {} and {}\n\
                 help: pin each one's sha256, or unset RUNNER_ASSETS",
                path.display(),
                download::shown(other),
                download::shown(source)
            )));
        }
        Ok(())
    }

    /// The first path under `RUNNER_ASSETS` that ends with `tail` and has the sha256, if pinned.
    fn searched(&mut self, tail: &Path, sha256: Option<&str>) -> Option<PathBuf> {
        let walk =
            |folder: PathBuf| walkdir::WalkDir::new(folder).follow_links(true).sort_by_file_name();
        let paths = self
            .search
            .clone()
            .into_iter()
            .flat_map(walk)
            .flatten()
            .map(walkdir::DirEntry::into_path);
        paths.filter(|path| path.ends_with(tail)).find(|path| {
            sha256.is_none_or(|pinned| {
                self.file(String::new(), path.clone()).is_ok_and(|file| file.sha256 == pinned)
            })
        })
    }

    fn gather(
        &mut self,
        origin: &Origin,
        picked: Picked,
        sha256: Option<&str>,
        form: Form,
    ) -> Result<Asset> {
        let name = match picked {
            Picked::One(name) => name,
            Picked::Many(names) => {
                let files = names
                    .iter()
                    .map(|name| self.fetch(origin, name, None))
                    .collect::<Result<_>>()?;
                return Ok(Asset {
                    path: std::path::absolute(self.folder(origin))?,
                    many: true,
                    files,
                    notices: Vec::new(),
                });
            }
        };
        let mut files = vec![self.fetch(origin, &name, sha256)?];
        if let Form::FileWith(companions) | Form::Model(&ModelForm { parts: companions, .. }) = form
        {
            for companion in companions(&files[0].path)? {
                if !local::stays_inside(&companion) {
                    let fault =
                        format!("{name} names the file {companion}, which is outside its folder");
                    bail!(WrongFile(fault));
                }
                if matches!(origin, Origin::Url { is_pinned: true, .. }) && !self.offline {
                    download::forget_if_older(
                        &self.folder(origin).join(&companion),
                        &files[0].path,
                    );
                }
                files.push(
                    self.fetch(origin, &companion, None)
                        .with_context(|| format!("{name} needs {companion}"))?,
                );
            }
        }
        let path = if local::are_together(&files)? {
            files[0].path.clone()
        } else {
            self.bring_together(&files)?
        };
        Ok(Asset { path, many: false, files, notices: Vec::new() })
    }

    /// ONNX Runtime refuses data that resolves to a place outside its model's folder, as links
    /// into a store of hash-named files do. Returns the model's path in a folder of real files.
    fn bring_together(&mut self, files: &[File]) -> Result<PathBuf> {
        let hashes: String = files.iter().map(|file| file.sha256.as_str()).collect();
        let folder = self.cache.join("together").join(files::sha256(hashes.as_bytes()));
        for file in files {
            let path = folder.join(&file.name);
            let _lock = download::lock(&path)?;
            if !files::sha256_of_file(&path).is_ok_and(|actual| actual == file.sha256) {
                let _ = std::fs::remove_file(&path);
                let linked = std::fs::hard_link(file.path.canonicalize()?, &path);
                let placed = linked.or_else(|_| std::fs::copy(&file.path, &path).map(drop));
                placed.with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
        Ok(folder.join(&files[0].name))
    }

    fn folder(&self, origin: &Origin) -> PathBuf {
        match origin {
            Origin::Folder(folder) => Path::new(".").join(folder),
            Origin::Url { url, .. } => {
                self.cache.join("url").join(&files::sha256(url.as_bytes())[..24])
            }
            Origin::Hub(snapshot) => snapshot.folder(),
        }
    }

    fn fetch(&mut self, origin: &Origin, name: &str, sha256: Option<&str>) -> Result<File> {
        let path = self.folder(origin).join(name);
        let sha256 = match origin {
            Origin::Folder(folder) => return self.file(name.into(), folder.join(name)),
            Origin::Url { url, is_pinned: false } if !self.offline => {
                self.refresh(&download::Remote::beside(url, name, None), &path)?
            }
            _ if self.hashes.contains_key(&path) => return self.file(name.into(), path),
            Origin::Url { url, .. } => {
                download::Remote::beside(url, name, sha256).cached_at(&path, self.offline)?
            }
            Origin::Hub(snapshot) => snapshot.fetch(name, sha256, self.shares_downloads)?,
        };
        self.hashes.insert(path.clone(), sha256);
        self.file(name.into(), path)
    }

    /// Asks for an unpinned address, once a run, and returns the sha256 of what `path` then holds.
    fn refresh(&mut self, remote: &download::Remote, path: &Path) -> Result<String> {
        if !self.asked.contains_key(path) {
            let (sha256, doubt) = remote.refreshed_at(path)?;
            // Another source has pinned the same address, and its file has just been replaced.
            if let Some(pinned) = self.hashes.get(path).filter(|&pinned| *pinned != sha256) {
                bail!(download::wrong_hash(&download::shown(&remote.url), &sha256, pinned));
            }
            self.hashes.insert(path.into(), sha256);
            self.asked.insert(path.into(), doubt);
        }
        self.notices.extend(self.asked[path].clone().map(Notice::from));
        Ok(self.hashes[path].clone())
    }

    fn file(&mut self, name: String, path: PathBuf) -> Result<File> {
        let unreadable = || format!("cannot read {}", path.display());
        let metadata = std::fs::metadata(&path).with_context(unreadable)?;
        if !metadata.is_file() {
            bail!(WrongFile(format!("{} is not a regular file", path.display())));
        }
        let sha256 = match self.hashes.get(&path) {
            Some(known) => known.clone(),
            None => files::sha256_of_file(&path).with_context(unreadable)?,
        };
        self.hashes.insert(path.clone(), sha256.clone());
        // Links stay unresolved: a model's neighbours are beside the link, not its target.
        Ok(File { name, path: std::path::absolute(&path)?, size: metadata.len(), sha256 })
    }
}

/// The folder in which this user's programs keep their caches.
fn user_cache() -> PathBuf {
    let named = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let folder = named.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
    std::path::absolute(&folder).unwrap_or(folder)
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
