//! How one cell's workers are started and asked. Start at [`Contact`].

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, anyhow};

use super::job::{Job, Plan};
use super::resolve::Files;
use super::scratch::Scratch;
use crate::backend::Setup;
use crate::exec::{self, Affinity, Crashed, Launch};
use crate::protocol::{self, Action, Reply, Request};
use crate::spec::{Pin, Table, expand};

const THREAD_VARIABLES: [&str; 5] = [
    "RAYON_NUM_THREADS",
    "CANDLE_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
];

pub struct Contact {
    pub launch: Launch,
    pub setup: Setup,
    crash_help: Option<&'static str>,
}

impl Contact {
    pub fn new(
        plan: &Plan,
        job: &Job,
        files: &Files,
        input: Table,
        scratch: &Scratch,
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
        };
        let paths = files.model.iter().map(|(name, asset)| (name.clone(), asset.path.clone()));
        let setup = Setup {
            task: plan.spec.task,
            backend: job.backend.name.into(),
            threads,
            options: needs.options.clone(),
            files: paths
                .chain(files.library.iter().map(|path| ("library".into(), path.clone())))
                .collect(),
            input,
            seed: cell.run.seed,
        };
        Ok(Self { launch, setup, crash_help: needs.crash_help })
    }

    /// Asks a fresh worker, and takes what is wanted from its reply with `read`.
    pub fn ask<T>(
        &self,
        action: Action,
        progress: &dyn Fn(&str),
        read: impl FnOnce(Reply) -> Result<T>,
    ) -> Result<T> {
        let request = Request { protocol: protocol::VERSION, action, setup: self.setup.clone() };
        let mut reply = Reply::default();
        let mut take = |line: &[u8]| {
            reply.take(line).map(|message| message.iter().for_each(|message| progress(message)))
        };
        match (
            exec::converse(
                &self.launch,
                (serde_json::to_string(&request)? + "\n").as_bytes(),
                &mut take,
            ),
            self.crash_help,
        ) {
            (Ok(stderr), _) => read(reply).map_err(|error| stderr.explain(error)),
            (Err(error), Some(help)) if error.is::<Crashed>() => {
                Err(anyhow!("{error}\nhelp: {help}"))
            }
            (Err(error), _) => Err(error),
        }
    }
}

fn command(words: &[String], folder: &Path) -> Result<Vec<OsString>> {
    let Some((program, arguments)) = words.split_first() else {
        return Ok(vec![std::env::current_exe()?.into(), "worker".into()]);
    };
    let program = expand(program)?;
    let program = if program.contains('/') { folder.join(program).into() } else { program.into() };
    [Ok(program)].into_iter().chain(arguments.iter().map(|word| Ok(expand(word)?.into()))).collect()
}

/// What the worker gets over our own environment. Later entries win.
fn environment(job: &Job, scratch: &Scratch) -> Result<Vec<(String, OsString)>> {
    let threads = job.cell.label.threads().to_string();
    let mut env: Vec<(String, OsString)> =
        THREAD_VARIABLES.map(|name| (name.into(), threads.clone().into())).into();
    // A shell that turned this off would make every thread count use one core.
    env.push(("TOKENIZERS_PARALLELISM".into(), "true".into()));
    for (name, value) in &job.cell.model.env {
        env.push((name.clone(), expand(&value.0)?.into()));
    }
    // Only the variable is early enough: the library reports as it loads.
    env.push(("ORT_DISABLE_TELEMETRY".into(), "1".into()));
    env.push(("HF_HUB_DISABLE_TELEMETRY".into(), "1".into()));
    // Tells the Python helper that stdout is the protocol's.
    env.push(("RUNNER_WORKER".into(), "1".into()));
    let own = env.iter().rfind(|(name, _)| name == "PYTHONPATH").map(|(_, path)| path.clone());
    let mut path = scratch.python().into_os_string();
    if let Some(rest) = own.or(std::env::var_os("PYTHONPATH")).filter(|rest| !rest.is_empty()) {
        path.extend([":".into(), rest]);
    }
    env.push(("PYTHONPATH".into(), path));
    Ok(env)
}
