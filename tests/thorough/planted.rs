//! However a run is split up, one planted fault fails it.

use nix::sys::signal::Signal;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::support::Project;
use crate::support::hung::{family_is_gone, signal, start_until_hung};

#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    WrongOutput,
    WrongInOneProcess,
    Slow,
}

/// A random spec, in which each model is held against `m0` for its output and its speed. The
/// fault is in one model, on one value of the axis `size`.
fn project(seed: u64, fault: Fault) -> Project {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    let model_count = rng.random_range(2..=3);
    let faulty_model = rng.random_range(1..model_count);
    let hanging_model = rng.random_range(0..model_count);
    let schedule = if rng.random() { "turns" } else { "processes" };
    let planted = match fault {
        Fault::None => "ms = 1",
        Fault::WrongOutput => "values = [1, 2.5]",
        // The third is for the process that replaces an interrupted second one.
        Fault::WrongInOneProcess => "log = 'calls', each_values = [[1, 2], [1, 2.5], [1, 2.5]]",
        Fault::Slow => "ms = 2",
    };
    let mut cases = ["{ ms = 1 }".to_owned(), "{ ms = 1.01 }".to_owned()];
    cases[rng.random_range(0..2)] = format!("{{ {planted}, is_planted = true }}");

    let mut head = format!(
        "run = {{ processes = 2, timed = 2, schedule = '{schedule}' }}\n\
         matrix.case = [0, 1]\nlimit = [{{ metric = 'speedup', min = 0.9 }}]\n"
    );
    let mut models = Vec::new();
    for model in 0..model_count {
        let mut keys = "options.case = '{{ case }}'\n".to_owned();
        if model > 0 {
            head += &format!("[[parity]]\nreference = 'm0'\ncandidate = 'm{model}'\n");
        }
        if model == faulty_model {
            keys += &format!("options.cases = [{}]\n", cases.join(", "));
        }
        if model == hanging_model {
            keys += &format!("options.hang_at = {}\n", rng.random_range(1..4));
        }
        models.push((format!("m{model}"), keys));
    }
    let models: Vec<_> = models.iter().map(|(name, keys)| (name.as_str(), keys.as_str())).collect();
    Project::scripted(&head, &models)
}

fn whole(project: &Project) -> Option<i32> {
    project.runner("spec.toml").status
}

fn in_shards(project: &Project, count: u64) -> Option<i32> {
    let mut reports = String::new();
    for index in 1..=count {
        project.runner(&format!("spec.toml --shard {index}/{count} --out parts"));
        reports += &format!(" parts/spec.shard-{index}-of-{count}.json");
    }
    project.runner(&format!("merge {reports}")).status
}

fn resumed(project: &Project) -> Option<i32> {
    signal(start_until_hung(project.write("may-hang", ""), ""), Signal::SIGTERM);
    family_is_gone(project);
    project.runner("spec.toml --resume").status
}

#[test]
fn a_whole_run_merged_shards_and_a_resumed_run_all_find_a_planted_fault() {
    let faults = [Fault::None, Fault::WrongOutput, Fault::WrongInOneProcess, Fault::Slow];
    for (seed, fault) in (0..12).zip(faults.into_iter().cycle()) {
        let expected = Some(i32::from(!matches!(fault, Fault::None)));
        let codes = [
            whole(&project(seed, fault)),
            in_shards(&project(seed, fault), 2 + seed % 3),
            resumed(&project(seed, fault)),
        ];

        assert_eq!(codes, [expected; 3], "seed {seed}, {fault:?}");
    }
}
