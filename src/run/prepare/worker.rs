//! How one cell's workers are started and asked. Start at [`Worker`].

use std::path::Path;

use anyhow::{Result, anyhow};

use super::resolve::Files;
use super::{Job, Setting};
use crate::exec::{Affinity, Ending, Failure, Launch, Member, OnEvent, Round, RoundEvent};
use crate::protocol::{self, Action, Reply, Request};
use crate::spec::{Pin, Table, expand};
use crate::value::Setup;

const THREAD_VARIABLES: [&str; 5] = [
    "RAYON_NUM_THREADS",
    "CANDLE_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
];

/// All that it takes to start a fresh process of one cell.
pub struct Worker {
    pub launch: Launch,
    pub setup: Setup,
    crash_help: Option<&'static str>,
    /// The size of its model's files.
    pub model_bytes: u64,
    /// A server's client has a thread for each caller.
    has_one_thread: bool,
    /// Whether it is of the older revision, under `--base`.
    pub is_of_base: bool,
}

impl Worker {
    pub fn new(job: &Job, files: &Files, input: Table, setting: &Setting) -> Result<Self> {
        let plan = setting.plan;
        let Job { cell, needs, .. } = job;
        let threads = cell.label.threads();
        let folder = std::path::absolute(job.document.folder())?;
        let launch = Launch {
            command: command(&needs.command, &folder)?,
            env: environment(job, setting)?,
            folder,
            affinity: match &cell.run.pin {
                Pin::PerThread(pinned) => pinned.then_some(Affinity::Count(threads)),
                Pin::Cpus(cpus) => Some(Affinity::Cpus(cpus.clone())),
            },
            timeout: cell.run.timeout,
            memory_limit: cell.run.memory_limit,
            is_launcher: false,
        };
        let paths = files.model.iter().map(|(name, asset)| (name.clone(), asset.path.clone()));
        let setup = Setup {
            task: plan.spec.task.clone(),
            backend: job.backend.name.into(),
            threads,
            options: needs.options.clone(),
            files: paths
                .chain(files.library.iter().map(|path| ("library".into(), path.clone())))
                .collect(),
            input,
            seed: cell.run.seed,
        };
        let is_runtime = |name: &str| ["library", "delegate", "provider_library"].contains(&name);
        let model_assets = files.model.iter().filter(|(name, _)| !is_runtime(name));
        let model_files = model_assets.flat_map(|(_, asset)| &asset.files);
        let model_bytes = model_files.map(|file| file.size).sum();
        Ok(Self {
            launch,
            setup,
            crash_help: needs.crash_help,
            model_bytes,
            has_one_thread: threads == 1 && needs.server.is_none(),
            is_of_base: cell.label.base_of.is_some(),
        })
    }

    /// One of its processes, as a member of a round.
    pub fn member(&self, action: Action) -> Member {
        Member {
            launch: self.launch.clone(),
            request: Request { protocol: protocol::VERSION, action, setup: self.setup.clone() },
            expected_bytes: self.model_bytes,
            has_one_thread: self.has_one_thread,
        }
    }

    /// Asks a fresh worker alone, and takes what is wanted from its reply with `read`.
    pub fn ask<T>(
        &self,
        setting: &Setting,
        action: Action,
        read: impl FnOnce(Reply) -> Result<T>,
    ) -> Result<T, Failure> {
        let round = Round { members: vec![self.member(action)], seed: 0, with_probes: false };
        let mut ended = None;
        run_round(setting, &round, &mut |event| {
            if let RoundEvent::Ended { ending, .. } = event {
                ended = Some(ending);
            }
        })?;
        self.read(*ended.ok_or(anyhow!("the worker never ended"))?, read)
    }

    /// Takes what is wanted from one process's reply, and explains any failure.
    pub fn read<T>(
        &self,
        ending: Ending,
        read: impl FnOnce(Reply) -> Result<T>,
    ) -> Result<T, Failure> {
        let outcome = match (ending.reply, self.crash_help) {
            (Ok(reply), _) => read(reply).map_err(|error| ending.stderr.explain(error).into()),
            (Err(Failure::Crashed(reason)), Some(help)) => {
                Err(Failure::Crashed(format!("{reason}\nhelp: {help}")))
            }
            (Err(failure), _) => Err(failure),
        };
        // A failure is written to the journal long before the report is cleaned.
        outcome.map_err(Failure::without_secrets)
    }
}

/// Runs a round here, or through the launcher. It fails only if it is interrupted.
pub fn run_round(setting: &Setting, round: &Round, on_event: OnEvent) -> Result<()> {
    match &setting.options.launcher {
        Some(launcher) => launcher.run(round, setting.scratch.path(), on_event),
        None => round.run(on_event),
    }
}

fn command(words: &[String], folder: &Path) -> Result<Vec<String>> {
    let Some((program, arguments)) = words.split_first() else {
        return Ok(vec![std::env::current_exe()?.display().to_string(), "worker".into()]);
    };
    let program = expand(program)?;
    let program =
        if program.contains('/') { folder.join(program).display().to_string() } else { program };
    [Ok(program)].into_iter().chain(arguments.iter().map(|word| expand(word))).collect()
}

/// What the worker gets over our own environment. Later entries win.
fn environment(job: &Job, setting: &Setting) -> Result<Vec<(String, String)>> {
    let threads = job.cell.label.threads().to_string();
    let mut env: Vec<(String, String)> =
        THREAD_VARIABLES.map(|name| (name.into(), threads.clone())).into();
    // A shell that turned this off would make every thread count use one core.
    env.push(("TOKENIZERS_PARALLELISM".into(), "true".into()));
    env.extend(setting.options.offline.then(|| ("HF_HUB_OFFLINE".into(), "1".into())));
    env.extend(job.needs.env.iter().map(|&(name, value)| (name.into(), value.into())));
    for (name, value) in &job.cell.model.env {
        env.push((name.clone(), expand(&value.0)?));
    }
    // Only the variable is early enough: the library reports as it loads.
    env.push(("ORT_DISABLE_TELEMETRY".into(), "1".into()));
    env.push(("HF_HUB_DISABLE_TELEMETRY".into(), "1".into()));
    // Tells the Python helper that stdout is the protocol's.
    env.push(("RUNNER_WORKER".into(), "1".into()));
    let own = env.iter().rfind(|(name, _)| name == "PYTHONPATH").map(|(_, path)| path.clone());
    let inherited = own.or(std::env::var("PYTHONPATH").ok()).filter(|path| !path.is_empty());
    let checkout = setting.plan.base.as_ref().filter(|_| job.cell.label.base_of.is_some());
    let mut folders = vec![setting.scratch.python().display().to_string()];
    for folder in inherited.iter().flat_map(|path| path.split(':')) {
        // The older revision imports its own copy of a folder of the working tree.
        let older = checkout.and_then(|checkout| checkout.older_copy(Path::new(folder)));
        folders.extend(older.map(|older| older.display().to_string()));
        folders.push(folder.into());
    }
    env.push(("PYTHONPATH".into(), folders.join(":")));
    Ok(env)
}
