//! The worker's side of the question `score`. Start at [`distributions`] and [`given_tokens`].

use std::collections::HashMap;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::model::{LanguageModel, Prediction, Tree};
use super::questions::Sequence;
use crate::value::{Dtype, Tensor};

/// A pass reads every weight once, so it should have about this many tokens to use them on.
const PASS_TOKENS: usize = 192;

/// The distribution from which each token would be drawn, after the prompt and those before it.
pub fn distributions(model: &mut dyn LanguageModel, sequence: &Sequence) -> Result<Tensor> {
    let Sequence { prompt_tokens, tokens } = sequence;
    check_length(model, sequence, "lower `context`")?;
    model.restart(prompt_tokens.len() + tokens.len())?;
    let given = [prompt_tokens, &tokens[..tokens.len() - 1]].concat();
    let Prediction { logprobs, .. } = model.predict(&given, tokens.len())?;
    let shape = vec![tokens.len(), logprobs.len() / tokens.len()];
    Tensor::from_values(Dtype::Float32, shape, logprobs.into_iter().map(f64::from))
}

/// The log-probabilities of each sequence's own tokens. What sequences start with alike is run once.
pub fn given_tokens(model: &mut dyn LanguageModel, sequences: &[Sequence]) -> Result<Vec<Tensor>> {
    for sequence in sequences {
        check_length(model, sequence, "use fewer `shots`, or shorter questions")?;
    }
    let shared = trunk(sequences).len();
    let mut scores = Vec::new();
    let mut rest = sequences;
    while !rest.is_empty() {
        let (pass, later) = rest.split_at(count_for_one_pass(rest, shared));
        // One long prompt goes through as any other does, in parts that bound its activations.
        let own = trunk(pass);
        let trunk = if own.len() > shared + PASS_TOKENS / 2 { own } else { &own[..shared] };
        scores.extend(score_pass(model, trunk, pass)?);
        rest = later;
    }
    Ok(scores)
}

fn check_length(model: &dyn LanguageModel, sequence: &Sequence, help: &str) -> Result<()> {
    if sequence.tokens.is_empty() || sequence.prompt_tokens.is_empty() {
        bail!("there are no tokens to score");
    }
    let length = sequence.prompt_tokens.len() + sequence.tokens.len();
    if length > model.context() {
        bail!(
            "there are {length} tokens to score, and the model's context is only {}\nhelp: {help}",
            model.context()
        );
    }
    Ok(())
}

/// What all prompts start with, short of any one's last token, whose prediction is needed.
fn trunk(sequences: &[Sequence]) -> &[u32] {
    let prompts = sequences.iter().map(|own| &own.prompt_tokens[..own.prompt_tokens.len() - 1]);
    let common = prompts.reduce(|common, prompt| {
        &common[..common.iter().zip(prompt).take_while(|(one, other)| one == other).count()]
    });
    common.unwrap_or_default()
}

/// Takes whole questions while they fit, and parts one only if it does not fit alone.
fn count_for_one_pass(sequences: &[Sequence], shared: usize) -> usize {
    let (mut count, mut tokens) = (0, 0);
    for question in sequences.chunk_by(|one, other| one.prompt_tokens == other.prompt_tokens) {
        let so_far = question.iter().scan(0, |sum, choice| {
            *sum += choice.tokens.len() - 1;
            Some(*sum)
        });
        let so_far = so_far.collect_vec();
        tokens += question[0].prompt_tokens.len() - shared + so_far[so_far.len() - 1];
        if tokens > PASS_TOKENS && count == 0 {
            return so_far.partition_point(|&sum| sum <= PASS_TOKENS).max(1);
        } else if tokens > PASS_TOKENS {
            break;
        }
        count += question.len();
    }
    count
}

fn score_pass(
    model: &mut dyn LanguageModel,
    trunk: &[u32],
    sequences: &[Sequence],
) -> Result<Vec<Tensor>> {
    let mut tree = Tree::default();
    let mut nodes = HashMap::new();
    let mut predictors = Vec::new();
    for Sequence { prompt_tokens, tokens } in sequences {
        let mut path = Vec::new();
        for &token in prompt_tokens[trunk.len()..].iter().chain(&tokens[..tokens.len() - 1]) {
            let node = *nodes.entry((path.last().copied(), token)).or_insert(tree.tokens.len());
            path.push(node);
            if node == tree.tokens.len() {
                tree.tokens.push(token);
                tree.paths.push(path.clone());
            }
        }
        predictors.push(path.split_off(path.len() - tokens.len()));
    }
    // More room empties the cache, so it grows in few steps.
    let kept = model.resume(trunk, (trunk.len() + tree.tokens.len()).next_multiple_of(512))?;
    if kept < trunk.len() {
        model.predict(&trunk[kept..], 1)?;
    }
    let wanted = predictors.iter().flatten().copied().sorted().dedup().collect_vec();
    let logprobs = model.predict_branches(&tree, &wanted)?;
    let rows: HashMap<_, _> =
        wanted.iter().zip(logprobs.chunks(logprobs.len() / wanted.len())).collect();
    let scores = sequences.iter().zip(predictors).map(|(Sequence { tokens, .. }, nodes)| {
        // A token outside the vocabulary has no probability, and the parent refuses NaN.
        let score = |(node, &token): (_, &u32)| {
            rows[node].get(token as usize).map_or(f64::NAN, |&own| own.into())
        };
        Tensor::from_values(Dtype::Float32, vec![tokens.len()], nodes.iter().zip(tokens).map(score))
    });
    scores.collect()
}
