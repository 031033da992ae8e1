//! Native runtimes: the maker's library, from the user's Python or through its `pip`.

use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};

use super::{Store, download};
use crate::spec::NativeLibrary;
use crate::{console, files};

/// The pinned library would have to be downloaded, which `--offline` forbids.
#[derive(Debug, thiserror::Error)]
#[error("{package} {version} is not in the cache, and --offline forbids downloading it\n{help}")]
pub struct NotCached {
    pub package: &'static str,
    pub version: &'static str,
    help: String,
}

/// The library to load when a model names none: the environment's, or else the pinned one.
pub fn library(store: &mut Store, library: &NativeLibrary) -> Result<PathBuf> {
    let NativeLibrary { package, version, member, variable, .. } = library;
    if let Some(path) = std::env::var_os(variable).filter(|path| !path.is_empty()) {
        if !Path::new(&path).is_file() {
            bail!(
                "{variable} names {}, which is not a file\nhelp: correct it, or unset it",
                path.display()
            );
        }
        return Ok(std::path::absolute(path)?);
    }
    let by_hand = format!(
        "help: unzip {member} from the {package} {version} wheel, and set {variable} to its path"
    );
    let platform = format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH);
    let Some(&(_, sha256)) = library.sha256.iter().find(|(known, _)| *known == platform) else {
        bail!("no build of {package} is pinned for {platform}\n{by_hand}")
    };
    let name = Path::new(Path::new(member).file_name().unwrap_or_default());
    let path =
        store.cache.join("runtimes").join(format!("{package}-{version}-{platform}")).join(name);
    let intact = || files::sha256_of_file(&path).is_ok_and(|actual| actual == sha256);
    if intact() {
        return Ok(path);
    }
    if let Some(found) = store.searched(name, Some(sha256)) {
        return Ok(std::path::absolute(found)?);
    }
    if let Some(installed) = installed(member, sha256) {
        return Ok(installed);
    }
    if store.offline {
        return Err(NotCached { package, version, help: by_hand }.into());
    }
    let _lock = download::lock(&path)?;
    if !intact() {
        console::say(&format!("fetching {package} {version} with pip"));
        unpack(library, sha256, &path)
            .map_err(|cause| anyhow!("cannot fetch {package} {version}: {cause:#}\n{by_hand}"))?;
        console::say(&format!("unpacked {} and checked its sha256", path.display()));
    }
    Ok(path)
}

/// The Python of the virtual environment that `runner` is installed in, and the one on the path.
fn pythons() -> Vec<PathBuf> {
    let beside = std::env::current_exe().map(|runner| runner.with_file_name("python3"));
    beside.into_iter().filter(|python| python.is_file()).chain(["python3".into()]).collect()
}

/// The pinned library, if it is among a Python's packages. None of those is imported.
fn installed(member: &str, sha256: &str) -> Option<PathBuf> {
    pythons().into_iter().find_map(|python| {
        let mut command = Command::new(python);
        command.args(["-c", "import sys; print(*sys.path, sep='\\n')"]).stdin(Stdio::null());
        let folders = String::from_utf8(command.output().ok()?.stdout).ok()?;
        let paths = folders.lines().map(|folder| Path::new(folder).join(member));
        let mut paths = paths.filter(|path| path.is_absolute());
        paths.find(|path| files::sha256_of_file(path).is_ok_and(|actual| actual == sha256))
    })
}

fn unpack(library: &NativeLibrary, sha256: &str, path: &Path) -> Result<()> {
    // A fixed name, so that a killed run leaves nothing that the next does not clear.
    let folder = path.with_file_name("wheel");
    let _ = fs::remove_dir_all(&folder);
    let read = pip_download(library, &folder).and_then(|()| {
        let wheel = fs::read_dir(&folder)?.next().context("pip saved no wheel")??.path();
        let mut bytes = Vec::new();
        zip::ZipArchive::new(File::open(wheel)?)?
            .by_name(library.member)?
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    });
    let _ = fs::remove_dir_all(&folder);
    let bytes = read?;
    let actual = files::sha256(&bytes);
    if actual != sha256 {
        bail!("{} has sha256 {actual}, not the pinned {sha256}", library.member);
    }
    files::write_atomically(path, &bytes)
}

fn pip_download(library: &NativeLibrary, folder: &Path) -> Result<()> {
    let modules = pythons().into_iter().map(|python| (python, &["-m", "pip"][..]));
    let programs = ["pip3", "pip"].map(|pip| (pip.into(), &[][..]));
    for (program, arguments) in modules.chain(programs) {
        let mut command = Command::new(program);
        // Nothing is installed, so the user's rules for installing do not apply.
        command.env("PIP_REQUIRE_VIRTUALENV", "0").env("PIP_CONSTRAINT", "/dev/null");
        command.args(arguments).args(["download", "--no-deps", "--only-binary=:all:"]);
        // The library does not use Python, so ask for one fixed wheel whatever Python is here.
        command.arg("--python-version=3.11");
        command.arg(format!("--platform={}_{}", library.wheel_platform, std::env::consts::ARCH));
        command.arg("--dest").arg(folder).arg(format!("{}=={}", library.package, library.version));
        let output = match command.stdin(Stdio::null()).output() {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            output => output?,
        };
        let complaint = String::from_utf8_lossy(&output.stderr);
        if output.status.success() {
            return Ok(());
        } else if !complaint.contains("No module named pip") {
            bail!(
                "pip said: {}",
                complaint
                    .lines()
                    .rfind(|line| line.starts_with("ERROR"))
                    .unwrap_or(complaint.trim())
            );
        }
    }
    bail!("pip is not installed")
}
