//! For parity of `generate`: has both sides score the reference's tokens, off the clock.

use std::collections::HashMap;

use anyhow::Result;
use serde::Deserialize;

use super::job::Plan;
use super::scratch::Scratch;
use super::trial::{Ready, Trial};
use crate::check::parity;
use crate::check::scores::Scores;
use crate::protocol::{Action, Reply, Score};
use crate::value::{Generation, Label, Output, RawScores, TensorDigest};

/// By the scoring cell's id, and the id of the cell whose tokens it scored.
pub type ScoreTable = HashMap<(String, String), Scores>;

pub fn scores(plan: &Plan, trials: &[Trial], scratch: &Scratch) -> ScoreTable {
    let labels: Vec<&Label> = plan.jobs.iter().map(|job| &job.cell.label).collect();
    let ready: HashMap<&str, &Ready> = trials
        .iter()
        .filter_map(|trial| Some((trial.job.cell.label.id.as_str(), trial.state.as_ref().ok()?)))
        .collect();
    let mut table = ScoreTable::new();
    for (reference, candidate) in
        plan.spec.parity.iter().flat_map(|parity| parity::pairs(parity, &labels))
    {
        let (Some(theirs), Some(ours)) =
            (ready.get(reference.id.as_str()), ready.get(candidate.id.as_str()))
        else {
            continue;
        };
        let Some(Output::Generate(generation)) = theirs.outputs.first() else { continue };
        for (label, side) in [(reference, theirs), (candidate, ours)] {
            let score = || {
                ask(side, generation, scratch).map_err(|error| format!("{}: {error:#}", label.id))
            };
            table.entry((label.id.clone(), reference.id.clone())).or_insert_with(score);
        }
    }
    table
}

fn ask(side: &Ready, generation: &Generation, scratch: &Scratch) -> Result<Option<TensorDigest>> {
    let action = Action::Score(Score {
        data: side.input.payload.clone(),
        prompt_tokens: generation.prompt_tokens.clone(),
        tokens: generation.generated_tokens.clone(),
        output_folder: scratch.empty_folder("output")?,
    });
    let Some(raw) =
        RawScores::deserialize(side.contact.ask(action, &|_| {}, Reply::output)?.0)?.logprobs
    else {
        return Ok(None);
    };
    let sha256 = scratch.blobs.put(raw.read()?.bytes())?;
    Ok(Some(TensorDigest {
        name: raw.name,
        dtype: raw.dtype,
        shape: raw.shape,
        sha256,
        quantization: None,
    }))
}
