//! Documents from Parquet, JSON lines, CSV and plain text. Start at [`read`].
//!
//! Readers stream: each hands one document at a time to a [`Sink`], which says when to stop.

mod csv;
mod lines;
mod parquet;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, bail};

/// What a folder is searched for. A bare `.json` there is usually a description of the data.
pub const ENDINGS: &[&str] = &[
    ".parquet",
    ".jsonl",
    ".jsonl.gz",
    ".jsonl.zst",
    ".ndjson",
    ".ndjson.gz",
    ".ndjson.zst",
    ".json.gz",
    ".json.zst",
    ".csv",
    ".csv.gz",
    ".csv.zst",
    ".tsv",
    ".tsv.gz",
    ".tsv.zst",
    ".txt",
    ".txt.gz",
    ".txt.zst",
];

/// Takes a document; a null arrives as an empty one.
pub type Sink<'a> = &'a mut dyn FnMut(&str) -> Result<ControlFlow<()>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Parquet,
    Json,
    Csv,
    Text,
}

impl Kind {
    pub fn of(path: &Path) -> Self {
        let name = path.to_string_lossy().to_lowercase();
        match name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next() {
            Some("parquet" | "parq" | "pq") => Self::Parquet,
            Some("jsonl" | "ndjson" | "json") => Self::Json,
            Some("csv" | "tsv") => Self::Csv,
            _ => Self::Text,
        }
    }
}

pub fn read(path: &Path, column: &str, sink: Sink) -> Result<()> {
    let read = File::open(path).map_err(Into::into).and_then(|file| match Kind::of(path) {
        Kind::Parquet => parquet::read(file, column, sink),
        Kind::Json => lines::json(decoded(file)?, column, sink),
        Kind::Csv => csv::read(decoded(file)?, column, sink),
        Kind::Text => lines::text(decoded(file)?, sink),
    });
    read.with_context(|| path.display().to_string())
}

/// Undoes gzip or zstd, whatever the file is called, then UTF-16 and any byte-order mark.
fn decoded(file: File) -> Result<impl BufRead> {
    let mut file = BufReader::new(file);
    let plain: Box<dyn Read> = match file.fill_buf()? {
        [0x1F, 0x8B, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
            let mut decoder = zstd::Decoder::with_buffer(file)?;
            // Large corpora are often packed with `zstd --long`.
            decoder.window_log_max(31)?;
            Box::new(decoder)
        }
        _ => Box::new(file),
    };
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    Ok(BufReader::with_capacity(1 << 16, decoder.utf8_passthru(true).strip_bom(true).build(plain)))
}

/// A NUL means a binary file, or UTF-16 without its mark, although it is valid UTF-8.
fn utf8(bytes: &[u8], line: u64) -> Result<&str> {
    match std::str::from_utf8(bytes) {
        Ok(text) if line > 1 || !bytes.contains(&0) => Ok(text),
        _ => bail!("line {line} is not UTF-8 text\nhelp: save the file as UTF-8"),
    }
}

/// The column's position: by its exact name, or else ignoring case and spaces around it.
fn find_column(names: &[&str], column: &str) -> Result<Option<usize>> {
    let matching = |same: &dyn Fn(&str) -> bool| {
        (0..names.len()).filter(|&at| same(names[at])).collect::<Vec<_>>()
    };
    let exact = matching(&|name| name == column);
    let found = if exact.is_empty() {
        matching(&|name| name.trim().to_lowercase() == column.trim().to_lowercase())
    } else {
        exact
    };
    if let [first, second, ..] = found[..] {
        bail!(
            "both `{}` and `{}` could be the column `{column}`\nhelp: rename one",
            names[first],
            names[second]
        );
    }
    Ok(found.first().copied())
}

fn no_column(names: &[&str], column: &str) -> anyhow::Error {
    let shown: Vec<String> =
        names.iter().take(100).map(|name| name.chars().take(60).collect()).collect();
    anyhow::anyhow!(
        "there is no column `{column}`\nhelp: set `column` to one of `{}`",
        shown.join("`, `")
    )
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn any_documents_come_back_from_csv_and_json_lines_and_any_cut_is_survived() {
        let mut rng = ChaCha8Rng::seed_from_u64(5);
        let scraps = ["a", "é", ",", ";", "\t", "\"", "\n", " ", "\\", "text", "😀"];
        for _ in 0..300 {
            let documents: Vec<String> = (0..rng.random_range(1..6))
                .map(|_| {
                    (0..rng.random_range(1..8)).map(|_| *scraps.choose(&mut rng).unwrap()).collect()
                })
                .collect();
            let (id, end) = (
                *["", "n,", "n;", "n\t"].choose(&mut rng).unwrap(),
                *["\n", "\r\n"].choose(&mut rng).unwrap(),
            );
            let rows =
                documents.iter().map(|text| format!("{id}\"{}\"\n", text.replace('"', "\"\"")));
            let table = format!("{id}text\n{}", rows.collect::<String>()).replace('\n', end);
            let json: String = documents
                .iter()
                .map(|text| serde_json::json!({ "text": text }).to_string() + end)
                .collect();
            let cut = rng.random_range(0..table.len().min(json.len()));

            let mut seen = Vec::new();
            let mut keep = |text: &str| {
                seen.push(text.to_owned());
                Ok(ControlFlow::Continue(()))
            };
            csv::read(table.as_bytes(), "text", &mut keep).unwrap();
            lines::json(json.as_bytes(), "text", &mut keep).unwrap();
            assert_eq!(seen, [&documents[..], &documents].concat(), "{table:?}");
            let _ =
                csv::read(&table.as_bytes()[..cut], "text", &mut |_| Ok(ControlFlow::Continue(())));
            let _ = lines::json(&json.as_bytes()[..cut], "text", &mut |_| {
                Ok(ControlFlow::Continue(()))
            });
        }
    }
}
