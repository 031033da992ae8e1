//! Gathers a corpus's documents into the two files that workers read. Start at [`Corpus`].

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Settings;
use crate::input::corpus;
use crate::score::sheet::{check_slices, slice_name};
use crate::task::{Dataset, Preparation};
use crate::value::Remark;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Corpus {
    /// The documents in UTF-8, with nothing between them.
    pub text: PathBuf,
    /// The offset at which each document ends, as u64.
    pub ends: PathBuf,
    pub documents: usize,
    pub bytes: u64,
    /// Null and empty documents, which are not in `text`.
    pub skipped: u64,
}

/// What the column `by` says. Without one, it is empty.
#[derive(Default)]
pub struct Slicing {
    pub names: IndexSet<String>,
    /// Each document's slice, and its bytes.
    pub documents: Vec<(usize, usize)>,
}

impl Corpus {
    /// Reads the source `corpus`, up to `samples` documents.
    pub fn gather(
        by: Option<&str>,
        settings: &Settings,
        context: &mut Preparation,
    ) -> Result<Self> {
        let files = &context.sources.0["corpus"].files;
        let options =
            corpus::Options::of("text").with_keys(settings.column.as_deref(), settings.quoting);
        let most = settings.samples.map_or(usize::MAX, usize::from);
        let unwritable = || format!("cannot write in {}", context.folder.display());
        let mut writer = Writer::create(context.folder).with_context(unwritable)?;
        let mut slicing = Slicing::default();
        for file in files {
            if writer.corpus.documents == most {
                break;
            }
            let cells = by.map(|by| corpus::read_cells(&file.path, by, settings.quoting));
            let mut cells = cells.transpose().context("`by`")?.into_iter().flatten();
            corpus::read(&file.path, options, &mut |document| {
                if let Some(cell) = cells.next().filter(|_| !document.is_empty()) {
                    let (slice, _) = slicing.names.insert_full(slice_name(&cell));
                    slicing.documents.push((slice, document.len()));
                }
                writer.add(document).with_context(unwritable)?;
                let is_full = writer.corpus.documents == most;
                Ok(if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
            })?;
        }
        let corpus = writer.finish().with_context(unwritable)?;
        check_slices(slicing.names.iter())?;
        context.dataset = Dataset::new(slicing);
        if corpus.documents == 0 {
            bail!(
                "{} has no documents ({} null or empty)\nhelp: check the file, and `column`",
                files[0].path.display(),
                corpus.skipped
            );
        }
        if settings.samples.is_some() && corpus.documents < most {
            context
                .notices
                .push(Remark::FewDocuments { wanted: most, found: corpus.documents }.into());
        }
        Ok(corpus)
    }
}

struct Writer {
    corpus: Corpus,
    text: BufWriter<File>,
    ends: BufWriter<File>,
}

impl Writer {
    fn create(folder: &Path) -> io::Result<Self> {
        let corpus = Corpus {
            text: folder.join("text"),
            ends: folder.join("ends"),
            documents: 0,
            bytes: 0,
            skipped: 0,
        };
        let text = BufWriter::new(File::create(&corpus.text)?);
        let ends = BufWriter::new(File::create(&corpus.ends)?);
        Ok(Self { corpus, text, ends })
    }

    fn add(&mut self, document: &str) -> io::Result<()> {
        if document.is_empty() {
            self.corpus.skipped += 1;
            return Ok(());
        }
        self.corpus.documents += 1;
        self.corpus.bytes += document.len() as u64;
        self.text.write_all(document.as_bytes())?;
        self.ends.write_all(&self.corpus.bytes.to_le_bytes())
    }

    fn finish(mut self) -> io::Result<Corpus> {
        self.text.flush()?;
        self.ends.flush()?;
        Ok(self.corpus)
    }
}
