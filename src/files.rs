//! Reading and writing files the same way everywhere: whole or not at all, and in any
//! encoding that editors save.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const STAGED_PREFIX: &str = ".runner-staged-";

pub const MAX_JSON_BYTES: u64 = 1 << 30;

/// The SHA-256 of some bytes, in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The SHA-256 of a file, which is read a piece at a time.
pub fn sha256_of_file(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

/// A text that changes whenever the file does, and is cheaper to get than its hash.
pub fn stamp(path: &Path) -> String {
    format!("{:?}", fs::metadata(path).ok().map(|file| (file.len(), file.modified().ok())))
}

/// Gives a user's text file as UTF-8 bytes. With [`utf8`], this is the one way in which bytes
/// become text: a byte-order mark names the encoding, and a file without one is UTF-8.
pub fn decoder(file: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file)
}

/// A file holds something other than text.
#[derive(Debug, thiserror::Error)]
#[error("line {line} is not UTF-8 text\nhelp: save the file as UTF-8")]
pub struct NotText {
    line: u64,
}

/// Reads bytes from [`decoder`], which start on the line `first_line`.
///
/// A NUL on a file's first line is valid UTF-8, but means a binary file or unmarked UTF-16.
pub fn utf8(bytes: &[u8], first_line: u64) -> Result<&str, NotText> {
    if first_line == 1 && bytes.iter().take_while(|&&byte| byte != b'\n').contains(&0) {
        return Err(NotText { line: 1 });
    }
    std::str::from_utf8(bytes).map_err(|error| {
        let lines_before = bytes[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n');
        NotText { line: first_line + lines_before.count() as u64 }
    })
}

/// Reads a whole text file of at most `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let name = path.display();
    let check_size = |size: u64| {
        ensure!(
            size <= limit,
            "{name} is over the limit of {} for this kind of file\n\
             help: check that it is the right file, or make it smaller",
            bytesize::ByteSize(limit)
        );
        Ok(())
    };
    check_size(fs::metadata(path).map_or(0, |file| file.len()))?;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| decoder(file).take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    // A pipe states no size.
    check_size(bytes.len() as u64)?;
    match utf8(&bytes, 1) {
        Ok(text) => Ok(text.into()),
        Err(NotText { line }) => {
            bail!("{name}:{line}: this is not UTF-8 text\nhelp: save the file as UTF-8")
        }
    }
}

/// A reader's error, with the usual advice unless it has its own.
pub fn with_help(cause: &anyhow::Error, usual: &str) -> String {
    let cause = format!("{cause:#}");
    if cause.contains("\nhelp: ") { cause } else { format!("{cause}\nhelp: {usual}") }
}

/// A file that is complete on disk, but has not yet replaced its target.
pub struct Staged<'a> {
    file: NamedTempFile,
    target: &'a Path,
}

impl<'a> Staged<'a> {
    pub fn new(target: &'a Path, bytes: &[u8]) -> Result<Self> {
        let stage = || -> io::Result<NamedTempFile> {
            let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty());
            let folder = folder.unwrap_or(Path::new("."));
            fs::create_dir_all(folder)?;
            let mut file = tempfile::Builder::new()
                .prefix(STAGED_PREFIX)
                .permissions(Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            file.as_file_mut().write_all(bytes)?;
            file.as_file().sync_all()?;
            Ok(file)
        };
        Ok(Self {
            file: stage().with_context(|| format!("cannot write {}", target.display()))?,
            target,
        })
    }

    pub fn commit(self) -> Result<()> {
        let replaced = self.file.persist(self.target).map(drop).map_err(|failure| failure.error);
        replaced.with_context(|| format!("cannot write {}", self.target.display()))
    }
}

/// Keeps other runs from writing in `folder`, so that two runs' files are never mixed. It also
/// removes what a killed run had staged there.
///
/// Where the file system has no locks this gives `None`, and each file is still whole.
pub fn lock_folder(folder: &Path) -> Option<File> {
    let folder = Path::new(".").join(folder);
    fs::create_dir_all(&folder).ok()?;
    let lock = File::open(&folder).ok().filter(|folder| folder.lock().is_ok())?;
    for entry in fs::read_dir(&folder).ok()?.flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.strip_prefix(STAGED_PREFIX).is_some_and(|random| random.len() == 6) {
            let _ = fs::remove_file(entry.path());
        }
    }
    Some(lock)
}

/// Writes `path` whole or not at all, making its folder as needed.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    Staged::new(path, bytes)?.commit()
}

/// A user's text as one harmless file name. Different texts give different names.
pub fn file_name(text: &str) -> String {
    const LONGEST: usize = 160;
    let mut name = String::new();
    for (at, c) in text.char_indices() {
        if c.is_alphanumeric() || "_=+,@".contains(c) || (at > 0 && ".- ".contains(c)) {
            name.push(c);
        } else {
            name.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        }
    }
    if name.len() > LONGEST || name.is_empty() {
        name.truncate(name.floor_char_boundary(LONGEST));
        name += &sha256(text.as_bytes())[..12];
    }
    name
}

/// JSON that diffs well: one key a line, but a list of plain values on one line.
pub fn to_json(value: &impl Serialize) -> Result<String> {
    let mut text = String::new();
    write_json(&serde_json::to_value(value)?, 0, &mut text);
    Ok(text + "\n")
}

fn write_json(value: &Value, depth: usize, text: &mut String) {
    let (members, [open, close]): (Vec<_>, _) = match value {
        Value::Object(map) if !map.is_empty() => {
            (map.iter().map(|(key, value)| (Some(key), value)).collect(), ['{', '}'])
        }
        Value::Array(list) if list.iter().any(|item| item.is_object() || item.is_array()) => {
            (list.iter().map(|item| (None, item)).collect(), ['[', ']'])
        }
        plain => return text.push_str(&plain.to_string()),
    };
    text.push(open);
    for (index, (key, member)) in members.into_iter().enumerate() {
        text.push_str(if index == 0 { "\n" } else { ",\n" });
        text.push_str(&"  ".repeat(depth + 1));
        if let Some(key) = key {
            text.push_str(&format!("{}: ", Value::from(key.as_str())));
        }
        write_json(member, depth + 1, text);
    }
    text.push_str(&format!("\n{}{close}", "  ".repeat(depth)));
}

/// Reads a file of runner's own, which has one value on each line.
pub fn read_json_lines<T: serde::de::DeserializeOwned>(
    path: &Path,
) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let lines = io::BufRead::lines(io::BufReader::new(file));
    Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
}

/// Reads a committed JSON file, and names the usual ways in which one gets damaged.
pub fn read_json(path: &Path) -> Result<Value> {
    parse_json(path, &read_text(path, MAX_JSON_BYTES)?)
}

/// Like [`read_json`], for the text of the file at `path`.
pub fn parse_json(path: &Path, text: &str) -> Result<Value> {
    let name = path.display();
    if text.trim().is_empty() {
        bail!("{name} is empty");
    }
    let conflict =
        text.lines().position(|line| line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>"));
    if let Some(line) = conflict {
        bail!("{name}:{}: it has an unresolved merge conflict", line + 1);
    }
    match serde_json::from_str(text) {
        Ok(value) => Ok(value),
        Err(cause) if cause.is_eof() => bail!("{name} is truncated: {cause}"),
        Err(cause) => bail!("{name} is not valid JSON: {cause}"),
    }
}
