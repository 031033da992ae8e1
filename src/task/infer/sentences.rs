//! The source `text`: sentences in, and ids, masks and type ids out. Start at [`Sentences`].

use std::path::Path;

use anyhow::{Context, Result, bail};
use itertools::Itertools;

use super::keys::{Columns, InputKeys, Settings};
use crate::input::corpus;
use crate::input::encoder::{Encoder, Encoding};
use crate::spec::Source;
use crate::task::{Found, Preparation};
use crate::text::clipped;
use crate::value::{Dim, Notice, Remark, Tensor, TensorInfo};

/// What a worker that does not describe its inputs is given.
pub const USUAL_INPUTS: [&str; 3] = ["input_ids", "attention_mask", "token_type_ids"];

/// An item's name quotes this many characters of its text.
const QUOTED: usize = 80;

pub struct Sentences {
    encodings: Vec<Encoding>,
    pad_id: u32,
    /// What each of the model's inputs is for, and its form.
    inputs: Vec<(Role, TensorInfo)>,
    /// The length to which every item is padded, if the model fixes one.
    length: Option<usize>,
    /// Each item's row and its text.
    pub names: Vec<String>,
    /// The truth's column, with an entry for each row that is used.
    pub answers: Vec<String>,
    /// Whether each row is two items, the first sentence of a pair and then the second.
    pub has_split_pairs: bool,
}

/// How much of an item's tensors is text.
#[derive(Clone, Copy)]
pub struct Lengths {
    pub tokens: usize,
    pub padded: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Ids,
    Mask,
    TypeIds,
    Positions,
}

impl Sentences {
    /// Reads and encodes the corpus, for a model with these inputs.
    pub fn new(
        input: &InputKeys,
        settings: &Settings,
        inputs: Vec<TensorInfo>,
        context: &mut Preparation,
    ) -> Result<Self> {
        let inputs = with_roles(inputs)?;
        let length = inputs.iter().find_map(|(_, info)| match info.shape.last() {
            Some(&Dim::Fixed(length)) => Some(length),
            _ => None,
        });
        let max_length = settings.max_length.map(usize::from).into_iter().chain(length).min();
        let tokenizer = context.sources.file("tokenizer").context("there is no tokenizer")?;
        let encoder = Encoder::read(tokenizer, max_length)?;
        let rows = read_rows(input, settings, context)?;
        let mut sentences = Self {
            encodings: Vec::new(),
            pad_id: encoder.pad_id,
            inputs,
            length,
            names: Vec::new(),
            answers: Vec::new(),
            has_split_pairs: settings.pooling.is_some() && rows[0].texts.len() == 2,
        };
        for row in rows {
            sentences.add(row, &encoder)?;
        }
        let cut = sentences.encodings.iter().filter(|encoding| encoding.was_cut).count();
        if cut > 0 {
            let [all, tokens] = [sentences.names.len(), encoder.max_length];
            context.notices.push(Remark::TextsCut { cut, all, tokens }.into());
        }
        Ok(sentences)
    }

    fn add(&mut self, row: Row, encoder: &Encoder) -> Result<()> {
        let size = if self.has_split_pairs { 1 } else { 2 };
        for (texts, letter) in row.texts.chunks(size).zip(["a", "b"]) {
            let letter = if self.has_split_pairs { letter } else { "" };
            let quoted = texts.iter().map(|text| quote(text)).join(" and ");
            let name = format!("{quoted} (row {}{letter})", row.number);
            let encoding = encoder.encode(&texts[0], texts.get(1).map(String::as_str));
            self.encodings.push(encoding.with_context(|| format!("cannot tokenize {name}"))?);
            self.names.push(name);
        }
        self.answers.push(row.answer);
        Ok(())
    }

    /// The tensors of one item. A model that fixes its batch size gets the item that many times.
    pub fn tensors(&self, item: usize) -> Result<(Vec<Tensor>, Lengths)> {
        let encoding = &self.encodings[item];
        let tokens = encoding.ids.len();
        let padded = self.length.unwrap_or(tokens);
        let mut tensors = Vec::new();
        for (role, info) in &self.inputs {
            let outer = info.shape.iter().rev().skip(1).rev();
            let outer = outer.map(|dim| if let Dim::Fixed(size) = dim { *size } else { 1 });
            let shape = outer.chain([padded]).collect_vec();
            let count = info.dtype.bytes_for(&shape)? / info.dtype.size();
            let row = (0..padded).map(|at| match role {
                Role::Ids => encoding.ids.get(at).copied().unwrap_or(self.pad_id),
                Role::Mask => u32::from(at < tokens),
                Role::TypeIds => encoding.type_ids.get(at).copied().unwrap_or(0),
                Role::Positions => at as u32,
            });
            let values = row.cycle().take(count).map(f64::from);
            let tensor = Tensor::from_exact_values(info.dtype, shape, values);
            tensors.push(tensor.with_context(|| format!("the input `{}`", info.name))?);
        }
        Ok((tensors, Lengths { tokens, padded }))
    }
}

fn quote(text: &str) -> String {
    format!("“{}”", clipped(&text.split_whitespace().join(" "), QUOTED))
}

fn with_roles(inputs: Vec<TensorInfo>) -> Result<Vec<(Role, TensorInfo)>> {
    let roles = match &inputs[..] {
        [_] => Some(vec![Role::Ids]),
        _ => inputs.iter().map(|info| info.names().find_map(role)).collect(),
    };
    let usable = roles.filter(|roles| roles.iter().filter(|&&role| role == Role::Ids).count() == 1);
    let Some(roles) = usable else {
        bail!(
            "the names of the inputs `{}` do not tell which takes ids, a mask or type ids\n\
             help: feed the model with `npy`, or give its inputs the names `{}`",
            inputs.iter().map(|info| &info.name).join("`, `"),
            USUAL_INPUTS.join("`, `")
        );
    };
    Ok(roles.into_iter().zip(inputs).collect())
}

fn role(name: &str) -> Option<Role> {
    const WORDS: [(&str, Role); 6] = [
        ("mask", Role::Mask),
        ("type", Role::TypeIds),
        ("segment", Role::TypeIds),
        ("position", Role::Positions),
        ("ids", Role::Ids),
        ("token", Role::Ids),
    ];
    let name = name.to_lowercase();
    WORDS.into_iter().find(|(word, _)| name.contains(word)).map(|(_, role)| role)
}

struct Row {
    /// Its place among the corpus's rows, from 1.
    number: usize,
    /// One sentence, or a pair.
    texts: Vec<String>,
    answer: String,
}

/// The rows that have text, up to `samples`. There is at least one.
fn read_rows(
    input: &InputKeys,
    settings: &Settings,
    context: &mut Preparation,
) -> Result<Vec<Row>> {
    let Found { files, .. } = &context.sources.0["text"];
    let columns = settings.column.as_ref().map_or(vec!["text"], Columns::names);
    let truth = match &input.truth {
        Some(Source::Path(column)) => Some(column.as_str()),
        _ => None,
    };
    let most = settings.samples.map_or(usize::MAX, usize::from);
    let mut rows = Vec::new();
    let mut seen = 0;
    for file in files {
        let room = most - rows.len();
        if room == 0 {
            break;
        }
        if (columns.len() > 1 || truth.is_some())
            && corpus::Kind::of(&file.path) == corpus::Kind::Text
        {
            bail!(
                "{} is plain text, and has no columns\nhelp: use CSV, JSON lines or Parquet",
                file.path.display()
            );
        }
        let options = |column| corpus::Options {
            quoting: settings.quoting.unwrap_or(true),
            ..corpus::Options::of(column)
        };
        let of_texts = columns.iter().map(|column| options(column)).collect_vec();
        let texts = read_columns(&file.path, &of_texts, room, &mut context.notices)?;
        let answers = truth.map(|column| {
            let options = corpus::Options { takes_numbers: true, ..options(column) };
            corpus::read_first(&file.path, options, texts[0].len(), &mut context.notices)
        });
        let answers = answers.transpose().context("`truth`")?;
        for at in 0..texts[0].len() {
            if rows.len() == most {
                break;
            }
            seen += 1;
            let entry = |column: &Vec<String>| column.get(at).cloned().unwrap_or_default();
            let texts = texts.iter().map(entry).collect_vec();
            if texts.iter().all(|text| !text.trim().is_empty()) {
                let answer = answers.as_ref().map(entry).unwrap_or_default();
                rows.push(Row { number: seen, texts, answer });
            }
        }
    }
    if rows.is_empty() {
        bail!("{} has no text\nhelp: check the file, and `column`", files[0].path.display());
    }
    if seen > rows.len() {
        context.notices.push(Remark::EmptyRows { rows: seen - rows.len() }.into());
    }
    Ok(rows)
}

/// The start of each column, far enough to have `wanted` rows with text in all, or to the end.
fn read_columns(
    path: &Path,
    columns: &[corpus::Options],
    wanted: usize,
    notices: &mut Vec<Notice>,
) -> Result<Vec<Vec<String>>> {
    let mut length = wanted;
    loop {
        let mut of_this_try = Vec::new();
        let read = |&column| corpus::read_first(path, column, length, &mut of_this_try);
        let texts: Vec<Vec<String>> = columns.iter().map(read).try_collect()?;
        let has_text = |&row: &usize| {
            texts.iter().all(|column| column.get(row).is_some_and(|text| !text.trim().is_empty()))
        };
        if texts[0].len() < length || (0..length).filter(has_text).count() >= wanted {
            notices.extend(of_this_try);
            return Ok(texts);
        }
        length = length.saturating_mul(2);
    }
}
