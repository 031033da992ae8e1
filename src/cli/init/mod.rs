//! `runner init`: a commented spec for some model files, which runs as it is.

mod model;
mod tensors;

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};

use crate::assets::Store;
use crate::exec::signals;
use crate::files;
use crate::report::Verdict;
use crate::run::Plan;
use crate::spec::Invalid;
use crate::value::TaskName;
use model::{Model, literal};

const SAMPLE_CORPUS: &str = include_str!("../../../templates/corpus.txt");

pub fn init(sources: &[String], name: &str, offline: bool) -> Result<Verdict> {
    signals::install()?;
    let stem = files::file_name(name.strip_suffix(".toml").unwrap_or(name));
    let (path, corpus) = (format!("{stem}.toml"), format!("{stem}.corpus.txt"));
    if Path::new(&path).symlink_metadata().is_ok() {
        return Err(Invalid::new(format!(
            "{path} exists, and init never overwrites\nhelp: choose another name with --name"
        ))
        .into());
    }
    let mut store = Store::from_environment(offline);
    let mut models = model::all(sources, &mut store)?;
    let task = models[0].task;
    let rest = match task {
        TaskName::Infer => tensors::inputs_and_parity(&mut models, &mut store)?,
        TaskName::Tokenize => format!(
            "[inputs.corpus]\n# A small sample. For figures that mean something, name your own Parquet, JSON lines,\n# CSV or text files: a file, a folder or a glob.\ncorpus = {}\n# column = \"text\"\n# samples = 100000\n{}",
            literal(&corpus),
            suggested_parity(&models, "give the same ids")
        ),
        TaskName::Generate => format!(
            "[inputs.prompt]\nprompt = \"The three most useful things to know about benchmarks are\"\nmax_new_tokens = 32\n# chat = true          # through the model's chat template\n{}",
            suggested_parity(&models, "be variants of one model")
        ),
        TaskName::SpeechTokens => models.chunks(2).fold("[inputs.sound]\nsynthetic_seconds = 10\n# audio = \"speech.wav\"   # in place of that\n".into(), |text, pair| {
            format!("{text}\n{}", parity(&pair[0], &pair[1]))
        }),
    };
    let text = spec(&models, &path, &rest);
    Plan::parse(Path::new(&path), text.clone())?;
    if task == TaskName::Tokenize && !Path::new(&corpus).exists() {
        create(&corpus, SAMPLE_CORPUS)?;
    }
    create(&path, &text)?;
    files::say(&format!("wrote {path}; run it with: runner {}", shlex::try_quote(&path)?));
    Ok(Verdict::Pass)
}

fn spec(models: &[Model], path: &str, rest: &str) -> String {
    let task = models[0].task;
    let run = match task {
        TaskName::Infer => {
            "warmup = 5             # untimed calls in each process\nduration = \"500ms\"     # or a number of calls, as `timed = 100`\nprocesses = 5          # intervals come from the spread between them"
        }
        _ => {
            "warmup = 1             # untimed calls in each process\ntimed = 3\nprocesses = 3          # intervals come from the spread between them"
        }
    };
    let tables = models
        .iter()
        .map(|model| format!("[models.{}]\n{}\n", model.key(), model.keys))
        .collect::<String>();
    format!(
        "# `runner {path}` measures this, and writes its report to reports/.\ntask = \"{task}\"\n\n[run]\n{run}\n\n\
         [matrix]\nthreads = \"powers-of-two\"   # up to the usable cores; or a list, such as [1, 4]\n\n\
         # The first model is the baseline.\n{tables}{rest}\n\
         # To gate on today's outputs, speed and memory, uncomment this, and run once with --bless.\n# [golden]\n"
    )
}

fn parity(reference: &Model, candidate: &Model) -> String {
    format!(
        "[[parity]]\nreference = {}\ncandidate = {}\n",
        toml::Value::from(&*reference.name),
        toml::Value::from(&*candidate.name)
    )
}

/// Nothing in two tokenizers' or language models' files says that they should agree.
fn suggested_parity(models: &[Model], condition: &str) -> String {
    let [first, second, ..] = models else { return String::new() };
    parity(first, second)
        .lines()
        .fold(format!("\n# If the two should {condition}:\n"), |text, line| {
            format!("{text}# {line}\n")
        })
}

fn create(path: &str, text: &str) -> Result<()> {
    let mut file = File::create_new(path).with_context(|| format!("cannot create {path}"))?;
    file.write_all(text.as_bytes())
        .inspect_err(|_| drop(std::fs::remove_file(path)))
        .with_context(|| format!("cannot write {path}"))
}
