//! Validates a cell's keys, and says which files and settings it reads. Start at [`wants`].

use anyhow::{Context, Result};
use itertools::Itertools;

use super::settings::{Columns, InputKeys, Numbers, Preprocess, Settings};
use crate::input::conventions::{AUDIO_FILES, OUTPUT_FILES, PICTURE_FILES, TEXT_FILES};
use crate::input::{audio, corpus, image};
use crate::spec::{ByName, Form, Keys, Problem, Sample, Source, Want};
use crate::task::functions;
use crate::task::infer::metrics::OF_QUALITY;

const ARRAYS: Form = Form::Items(&[".npy", ".npz"]);

/// The names under which the files beside these two sources are found.
pub const BESIDE_PREPROCESS: &str = "beside `preprocess`";
pub const BESIDE_TOKENIZER: &str = "beside `tokenizer`";

fn validate(input: &InputKeys, settings: &Settings, keys: &Keys) -> Result<(), Problem> {
    let is_beside_a_picture = input.image.is_some() && matches!(input.npy, Some(ByName::Named(_)));
    keys.one_of(&[
        ("image", input.image.is_some()),
        ("npy", input.npy.is_some() && !is_beside_a_picture),
        ("text", input.text.is_some()),
        ("table", input.table.is_some()),
        ("audio", input.audio.is_some()),
        ("random = true", input.random),
    ])?;
    validate_scoring(input, keys)?;
    if input.random && input.truth.is_some() {
        return Err(keys.key(&["truth"]).problem("random values have no `truth`"));
    }
    if input.has_rows() && matches!(input.truth, Some(Source::Download(_))) {
        let kind = if input.table.is_some() { "table" } else { "text" };
        return Err(keys
            .key(&["truth"])
            .problem(format!("for `{kind}`, `truth` is the name of a column")));
    }
    if settings.std.as_ref().is_some_and(|std| std.values().contains(&0.0)) {
        return Err(keys.key(&["std"]).problem("`std` must not be 0"));
    }
    if settings.range.iter().flat_map(ByName::values).any(|[least, most]| least > most) {
        return Err(keys.key(&["range"]).problem("`range` must give its least value first"));
    }
    refuse_unit_scale(settings, keys)
}

fn validate_scoring(input: &InputKeys, keys: &Keys) -> Result<(), Problem> {
    let has_truth = input.truth.is_some();
    let has_queries = input.text.is_some() && has_truth;
    let entries = input.score.as_deref().unwrap_or_default();
    let has_names = entries.iter().any(|entry| entry.function().is_none());
    for (key, is_set, is_met, need) in [
        ("skip_unlabelled", input.skip_unlabelled, has_truth, "a `truth`"),
        ("score", has_names, has_truth, "a `truth`"),
        ("by", input.by.is_some(), has_truth, "a `truth`"),
        ("normalize", input.normalize, has_truth, "a `truth` of transcripts"),
        (
            "ignore_index",
            input.ignore_index.is_some(),
            has_truth && input.image.is_some(),
            "a `truth` of masks",
        ),
        (
            "documents",
            input.documents.is_some(),
            has_queries,
            "queries as `text`, and qrels as `truth`",
        ),
        (
            "query",
            input.query.is_some(),
            has_queries && input.documents.is_none(),
            "`text` and a column of grades as `truth`, and no `documents`",
        ),
    ] {
        if is_set && !is_met {
            return Err(keys.key(&[key]).problem(format!("`{key}` needs {need}")).at_name());
        }
    }
    functions::check_score(entries, OF_QUALITY, keys)
}

/// torchvision and `transformers` write `mean` and `std` for pixels that were divided by 255.
fn refuse_unit_scale(settings: &Settings, keys: &Keys) -> Result<(), Problem> {
    let [mean, std] = [&settings.mean, &settings.std].map(|own| own.as_ref().map(Numbers::values));
    let is_small = |values: &[f64], neutral: f64| {
        values.iter().all(|value| value.abs() <= 1.0) && values.iter().any(|&own| own != neutral)
    };
    let small_mean = mean.is_some_and(|mean| is_small(mean, 0.0));
    if !small_mean && !std.is_some_and(|std| is_small(std, 1.0)) {
        return Ok(());
    }
    let right = |values: &[f64], is_small: bool| {
        let factor = if is_small { 255.0 } else { 1.0 };
        values.iter().map(|value| (value * factor * 1e4).round() / 1e4).join(", ")
    };
    let std = std.unwrap_or(&[1.0]);
    let key = if small_mean { "mean" } else { "std" };
    let problem = format!("`{key}` is on the scale of 0 to 1, and pixels run from 0 to 255");
    Err(keys.key(&[key]).problem(problem).help(format!(
        "write mean = [{}] and std = [{}]",
        right(mean.unwrap_or(&[0.0]), small_mean),
        right(std, std.iter().all(|value| value.abs() <= 1.0))
    )))
}

/// Lists the files that the keys name.
pub fn wants(input: &InputKeys, settings: &Settings, keys: &Keys) -> Result<Vec<Want>, Problem> {
    validate(input, settings, keys)?;
    let mut wants = Vec::new();
    match &input.npy {
        Some(ByName::All(source)) => wants.push(Want::new(keys, &["npy"], source.clone(), ARRAYS)),
        Some(ByName::Named(sources)) => {
            for (name, source) in sources {
                wants.push(Want::new(keys, &["npy", name], source.clone(), ARRAYS));
            }
        }
        None => {}
    }
    if let Some(source) = &input.image {
        wants.push(Want::new(keys, &["image"], source.clone(), Form::Items(image::ENDINGS)));
    }
    let of_items = [
        ("table", &input.table, corpus::ENDINGS),
        ("documents", &input.documents, corpus::ENDINGS),
        ("audio", &input.audio, audio::ENDINGS),
    ];
    for (key, source, endings) in of_items {
        wants.extend(
            source.clone().map(|source| Want::new(keys, &[key], source, Form::Items(endings))),
        );
    }
    wants.extend(input.functions().map(|function| functions::want(function, keys)));
    if let (Some(Preprocess::From(source)), Some(_)) = (&settings.preprocess, &input.audio) {
        let named = Want::new(keys, &["preprocess"], source.clone(), Form::Bundle(pick_recipe));
        wants.extend([named.beside(BESIDE_PREPROCESS, AUDIO_FILES), named]);
    }
    if let Some(source) = &settings.labels {
        wants.push(Want::new(keys, &["labels"], source.clone(), Form::File));
    }
    if let (Some(Preprocess::From(source)), Some(_)) = (&settings.preprocess, &input.image) {
        let named = Want::new(keys, &["preprocess"], source.clone(), Form::Bundle(pick_recipe));
        wants.extend([named.beside(BESIDE_PREPROCESS, PICTURE_FILES), named]);
    }
    if let Some(source) = &input.text {
        let Some(tokenizer) = &settings.tokenizer else {
            let problem = keys.key(&["text"]).problem("`text` needs a `tokenizer`");
            return Err(
                problem.help("name the model's tokenizer.json, or its folder or repository")
            );
        };
        let columns = settings.column.as_ref().map_or(vec!["text"], Columns::names);
        // Which rows count is not known here where they are queries.
        let has_queries = input.documents.is_some() || input.query.is_some();
        let sample = settings.samples.filter(|_| !has_queries).map(|rows| Sample {
            rows: rows.into(),
            columns: columns.into_iter().map(Into::into).collect(),
            quoting: settings.quoting.unwrap_or(true),
        });
        let text = Want::new(keys, &["text"], source.clone(), Form::Items(corpus::ENDINGS));
        wants.push(Want { sample, ..text });
        let named =
            Want::new(keys, &["tokenizer"], tokenizer.clone(), Form::Bundle(pick_tokenizer));
        wants.extend([named.beside(BESIDE_TOKENIZER, TEXT_FILES), named]);
    }
    if let Some(source) = input.truth.as_ref().filter(|own| !input.has_rows() && !is_folders(own)) {
        let form = if input.image.is_some() { Form::Items(image::ENDINGS) } else { Form::File };
        wants.push(Want::new(keys, &["truth"], source.clone(), form));
    }
    Ok(wants)
}

/// The files that are read if they lie beside the model.
pub fn files_beside_model(input: &InputKeys, settings: &Settings) -> &'static [&'static str] {
    if input.image.is_some() {
        PICTURE_FILES
    } else if input.text.is_some() {
        TEXT_FILES
    } else if input.audio.is_some() {
        AUDIO_FILES
    } else if input.npy.is_some() || input.table.is_some() || settings.detection.is_some() {
        OUTPUT_FILES
    } else {
        &[]
    }
}

fn is_folders(truth: &Source) -> bool {
    matches!(truth, Source::Path(word) if word == "folders")
}

fn pick_recipe(names: &[String]) -> Result<Vec<String>> {
    pick_first(names, &["preprocessor_config.json", "processor_config.json", "config.json"])
}

fn pick_tokenizer(names: &[String]) -> Result<Vec<String>> {
    pick_first(names, &["tokenizer.json"])
}

fn pick_first(names: &[String], wanted: &[&str]) -> Result<Vec<String>> {
    let found = wanted.iter().find(|wanted| names.iter().any(|name| name == *wanted));
    Ok(vec![found.with_context(|| format!("it has no {}", wanted.join(" or ")))?.to_string()])
}

/// The settings that a cell with this input does not read.
pub fn idle_settings(input: &InputKeys, settings: &Settings) -> Vec<&'static str> {
    let groups: [(bool, &[&str]); 10] = [
        (input.table.is_some(), &["columns"]),
        (input.audio.is_some(), &["sample_rate", "decode"]),
        (input.documents.is_some(), &["document_prompt", "candidates"]),
        (input.text.is_some() || input.table.is_some(), &["samples"]),
        (input.random, &["range"]),
        (input.has_rows() || input.truth.is_some(), &["quoting"]),
        (input.image.is_some() || input.npy.is_some(), &["mean", "std", "values"]),
        (
            input.image.is_some()
                || input.audio.is_some()
                || (input.text.is_some() && settings.forbids_preprocess()),
            &["preprocess"],
        ),
        (
            input.image.is_some(),
            &["fit", "crop_fraction", "interpolation", "antialias", "channels"],
        ),
        (
            input.text.is_some(),
            &["column", "tokenizer", "max_length", "prompt", "pooling", "similarity"],
        ),
    ];
    let idle = groups.into_iter().filter(|(are_read, _)| !are_read);
    idle.flat_map(|(_, names)| names).copied().collect()
}
