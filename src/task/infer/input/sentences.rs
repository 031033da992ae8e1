//! The source `text`: sentences in, and ids, masks and type ids out. Start at [`Sentences`].

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;

use super::homes::Homes;
use crate::input::conventions::{Similarity, TextRules, refuse_contradiction};
use crate::input::corpus;
use crate::input::encoder::{Encoder, Encoding};
use crate::spec::Source;
use crate::task::infer::keys::settings::{Columns, InputKeys, PoolingSetting, Settings};
use crate::task::{Found, Preparation};
use crate::text::{clipped, word};
use crate::value::{Dim, Remark, Tensor, TensorInfo};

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
    /// The model's own, with the spec's settings in place of any that it has.
    pub rules: TextRules,
    /// How many of a text's first tokens are left out of its vector.
    unpooled: usize,
}

/// How much of an item's tensors is text.
#[derive(Clone, Copy)]
pub struct Lengths {
    /// How much padding comes before the text.
    pub start: usize,
    pub tokens: usize,
    pub padded: usize,
    /// How many of the text's first tokens are a prompt that is left out of its vector.
    pub unpooled: usize,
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
        homes: &Homes,
        context: &mut Preparation,
    ) -> Result<Self> {
        let inputs = with_roles(inputs)?;
        let length = inputs.iter().find_map(|(_, info)| match info.shape.last() {
            Some(&Dim::Fixed(length)) => Some(length),
            _ => None,
        });
        let mut rules = rules(settings, homes, length, &context.signature.outputs)?;
        let tokenizer = context.sources.file("tokenizer").context("there is no tokenizer")?;
        let max_length = rules.max_length.as_ref().map(|(length, _)| *length);
        let encoder = Encoder::read(tokenizer, max_length, rules.cuts_start)?;
        refuse_contradiction(tokenizer, &rules.tokenizer_settings)?;
        if max_length.is_none() && encoder.states_length {
            rules.max_length = Some((encoder.max_length, "tokenizer.json".into()));
        }
        let rows = read_rows(input, settings, context)?;
        let mut sentences = Self {
            encodings: Vec::new(),
            pad_id: encoder.pad_id,
            inputs,
            length,
            names: Vec::new(),
            answers: Vec::new(),
            has_split_pairs: !rules.pooling.is_empty() && rows[0].texts.len() == 2,
            rules,
            unpooled: 0,
        };
        if sentences.rules.pools_without_prompt && !sentences.rules.prompt.is_empty() {
            let prompt = encoder.encode(&sentences.cased(&sentences.rules.prompt), None)?;
            sentences.unpooled = prompt.ids.len() - usize::from(prompt.ends_with_special_token);
        }
        for row in rows {
            sentences.add(row, &encoder)?;
        }
        let cut = sentences.encodings.iter().filter(|encoding| encoding.was_cut).count();
        if cut > 0 {
            let [all, tokens] = [sentences.names.len(), encoder.max_length];
            let setter = sentences.source().with_context(|| {
                format!(
                    "{cut} of {all} texts have over {tokens} tokens, and no file of the model says \
                     how many it takes\nhelp: set `max_length`"
                )
            })?;
            context.notices.push(Remark::TextsCut { cut, all, tokens, setter }.into());
        }
        Ok(sentences)
    }

    fn add(&mut self, row: Row, encoder: &Encoder) -> Result<()> {
        let size = if self.has_split_pairs { 1 } else { 2 };
        for (texts, letter) in row.texts.chunks(size).zip(["a", "b"]) {
            let letter = if self.has_split_pairs { letter } else { "" };
            let quoted = texts.iter().map(|text| quote(text)).join(" and ");
            let name = format!("{quoted} (row {}{letter})", row.number);
            let first = self.cased(&format!("{}{}", self.rules.prompt, texts[0]));
            let second = texts.get(1).map(|text| self.cased(text));
            let encoding = encoder.encode(&first, second.as_deref());
            self.encodings.push(encoding.with_context(|| format!("cannot tokenize {name}"))?);
            self.names.push(name);
        }
        self.answers.push(row.answer);
        Ok(())
    }

    fn cased(&self, text: &str) -> String {
        if self.rules.lowers_case {
            return text.chars().flat_map(char::to_lowercase).collect();
        }
        text.into()
    }

    /// What says how long a text may be.
    pub fn source(&self) -> Option<String> {
        self.rules.max_length.as_ref().map(|(_, source)| source.clone())
    }

    /// Each thing that is done to a text and to its outputs, for the report.
    pub fn describe(&self) -> Vec<String> {
        let TextRules { prompt, pooling, similarity, max_length, dimensions, .. } = &self.rules;
        let steps = [
            (!prompt.is_empty()).then(|| format!("the prompt {}", quote(prompt))),
            self.rules.lowers_case.then(|| "lower case".into()),
            max_length.as_ref().map(|(tokens, _)| format!("at most {tokens} tokens")),
            (!pooling.is_empty())
                .then(|| format!("{} pooling", pooling.iter().map(word).join(" and "))),
            dimensions.map(|count| format!("the first {count} dimensions")),
            (*similarity != Similarity::Cosine).then(|| format!("{} similarity", word(similarity))),
        ];
        steps.into_iter().flatten().collect()
    }

    /// The tensors of one item. A model that fixes its batch size gets the item that many times.
    pub fn tensors(&self, item: usize) -> Result<(Vec<Tensor>, Lengths)> {
        let encoding = &self.encodings[item];
        let tokens = encoding.ids.len();
        let padded = self.length.unwrap_or(tokens);
        let start = if self.rules.pads_start { padded - tokens } else { 0 };
        let mut tensors = Vec::new();
        for (role, info) in &self.inputs {
            let outer = info.shape.iter().rev().skip(1).rev();
            let outer = outer.map(|dim| if let Dim::Fixed(size) = dim { *size } else { 1 });
            let shape = outer.chain([padded]).collect_vec();
            let count = info.dtype.bytes_for(&shape)? / info.dtype.size();
            let row = (0..padded).map(|at| match (role, at.checked_sub(start)) {
                (Role::Ids, Some(at)) if at < tokens => encoding.ids[at],
                (Role::Ids, _) => self.pad_id,
                (Role::Mask, Some(at)) => u32::from(at < tokens),
                (Role::TypeIds, Some(at)) if at < tokens => encoding.type_ids[at],
                (Role::Positions, Some(at)) => at as u32,
                _ => 0,
            });
            let values = row.cycle().take(count).map(f64::from);
            let tensor = Tensor::from_exact_values(info.dtype, shape, values);
            tensors.push(tensor.with_context(|| format!("the input `{}`", info.name))?);
        }
        Ok((tensors, Lengths { start, tokens, padded, unpooled: self.unpooled }))
    }
}

/// The model's own rules, under the spec's settings and the length that the graph fixes.
fn rules(
    settings: &Settings,
    homes: &Homes,
    fixed_length: Option<usize>,
    outputs: &[TensorInfo],
) -> Result<TextRules> {
    let mut rules = homes.for_input(settings).texts().map_err(|error| {
        anyhow!(
            "{error:#}\n\
             help: set `preprocess = false`, and give `pooling`, `max_length` and `prompt` yourself"
        )
    })?;
    // A cross-encoder may borrow the tokenizer of a model that pools.
    let gives_vectors = outputs.is_empty()
        || outputs.iter().any(|own| own.shape.len() != 2 || own.name.contains("embedding"));
    match &settings.pooling {
        Some(PoolingSetting::One(pooling)) => rules.pooling = vec![*pooling],
        Some(PoolingSetting::Joined(pooling)) => rules.pooling = pooling.clone(),
        Some(PoolingSetting::Switch(true)) if rules.pooling.is_empty() => bail!(
            "`pooling` is true, and no 1_Pooling/config.json is beside the model or its tokenizer\n\
             help: name the way in which the model was trained, such as \"mean\" or \"cls\""
        ),
        Some(PoolingSetting::Switch(true)) => {}
        // A pair needs a vector for each text. Otherwise every token's can be compared.
        None if gives_vectors && matches!(settings.column, Some(Columns::Pair(_))) => {}
        None | Some(PoolingSetting::Switch(false)) => rules.pooling.clear(),
    }
    rules.prompt = settings.prompt.clone().unwrap_or(rules.prompt);
    rules.similarity = settings.similarity.unwrap_or(rules.similarity);
    let of_spec = settings.max_length.map(|length| (length.get(), "`max_length`".to_owned()));
    let of_graph = fixed_length.map(|length| (length, "the model's shape".to_owned()));
    let limits = of_spec.or(rules.max_length).into_iter().chain(of_graph);
    rules.max_length = limits.min_by_key(|(length, _)| *length);
    Ok(rules)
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
        let options = |column| {
            let named = settings.column.is_some().then_some(column);
            corpus::Options::of(column).with_keys(named, settings.quoting)
        };
        let of_texts = columns.iter().map(|column| options(column)).collect_vec();
        let texts = read_columns(&file.path, &of_texts, room)?;
        let answers = truth.map(|column| {
            let options = corpus::Options { takes_numbers: true, ..options(column) };
            corpus::read_first(&file.path, options, texts[0].len())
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
) -> Result<Vec<Vec<String>>> {
    let mut length = wanted;
    loop {
        let read = |&column| corpus::read_first(path, column, length);
        let texts: Vec<Vec<String>> = columns.iter().map(read).try_collect()?;
        let has_text = |&row: &usize| {
            texts.iter().all(|column| column.get(row).is_some_and(|text| !text.trim().is_empty()))
        };
        if texts[0].len() < length || (0..length).filter(has_text).count() >= wanted {
            return Ok(texts);
        }
        length = length.saturating_mul(2);
    }
}
