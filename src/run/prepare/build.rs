//! Runs each model's `build`, once for each way in which it is spelt. Start at [`build_all`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use indicatif::{HumanDuration, ProgressBar};
use itertools::Itertools;

use super::program::Program;
use super::{Job, Plan, base};
use crate::exec::{self, Failure, Launch, Role};
use crate::run::Options;
use crate::spec::{Key, Problem};
use crate::{assets, console, files};

const DEFAULT_TIMEOUT: Duration = Duration::from_hours(1);
/// How often a log, which can show no spinner, is told that a build is still at work.
const LOG_PERIOD: Duration = Duration::from_secs(30);

/// Builds the jobs at these places in the plan. Returns why each that failed did.
pub fn build_all(plan: &Plan, needed: &[usize], options: &Options) -> HashMap<usize, Failure> {
    let mut failures = HashMap::new();
    let mut builds: IndexMap<String, (Launch, Vec<usize>)> = IndexMap::new();
    // Where both revisions write one file outside the repository, the working tree's is left.
    for &index in needed.iter().sorted_by_key(|&&index| !plan.jobs[index].cell.label.is_older()) {
        match launch(&plan.jobs[index], plan, options) {
            Some(Ok(launch)) => {
                let name = format!("{:?}", (&launch.folder, &launch.command, &launch.env));
                builds.entry(name).or_insert((launch, Vec::new())).1.push(index);
            }
            Some(Err(error)) => {
                failures.insert(index, Failure::Failed(format!("its `build`: {error:#}")));
            }
            None => {}
        }
    }
    let mut made = Vec::new();
    for (number, (launch, sharers)) in (1..).zip(builds.values()) {
        if let Err(failure) = run(launch, &plan.jobs[sharers[0]], options.quiet) {
            failures.extend(sharers.iter().map(|&index| (index, failure.clone())));
        } else if number < builds.len() {
            let of_jobs = sharers.iter().flat_map(|&index| {
                model_files(&plan.jobs[index], plan).into_iter().map(move |path| (path, index))
            });
            made.extend(
                of_jobs.into_group_map().into_iter().map(|(path, jobs)| (Made::of(&path), jobs)),
            );
        }
    }
    for (file, jobs) in made.iter().filter(|(file, _)| file.was_replaced()) {
        let reason = format!(
            "{} was replaced by a later `build`\nhelp: have each build write files of its own",
            file.path.display()
        );
        failures.extend(jobs.iter().map(|&index| (index, Failure::Failed(reason.clone()))));
    }
    failures
}

fn launch(job: &Job, plan: &Plan, options: &Options) -> Option<anyhow::Result<Launch>> {
    let timeout = job.cell.model.build_timeout.map_or(DEFAULT_TIMEOUT, Duration::from);
    let launch = Program::of(job, plan).launch(&job.build()?, Role::Build, timeout);
    Some(launch.map(|mut launch| {
        launch.env.extend(options.offline.then(|| ("HF_HUB_OFFLINE".into(), "1".into())));
        launch
    }))
}

fn run(launch: &Launch, job: &Job, is_quiet: bool) -> Result<(), Failure> {
    let model = &job.cell.label.model;
    let say = |line: String| {
        if !is_quiet {
            console::say(&line);
        }
    };
    say(format!("building {model}: {}", console::command_line(&job.build().unwrap_or_default())));
    let spinner = if is_quiet { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
    let start = Instant::now();
    let mut next_line = LOG_PERIOD;
    let outcome = exec::build(launch, &mut |last_line| {
        let last_line = crate::text::clipped(&console::secrets::hide_all(last_line), 60);
        let message = format!("{model}, after {}: {last_line}", HumanDuration(start.elapsed()));
        spinner.set_message(console::label(&message));
        if spinner.is_hidden() && start.elapsed() >= next_line {
            say(format!("building {message}"));
            next_line += LOG_PERIOD;
        }
    });
    spinner.finish_and_clear();
    outcome.map_err(|error| {
        // A program that is missing fails even an optional model, whose build has not been tried.
        let failure = Failure::Failed(format!("{error:#}")).without_secrets();
        if job.cell.label.is_older() { failure.with_help(base::WHAT_IT_HAS) } else { failure }
    })
}

/// A model's file, as its build left it.
struct Made {
    path: PathBuf,
    stamp: String,
    sha256: Option<String>,
}

impl Made {
    fn of(path: &Path) -> Self {
        Self {
            path: path.into(),
            stamp: files::stamp(path),
            sha256: files::sha256_of_file(path).ok(),
        }
    }

    fn was_replaced(&self) -> bool {
        files::stamp(&self.path) != self.stamp && Self::of(&self.path).sha256 != self.sha256
    }
}

fn model_files(job: &Job, plan: &Plan) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for want in &job.needs.wants {
        let Some(path) = plan.local_path(job, want) else { continue };
        paths.extend(assets::listed(&path, want.form));
        paths.extend(assets::companions(&path, want.form));
    }
    paths
}

/// Refuses a build that reads an axis which nothing else of its model reads: each value's files
/// would replace the last one's.
pub fn check_own_files(jobs: &[Job]) -> Result<(), Problem> {
    let mut builds = HashMap::new();
    for job in jobs {
        let model = &job.cell.label.model;
        let key = Key::of(&["models", model]);
        if job.cell.model.build_timeout.is_some() && job.build().is_none() {
            let problem = key.join("build_timeout").problem("`build_timeout` needs a `build`");
            return Err(problem.at_name());
        }
        let sources = job.needs.wants.iter().map(|want| &want.source).collect_vec();
        let needs = (&sources, &job.needs.command, &job.needs.options, &job.cell.model.env);
        if *builds.entry((model, format!("{needs:?}"))).or_insert(job.build()) != job.build() {
            let problem = key.join("build").problem("each value's build would replace the last");
            return Err(
                problem.help("use the same axis in the model's path, as in \"m-{{ bits }}.onnx\"")
            );
        }
    }
    Ok(())
}
