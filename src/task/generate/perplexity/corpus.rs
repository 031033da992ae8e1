//! A corpus as one text, and that text as windows of tokens. Start at [`Corpus`].

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use crate::input::corpus::{self, Kind};
use crate::task::Preparation;
use crate::task::generate::keys::Settings;
use crate::value::Remark;

const USUAL_CONTEXT: usize = 512;

/// No text has this many bytes to a token, on average.
const MOST_BYTES_A_TOKEN: usize = 64;

/// A text is tokenised a piece at a time, so that memory does not grow with it.
const PIECE_BYTES: usize = 16 << 10;
const PIECES_AT_ONCE: usize = 32;

/// This much of the text before a piece goes with it, so that it is not taken for a text's start.
const LEAD_BYTES: usize = 64;

/// Gives the ids of each text.
pub type Tokenizer<'a> = &'a mut dyn FnMut(Vec<String>) -> Result<Vec<Vec<u32>>>;

pub struct Corpus {
    /// The whole text, in UTF-8.
    path: PathBuf,
    pub bytes: usize,
    /// The number of tokens in a window.
    pub context: usize,
    pub most_windows: Option<usize>,
}

impl Corpus {
    /// Joins the documents, with a blank line between them. A plain text file is one document.
    pub fn write(settings: &Settings, preparation: &mut Preparation) -> Result<Self> {
        let context = settings.context.unwrap_or(USUAL_CONTEXT);
        let most_windows = settings.windows.map(usize::from);
        let enough =
            most_windows.unwrap_or(usize::MAX).saturating_mul(context * MOST_BYTES_A_TOKEN);
        let path = preparation.folder.join("corpus");
        let unwritable = || format!("cannot write {}", path.display());
        let mut text = BufWriter::new(File::create(&path).with_context(unwritable)?);
        let mut bytes = 0;
        let files = &preparation.sources.0["corpus"].files;
        for file in files {
            let is_by_line = Kind::of(&file.path) == Kind::Text;
            let mut separator = if bytes == 0 { "" } else { "\n\n" };
            let mut add = |part: &str| {
                if is_by_line || !part.is_empty() {
                    write!(text, "{separator}{part}").with_context(unwritable)?;
                    bytes += separator.len() + part.len();
                    separator = if is_by_line { "\n" } else { "\n\n" };
                }
                Ok(if bytes < enough { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            };
            let options = settings.corpus_options("text");
            corpus::read(&file.path, options, &mut add)?;
        }
        text.flush().with_context(unwritable)?;
        if bytes == 0 {
            bail!("{} has no text\nhelp: check the file, and `column`", files[0].path.display());
        }
        Ok(Self { path, bytes, context, most_windows })
    }

    /// Before it is tokenised. Few texts have over five bytes to a token.
    pub fn likely_windows(&self) -> usize {
        (self.bytes / 5 / self.context).min(self.most_windows.unwrap_or(usize::MAX))
    }

    /// Enough of the text for half a window, or a little less.
    pub fn beginning(&self) -> Result<String> {
        let mut bytes = Vec::new();
        File::open(&self.path)?.take(4 * self.context as u64).read_to_end(&mut bytes)?;
        Ok(bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).into())
    }

    pub fn windows(&self) -> Result<Windows<'_>> {
        Ok(Windows {
            corpus: self,
            file: File::open(&self.path)?,
            unread: Vec::new(),
            lead: String::new(),
            tokens: VecDeque::new(),
            start_token: None,
            given: 0,
            bytes_read: 0,
            tokens_read: 0,
        })
    }
}

/// A corpus's tokens in one vocabulary, cut as `llama-perplexity` cuts them.
pub struct Windows<'a> {
    corpus: &'a Corpus,
    file: File,
    /// What was read from the file, and is in no piece yet.
    unread: Vec<u8>,
    /// The end of the last piece.
    lead: String,
    /// Those that are in no window yet.
    tokens: VecDeque<u32>,
    start_token: Option<u32>,
    given: usize,
    bytes_read: usize,
    tokens_read: usize,
}

impl Windows<'_> {
    /// The next `count` windows, or as many as are left. Tokens that fill no window are dropped.
    pub fn next(&mut self, count: usize, tokenize: Tokenizer) -> Result<Vec<Vec<u32>>> {
        let context = self.corpus.context;
        let count = count.min(self.corpus.most_windows.map_or(count, |most| most - self.given));
        while self.tokens.len() < count * context && self.bytes_read < self.corpus.bytes {
            self.read_more(tokenize)?;
        }
        let mut windows = Vec::new();
        while windows.len() < count && self.tokens.len() >= context {
            let mut window = self.tokens.drain(..context).collect_vec();
            window[0] = self.start_token.unwrap_or(window[0]);
            windows.push(window);
        }
        self.given += windows.len();
        if self.given == 0 {
            bail!(
                "the corpus has {} tokens, and one window takes {context}\n\
                 help: give more text, or lower `context`",
                self.tokens.len()
            );
        }
        Ok(windows)
    }

    /// How many windows there will be, to judge by the text so far.
    pub fn expected_count(&self) -> usize {
        let tokens = self.tokens_read as f64 * self.corpus.bytes as f64 / self.bytes_read as f64;
        (tokens as usize / self.corpus.context).min(self.corpus.most_windows.unwrap_or(usize::MAX))
    }

    /// A remark, if there were fewer windows than the spec asked for.
    pub fn shortfall(&self) -> Option<Remark> {
        let wanted = self.corpus.most_windows.filter(|&wanted| wanted > self.given)?;
        Some(Remark::FewWindows { wanted, found: self.given })
    }

    fn read_more(&mut self, tokenize: Tokenizer) -> Result<()> {
        let is_first = self.bytes_read == 0;
        // The first two show which tokens the tokenizer puts before and after any text.
        let mut texts = vec![String::new(), "a".into()];
        while texts.len() < 2 * PIECES_AT_ONCE && self.bytes_read < self.corpus.bytes {
            let piece = self.next_piece()?;
            let whole = format!("{}{piece}", self.lead);
            let lead =
                whole[whole.floor_char_boundary(whole.len().saturating_sub(LEAD_BYTES))..].into();
            texts.extend([std::mem::replace(&mut self.lead, lead), whole]);
        }
        let ids = tokenize(texts)?;
        let before = common_length(&ids[0], &ids[1]);
        let after = ids[0].len() - before;
        let held = self.tokens.len();
        if is_first {
            self.start_token = ids[0][..before].first().copied();
            self.tokens.extend(&ids[0][..before]);
        }
        for (lead, whole) in ids[2..].iter().tuples() {
            let whole = &whole[..whole.len().saturating_sub(after)];
            self.tokens.extend(&whole[common_length(lead, whole)..]);
        }
        self.tokens_read += self.tokens.len() - held;
        Ok(())
    }

    fn next_piece(&mut self) -> Result<String> {
        let room = PIECE_BYTES - self.unread.len();
        (&self.file).take(room as u64).read_to_end(&mut self.unread)?;
        let text = self.unread.utf8_chunks().next().context("the corpus was cut short")?.valid();
        let is_last = self.bytes_read + text.len() == self.corpus.bytes;
        let piece = text[..if is_last { text.len() } else { seam(text) }].to_owned();
        if piece.is_empty() {
            bail!("the corpus was cut short");
        }
        self.unread.drain(..piece.len());
        self.bytes_read += piece.len();
        Ok(piece)
    }
}

/// The last place at which no usual tokenizer would join what lies on either side.
fn seam(text: &str) -> usize {
    let last = |is_seam: fn(char, char) -> bool| {
        let mut pairs = text.char_indices().rev().tuple_windows();
        pairs.find(|&((_, next), (_, previous))| is_seam(previous, next)).map(|((at, _), _)| at)
    };
    let after_a_word = last(|previous, next| previous.is_alphanumeric() && next == ' ');
    // Some scripts have no spaces.
    let after_a_line = || last(|previous, next| previous == '\n' && next.is_alphanumeric());
    after_a_word.or_else(after_a_line).unwrap_or(text.len())
}

fn common_length(one: &[u32], other: &[u32]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}
