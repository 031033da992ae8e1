//! Finds a spec's goldens, and says how each cell is held against them.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::files;
use crate::golden::{Goldens, Terms};
use crate::machine::Machine;
use crate::run::Options;
use crate::run::prepare::{Files, Plan, Setting};
use crate::spec::{Invalid, Key, expand};

/// Reads the spec's goldens, if the run uses any.
pub fn open_goldens(
    plan: &Plan,
    options: &Options,
    machine: &Machine,
) -> Result<Option<Goldens>, Invalid> {
    let Plan { spec, document, .. } = plan;
    if spec.golden.is_none() && options.bless {
        let problem = Key::default().problem("--bless needs a [golden] table");
        let help = "add `[golden]` with `path = \"golden/name.json\"`";
        return Err(document.invalid([problem.help(help)]));
    }
    let Some(keys) = spec.golden.as_ref().filter(|_| !options.no_golden) else { return Ok(None) };
    let path = golden_path(plan)?;
    let may_replace = options.bless && plan.jobs.iter().all(|job| job.chosen);
    let mut goldens =
        Goldens::open(path, keys, plan.task, &options.platform(machine), may_replace)?;
    goldens.rename_cells(|id| plan.paths.in_text(id));
    Ok(Some(goldens))
}

/// Where the golden outputs are, or would be.
pub fn golden_path(plan: &Plan) -> Result<PathBuf, Invalid> {
    let Plan { spec, document, .. } = plan;
    let key = Key::of(&["golden", "path"]);
    let path = match spec.golden.as_ref().and_then(|keys| keys.path.as_ref()) {
        Some(path) => {
            expand(path).map_err(|cause| document.invalid([key.problem(cause.to_string())]))?
        }
        None => format!("golden/{}.json", files::file_name(&spec.name)),
    };
    Ok(document.base(&key).join(path))
}

/// By the id of each cell that has goldens.
pub fn terms<'a>(setting: &Setting<'a>) -> HashMap<&'a str, Terms<'a>> {
    let mut terms = HashMap::new();
    for (&index, files) in &setting.resolved.jobs {
        let job = &setting.plan.jobs[index];
        if job.cell.model.golden != Some(false) {
            let assets = files.as_ref().map(Files::hashes).unwrap_or_default();
            let own = Terms { rule: job.golden_rule.as_ref(), bands: job.bands, assets };
            terms.insert(job.cell.label.id.as_str(), own);
        }
    }
    terms
}
