//! How one cell's workers are started and asked. Start at [`Worker`].

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::plan::{Job, Plan};
use super::resolve::Files;
use super::scratch::Scratch;
use crate::exec::{self, Affinity, Crashed, Launch, Launcher};
use crate::machine::Machine;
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
    /// With the folder that it must share.
    launcher: Option<(Launcher, PathBuf)>,
}

impl Worker {
    pub fn new(
        plan: &Plan,
        job: &Job,
        files: &Files,
        input: Table,
        scratch: &Scratch,
        launcher: Option<&Launcher>,
    ) -> Result<Self> {
        let Job { cell, needs, .. } = job;
        let threads = cell.label.threads();
        let folder = std::path::absolute(plan.document.folder())?;
        let launch = Launch {
            command: command(&needs.command, &folder)?,
            env: environment(job, scratch)?,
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
        let launcher = launcher.map(|launcher| (launcher.clone(), scratch.path().into()));
        Ok(Self { launch, setup, launcher, crash_help: needs.crash_help })
    }

    /// Asks a fresh worker, and takes what is wanted from its reply with `read`.
    /// Under a launcher, also returns the machine that it ran on.
    pub fn ask<T>(
        &self,
        action: Action,
        progress: &dyn Fn(&str),
        read: impl FnOnce(Reply) -> Result<T>,
    ) -> Result<(T, Option<Machine>)> {
        let request = Request { protocol: protocol::VERSION, action, setup: self.setup.clone() };
        let mut reply = Reply::default();
        let on_line = &mut |line: &[u8]| {
            if let Some(message) = reply.take(line)? {
                progress(&message);
            }
            Ok(())
        };
        let ended = match &self.launcher {
            Some((launcher, shared)) => launcher
                .run(&self.launch, request, shared, on_line)
                .map(|(machine, stderr)| (Some(machine), stderr)),
            None => exec::run(&self.launch, &request, on_line).map(|stderr| (None, stderr)),
        };
        match (ended, self.crash_help) {
            (Ok((machine, stderr)), _) => {
                Ok((read(reply).map_err(|error| stderr.explain(error))?, machine))
            }
            (Err(error), Some(help)) if error.is::<Crashed>() => {
                Err(anyhow!("{error}\nhelp: {help}"))
            }
            (Err(error), _) => Err(error),
        }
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
fn environment(job: &Job, scratch: &Scratch) -> Result<Vec<(String, String)>> {
    let threads = job.cell.label.threads().to_string();
    let mut env: Vec<(String, String)> =
        THREAD_VARIABLES.map(|name| (name.into(), threads.clone())).into();
    // A shell that turned this off would make every thread count use one core.
    env.push(("TOKENIZERS_PARALLELISM".into(), "true".into()));
    for (name, value) in &job.cell.model.env {
        env.push((name.clone(), expand(&value.0)?));
    }
    // Only the variable is early enough: the library reports as it loads.
    env.push(("ORT_DISABLE_TELEMETRY".into(), "1".into()));
    env.push(("HF_HUB_DISABLE_TELEMETRY".into(), "1".into()));
    // Tells the Python helper that stdout is the protocol's.
    env.push(("RUNNER_WORKER".into(), "1".into()));
    let own = env.iter().rfind(|(name, _)| name == "PYTHONPATH").map(|(_, path)| path.clone());
    let mut path = scratch.python().display().to_string();
    if let Some(rest) = own.or(std::env::var("PYTHONPATH").ok()).filter(|rest| !rest.is_empty()) {
        path += &format!(":{rest}");
    }
    env.push(("PYTHONPATH".into(), path));
    Ok(env)
}
