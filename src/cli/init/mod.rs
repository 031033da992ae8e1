//! `runner init`: a commented spec for some model files, which runs as it is.

mod surroundings;

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Value, context};

use super::args::InitArgs;
use crate::assets::Store;
use crate::exec::signals;
use crate::report::Verdict;
use crate::run::{self, Options, Plan};
use crate::spec::{Invalid, placeholder};
use crate::task::{self, Starter, StarterData, StarterModel};
use crate::value::Signature;
use crate::{backend, console, files};

pub fn init(args: &InitArgs) -> Result<Verdict> {
    let InitArgs { name, offline, .. } = args;
    signals::install()?;
    let stem = files::file_name(name.strip_suffix(".toml").unwrap_or(name));
    let path = format!("{stem}.toml");
    if Path::new(&path).symlink_metadata().is_ok() {
        let help = "help: choose another name with --name";
        return Err(
            Invalid::new(format!("{path} exists, and init never overwrites\n{help}")).into()
        );
    }
    let mut store = Store::from_environment(*offline);
    let mut models = find_models(args, &mut store)?;
    let task = task::find(models[0].task).context("the models are for no task")?;
    let starter = task.starter().context("init has no spec for this task")?;
    for model in &mut models {
        model.companions = surroundings::companions(model, &starter, &mut store);
    }
    let data = surroundings::data(args, &starter, &mut store)
        .map_err(|cause| Invalid::new(format!("{cause:#}")))?;
    let sample =
        starter.sample.filter(|_| data.is_none()).map(|(ending, _)| format!("{stem}.{ending}"));
    let mut draft = Draft { path, sample, starter, models, data: None };
    if task.info().needs_signature {
        draft.describe_models(*offline)?;
    }
    draft.data = data;
    // What is written must be valid.
    draft.plan()?;
    if let Some((sample, (_, content))) = draft.sample.as_ref().zip(draft.starter.sample)
        && !Path::new(sample).exists()
    {
        create(sample, content)?;
    }
    let path = &draft.path;
    create(path, &draft.render()?)?;
    for note in draft.advice()["notes"].as_array().into_iter().flatten() {
        console::say(&format!("note: {}", note.as_str().unwrap_or_default()));
    }
    console::say(&format!("wrote {path}; run it with: runner {}", shlex::try_quote(path)?));
    Ok(Verdict::Pass)
}

/// At least one model, all of one task. With no source, they are the working folder's, or else
/// the built-in ones.
fn find_models(args: &InitArgs, store: &mut Store) -> Result<Vec<StarterModel>> {
    let sources = if args.models.is_empty() { model_files_here()? } else { args.models.clone() };
    let servers = sources.iter().filter(|source| backend::is_server(source)).count();
    if args.api_key_env.is_some() && servers != 1 {
        let help = "help: name one server, so that its key goes to no other";
        return Err(Invalid::new(format!("--api-key-env is for one server's key\n{help}")).into());
    }
    let mut models: Vec<StarterModel> = Vec::new();
    for source in &sources {
        let found = if backend::is_server(source) {
            backend::served_models(source, args.api_key_env.as_deref())
        } else {
            backend::recognise(source, store)
        };
        for mut model in found.map_err(|cause| Invalid::new(format!("{cause:#}")))? {
            if let Some(first) = models.first().filter(|first| first.task != model.task) {
                let mixed = format!(
                    "{source} is for the task `{}`, and {} for `{}`\n\
                     help: name the models of one task; a spec has only one",
                    model.task, first.name, first.task
                );
                return Err(Invalid::new(mixed).into());
            }
            model.name = unused_name(&model.name, &models);
            models.push(model);
        }
    }
    Ok(if models.is_empty() { backend::built_in_models() } else { models })
}

fn model_files_here() -> Result<Vec<String>> {
    let names =
        fs::read_dir(".")?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    let models = names.filter(|name| {
        !name.starts_with('.') && backend::FILE_ENDINGS.iter().any(|ending| name.ends_with(ending))
    });
    Ok(models.sorted().collect())
}

fn unused_name(name: &str, models: &[StarterModel]) -> String {
    let numbered = (2..).map(|number| format!("{name}-{number}"));
    let mut names = [name.to_owned()].into_iter().chain(numbered);
    names.find(|name| models.iter().all(|model| model.name != *name)).unwrap_or_default()
}

/// A spec that is not yet written.
struct Draft {
    path: String,
    /// The path of its sample input, if the task has one.
    sample: Option<String>,
    starter: Starter,
    models: Vec<StarterModel>,
    data: Option<StarterData>,
}

impl Draft {
    /// Asks each model for its signature. An optional one may have none to give.
    fn describe_models(&mut self, offline: bool) -> Result<()> {
        let plan = self.plan()?;
        let signatures = run::describe(&plan, &Options { offline, ..Options::default() })?;
        for (job, signature) in plan.jobs.iter().zip(signatures) {
            let name = &job.cell.label.model;
            let at = self.models.iter().position(|model| model.name == *name);
            let at = at.context("the spec has a model of its own")?;
            self.models[at].signature = match signature {
                Ok(signature) => Some(signature),
                Err(_) if job.cell.model.optional => None,
                Err(error) => Some(self.describe_in_python(at, offline).ok_or(error)?),
            };
        }
        Ok(())
    }

    /// Python's interpreter loads some TFLite files that the C API cannot. If so, the model moves there.
    fn describe_in_python(&mut self, at: usize, offline: bool) -> Option<Signature> {
        let model = &mut self.models[at];
        if model.backend != "tflite" && model.builtin.is_none() {
            return None;
        }
        model.backend = "worker";
        model.builtin = Some("litert");
        let plan = self.plan().ok()?;
        let signatures = run::describe(&plan, &Options { offline, ..Options::default() }).ok()?;
        let mut described = plan.jobs.iter().zip(signatures);
        described.find(|(job, _)| job.cell.label.model == self.models[at].name)?.1.ok()
    }

    fn advice(&self) -> serde_json::Value {
        (self.starter.advise)(&self.models, self.data.as_ref())
    }

    fn plan(&self) -> Result<Plan> {
        Ok(Plan::parse(Path::new(&self.path), self.render()?)?)
    }

    fn render(&self) -> Result<String> {
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder().trim_blocks(true).keep_trailing_newline(true).build()?,
        );
        environment.add_filter("key", key);
        environment.add_filter("quoted", quoted);
        environment.add_filter("literal", literal);
        environment.add_filter("unfilled", |text: &str| quoted(&placeholder::escape(text)));
        environment.add_template("spec", include_str!("../../../templates/init/spec.toml.j2"))?;
        let variables = context! {
            path => self.path.as_str(),
            sample => self.sample.as_deref(),
            task => self.models[0].task,
            models => Value::from(Serde(&self.models)),
            advice => Value::from(Serde(self.advice())),
            data => Value::from(Serde(&self.data)),
        };
        Ok(environment.render_str(self.starter.template, variables)?)
    }
}

/// A name as a TOML key.
fn key(name: &str) -> String {
    let table = toml::Table::from_iter([(name.to_owned(), 0.into())]);
    table.to_string().trim_end_matches(" = 0\n").into()
}

/// A text as a TOML string.
fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A path as a TOML string that a spec takes for just that path, with nothing to expand or fill.
fn literal(path: &str) -> String {
    let path = if path.starts_with('~') { format!("./{path}") } else { path.into() };
    quoted(&placeholder::escape(&path.replace("${", "$${")))
}

fn create(path: &str, text: &str) -> Result<()> {
    let mut file = File::create_new(path).with_context(|| format!("cannot create {path}"))?;
    file.write_all(text.as_bytes())
        .inspect_err(|_| drop(fs::remove_file(path)))
        .with_context(|| format!("cannot write {path}"))
}
