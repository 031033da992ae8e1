//! The source `text`: sentences in, and ids, masks and type ids out. Start at [`Sentences`].

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use rayon::prelude::*;

use super::homes::Homes;
use super::retrieval;
use super::texts::{Text, TextTruth, Texts, quote};
use crate::input::conventions::{Similarity, TextRules, refuse_contradiction};
use crate::input::encoder::{Encoder, Encoding};
use crate::task::Preparation;
use crate::task::infer::keys::settings::{Columns, InputKeys, PoolingSetting, Settings};
use crate::text::word;
use crate::value::{Dim, Remark, Tensor, TensorInfo};

/// What a worker that does not describe its inputs is given.
pub const USUAL_INPUTS: [&str; 3] = ["input_ids", "attention_mask", "token_type_ids"];

const USUAL_CANDIDATES: usize = 20;

pub struct Sentences {
    /// Each with how many of its first tokens are left out of its vector.
    encodings: Vec<(Encoding, usize)>,
    pad_id: u32,
    /// What each of the model's inputs is for, and its form.
    inputs: Vec<(Role, TensorInfo)>,
    /// The length to which every item is padded, if the model fixes one.
    length: Option<usize>,
    /// Each item's row and its text.
    pub names: Vec<String>,
    pub truth: TextTruth,
    /// Whether each row is two items, the first sentence of a pair and then the second.
    pub has_split_pairs: bool,
    /// The model's own, with the spec's settings in place of any that it has.
    pub rules: TextRules,
    document_prompt: Option<String>,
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
        let outputs = &context.signature.outputs;
        let gives_scores = !outputs.is_empty()
            && outputs.iter().all(|own| own.shape.last() == Some(&Dim::Fixed(1)));
        let candidates = settings.candidates.or(gives_scores.then_some(USUAL_CANDIDATES));
        let candidates = candidates.filter(|_| input.documents.is_some());
        let is_search = input.documents.is_some() && candidates.is_none();
        let has_pairs = input.query.is_some() || matches!(settings.column, Some(Columns::Pair(_)));
        let mut rules = rules(settings, homes, length, outputs, is_search || has_pairs)?;
        let document_prompt =
            (is_search || input.query.is_some()).then(|| take_search_prompts(&mut rules, settings));
        let tokenizer = context.sources.file("tokenizer").context("there is no tokenizer")?;
        let max_length = rules.max_length.as_ref().map(|(length, _)| *length);
        let encoder = Encoder::read(tokenizer, max_length, rules.cuts_start)?;
        refuse_contradiction(tokenizer, &rules.tokenizer_settings)?;
        if max_length.is_none() && encoder.states_length {
            rules.max_length = Some((encoder.max_length, "tokenizer.json".into()));
        }
        let Texts { items, truth } = match input.documents {
            Some(_) => retrieval::read(input, settings, candidates, context.sources)?,
            None => Texts::read(input, settings, !rules.pooling.is_empty(), context)?,
        };
        let mut sentences = Self {
            encodings: Vec::new(),
            pad_id: encoder.pad_id,
            inputs,
            length,
            names: Vec::new(),
            truth,
            has_split_pairs: has_pairs && !rules.pooling.is_empty(),
            rules,
            document_prompt,
        };
        let encodings: Vec<_> =
            items.par_iter().map(|text| sentences.encode(text, &encoder)).collect();
        sentences.encodings = encodings.into_iter().try_collect()?;
        sentences.names = items.into_iter().map(|text| text.name).collect();
        let cut = sentences.encodings.iter().filter(|(encoding, _)| encoding.was_cut).count();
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

    fn encode(&self, text: &Text, encoder: &Encoder) -> Result<(Encoding, usize)> {
        let prompt = self
            .document_prompt
            .as_ref()
            .filter(|_| text.is_document)
            .unwrap_or(&self.rules.prompt);
        let mut unpooled = 0;
        if self.rules.pools_without_prompt && !prompt.is_empty() {
            let alone = encoder.encode(&self.cased(prompt), None)?;
            unpooled = alone.ids.len() - usize::from(alone.ends_with_special_token);
        }
        let first = self.cased(&format!("{prompt}{}", text.first));
        let second = text.second.as_ref().map(|text| self.cased(text));
        let encoding = encoder.encode(&first, second.as_deref());
        Ok((encoding.with_context(|| format!("cannot tokenize {}", text.name))?, unpooled))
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
            self.document_prompt
                .as_ref()
                .filter(|own| *own != prompt)
                .map(|own| format!("for documents, the prompt {}", quote(own))),
            self.rules.lowers_case.then(|| "lower case".into()),
            max_length.as_ref().map(|(tokens, _)| format!("at most {tokens} tokens")),
            (!pooling.is_empty())
                .then(|| format!("{} pooling", pooling.iter().map(word).join(" and "))),
            dimensions.map(|count| format!("the first {count} dimensions")),
            (*similarity != Similarity::Cosine).then(|| format!("{} similarity", word(similarity))),
        ];
        steps.into_iter().flatten().collect()
    }

    /// The length to which these items are padded, to go into one call.
    pub fn common_length(&self, items: &[usize]) -> Result<usize> {
        let lengths = items.iter().map(|&item| self.encodings[item].0.ids.len());
        let has_mask = self.inputs.iter().any(|(role, _)| *role == Role::Mask);
        if self.length.is_none() && !has_mask && !lengths.clone().all_equal() {
            bail!(
                "the model takes no attention mask, so padding would change its answers\n\
                 help: export it with one, or remove `batch`"
            );
        }
        Ok(lengths.max().unwrap_or(0))
    }

    /// The tensors of one item. A model that fixes its batch size gets the item that many times.
    pub fn tensors(&self, item: usize, length: Option<usize>) -> Result<(Vec<Tensor>, Lengths)> {
        let &(ref encoding, unpooled) = &self.encodings[item];
        let tokens = encoding.ids.len();
        let padded = self.length.or(length).unwrap_or(tokens);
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
        Ok((tensors, Lengths { start, tokens, padded, unpooled }))
    }
}

/// The model's own rules, under the spec's settings and the length that the graph fixes.
fn rules(
    settings: &Settings,
    homes: &Homes,
    fixed_length: Option<usize>,
    outputs: &[TensorInfo],
    needs_vectors: bool,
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
        None if gives_vectors && needs_vectors => {}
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

/// Gives the rules the prompt for queries, and returns that for documents. They are found by the
/// names under which sentence-transformers looks.
fn take_search_prompts(rules: &mut TextRules, settings: &Settings) -> String {
    let named = |names: &[&str]| {
        let own =
            names.iter().find_map(|&name| rules.prompts.get(name).filter(|own| !own.is_empty()));
        settings.prompt.as_ref().or(own).unwrap_or(&rules.prompt).clone()
    };
    let for_documents = named(&["document", "passage", "corpus"]);
    rules.prompt = named(&["query"]);
    settings.document_prompt.clone().unwrap_or(for_documents)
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
