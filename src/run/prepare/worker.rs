//! How one cell's workers are started and asked. Start at [`Worker`].

use anyhow::{Result, anyhow};

use super::program::{Program, put_on_python_path};
use super::resolve::Files;
use super::{Job, Setting, base};
use crate::exec::{Affinity, Ending, Failure, Launch, Member, OnEvent, Role, Round, RoundEvent};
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
        let program = Program::of(job, plan);
        // A server is started by its client, which is our own worker.
        let words = if job.backend.is_external() { &needs.command[..] } else { &[] };
        let starts_server = needs.server.is_some() && !needs.command.is_empty();
        let role = if starts_server { Role::ServersClient } else { Role::Worker };
        let launch = program.launch(words, role, cell.run.timeout)?;
        let launch = Launch {
            env: environment(job, launch.env, setting),
            affinity: match &cell.run.pin {
                Pin::PerThread(pinned) => pinned.then_some(Affinity::Count(threads)),
                Pin::Cpus(cpus) => Some(Affinity::Cpus(cpus.clone())),
            },
            memory_limit: cell.run.memory_limit,
            ..launch
        };
        let paths = files.model.iter().map(|(name, asset)| (name.clone(), asset.path.clone()));
        let setup = Setup {
            task: plan.spec.task.clone(),
            backend: job.backend.name.into(),
            threads,
            options: program.options(),
            files: paths
                .chain(files.library.iter().map(|path| ("library".into(), path.clone())))
                .collect(),
            input,
            seed: cell.run.seed,
        };
        let of_model = needs.wants.iter().filter(|want| !want.is_runtime());
        let model_files = of_model.flat_map(|want| &files.model[&want.name].files);
        let model_bytes = model_files.map(|file| file.size).sum();
        Ok(Self {
            launch,
            setup,
            crash_help: needs.crash_help,
            model_bytes,
            has_one_thread: threads == 1 && needs.server.is_none(),
            is_of_base: cell.label.is_older(),
        })
    }

    pub fn request(&self, action: Action) -> Request {
        Request { protocol: protocol::VERSION, stays: false, action, setup: self.setup.clone() }
    }

    /// A Python module that the binary carries, in the environment of this cell's model.
    pub fn of_module(&self, module: &str) -> Result<Self> {
        let command =
            vec![expand(crate::backend::external::USUAL_PYTHON)?, "-m".into(), module.into()];
        let launch = Launch { command, fence: None, memory_limit: None, ..self.launch.clone() };
        Ok(Self { launch, setup: self.setup.clone(), crash_help: None, ..*self })
    }

    /// One of its processes, as a member of a round.
    pub fn member(&self, action: Action) -> Member {
        Member {
            launch: self.launch.clone(),
            request: self.request(action),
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
            (Err(failure), _) if self.launch.fence.is_some() => {
                Err(failure.with_help(base::WHAT_IT_HAS))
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

/// What the worker gets over our own environment, where its model gives it `own`.
fn environment(job: &Job, own: Vec<(String, String)>, setting: &Setting) -> Vec<(String, String)> {
    let threads = job.cell.label.threads().to_string();
    let mut env: Vec<(String, String)> =
        THREAD_VARIABLES.map(|name| (name.into(), threads.clone())).into();
    // A shell that turned this off would make every thread count use one core.
    env.push(("TOKENIZERS_PARALLELISM".into(), "true".into()));
    env.extend(setting.options.offline.then(|| ("HF_HUB_OFFLINE".into(), "1".into())));
    env.extend(job.needs.env.iter().map(|&(name, value)| (name.into(), value.into())));
    env.extend(own);
    // Only the variable is early enough: the library reports as it loads.
    env.push(("ORT_DISABLE_TELEMETRY".into(), "1".into()));
    env.push(("HF_HUB_DISABLE_TELEMETRY".into(), "1".into()));
    // Tells the Python helper that stdout is the protocol's.
    env.push(("RUNNER_WORKER".into(), "1".into()));
    put_on_python_path(&mut env, setting.scratch.python().display().to_string());
    env
}
