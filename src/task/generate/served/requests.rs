//! What a server's client is given. Start at [`Requests`].

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::input::corpus;
use crate::task::Preparation;
use crate::task::generate::keys::{DEFAULT_SAMPLES, Settings};
use crate::task::generate::prompt::Prompt;
use crate::value::{Load, Objective, Table};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Requests {
    pub load: Load,
    /// For a search, which starts from that load: the highest to try.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub highest_load: Option<f64>,
    pub objective: Option<Objective>,
    pub shared_prefix: bool,
    pub prompt: Prompt,
    /// For the input `requests`, in place of the prompt.
    pub bodies: Option<Bodies>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Bodies {
    /// One JSON array of them all.
    pub file: PathBuf,
    /// So many of the first are answered alone, and compared.
    pub compared: usize,
}

impl Requests {
    pub fn new(prompt: Prompt, settings: &Settings, context: &Preparation) -> Result<Self> {
        let (load, highest_load) = settings.load();
        let mut bodies = None;
        if let Some(path) = context.sources.file("requests") {
            let all = read_bodies(path).with_context(|| path.display().to_string())?;
            if context.compares_outputs && settings.samples.is_none() && all.len() > DEFAULT_SAMPLES
            {
                bail!(
                    "{}: there are {} requests, and a check would see the answers to only {DEFAULT_SAMPLES}\n\
                     help: set `samples` to how many of them to compare",
                    path.display(),
                    all.len()
                );
            }
            let file = context.folder.join("requests.json");
            fs::write(&file, serde_json::to_vec(&all)?)?;
            let compared = settings.samples.map_or(DEFAULT_SAMPLES, usize::from).min(all.len());
            bodies = Some(Bodies { file, compared });
        }
        Ok(Self {
            load,
            highest_load,
            objective: settings.objective,
            shared_prefix: settings.shared_prefix,
            prompt,
            bodies,
        })
    }

    /// Two searches do the same work if they are of one kind and have one objective, whatever their ranges.
    pub fn describe_load(&self) -> String {
        let kind = if matches!(self.load, Load::Rate(_)) { "rate" } else { "number of callers" };
        match self.highest_load.and(self.objective) {
            Some(objective) => {
                format!("the highest {kind} that meets {}", serde_json::json!(objective))
            }
            None => self.load.to_string(),
        }
    }
}

fn read_bodies(path: &Path) -> Result<Vec<Table>> {
    let mut bodies = Vec::new();
    corpus::each_json_line(path, &mut |line| {
        bodies.push(body_of(line)?);
        Ok(())
    })?;
    if bodies.is_empty() {
        bail!("it has no request\nhelp: write one request's body on each line");
    }
    Ok(bodies)
}

fn body_of(line: Value) -> Result<Table> {
    // OpenAI's batch files, which vLLM reads too, wrap each body.
    let is_wrapped = line["url"].is_string() && line["body"].is_object();
    let body = if is_wrapped { &line["body"] } else { &line };
    if body["messages"].is_array() == body["prompt"].is_string() {
        bail!(
            "a request needs either a list `messages` or a text `prompt`\n\
             help: write the body of a request for a chat or a completion"
        );
    }
    if body["n"].as_u64().is_some_and(|answers| answers > 1) {
        bail!("`n` asks for several answers, whose tokens cannot be timed apart\nhelp: remove it");
    }
    Ok(body.as_object().cloned().unwrap_or_default())
}
