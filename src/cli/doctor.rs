//! `runner doctor`: what can run here, and what will disturb timings. It downloads nothing.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use indexmap::IndexMap;
use itertools::Itertools;

use crate::assets::{self, NotCached, Store};
use crate::backend::{self, Loader};
use crate::exec::signals;
use crate::machine::{self, Machine};
use crate::report::{Cell, Verdict};
use crate::run::{self, Options, Plan};
use crate::spec::expand;
use crate::text::{count, printable};

/// A runtime is usable if it runs one of these.
const PROBES: [(&str, &str, &[u8]); 2] = [
    ("LiteRT", "tflite", include_bytes!("../../specs/assets/tiny.tflite")),
    ("ONNX Runtime", "onnx", include_bytes!("../../specs/assets/tiny.onnx")),
];

pub fn doctor() -> Result<Verdict> {
    signals::install()?;
    let machine = Machine::this_one();
    let mut disturbances = machine::disturbances(&machine);
    disturbances.extend(
        cfg!(debug_assertions)
            .then(|| "this is a debug build of runner: build it with --release".into()),
    );
    let about = vec![
        format!("{}, {}", machine.cpu, count(machine.cores, "usable core")),
        format!("vector features: {}", machine.features.join(" ")),
        format!("platform: {}", machine.platform()),
    ];
    let sections = [
        ("Machine", about),
        ("Backends", backends()),
        ("Runtimes", PROBES.iter().map(probe).chain(python().map(Ok)).collect::<Result<_>>()?),
        ("Devices", devices()),
        (
            "What will disturb timings",
            if disturbances.is_empty() { vec!["nothing found".into()] } else { disturbances },
        ),
    ];
    let sections = sections
        .map(|(title, lines)| format!("\n{title}\n  {}\n", lines.join("\n").replace('\n', "\n  ")));
    super::print(&printable(&format!(
        "runner {}\n{}",
        env!("CARGO_PKG_VERSION"),
        sections.concat()
    )))?;
    Ok(Verdict::Pass)
}

fn backends() -> Vec<String> {
    let states = backend::ALL.iter().map(|backend| match backend.loader {
        Loader::Missing(feature) => {
            (backend.name, format!("not in this build: add `--features {feature}`"))
        }
        Loader::BuiltIn(_) | Loader::External => (backend.name, "in this build".into()),
    });
    let cuda = if cfg!(feature = "cuda") {
        "in this build"
    } else {
        "not in this build: add `--features cuda`"
    };
    let states: IndexMap<&str, String> = states.chain([("candle on a GPU", cuda.into())]).collect();
    states.iter().map(|(name, state)| format!("{name}: {state}")).collect()
}

fn probe((name, backend, model): &(&str, &str, &[u8])) -> Result<String> {
    let folder = tempfile::tempdir()?;
    fs::write(folder.path().join("model"), model)?;
    let spec = format!(
        "task = 'infer'\n\
         run = {{ processes = 1, timed = 1 }}\n\
         inputs.x.random = true\n\
         models.{backend} = {{ backend = '{backend}', path = 'model', optional = true }}"
    );
    let plan = Plan::parse(&folder.path().join("doctor.toml"), spec)?;
    if let Some(NotCached { package, version, .. }) = unfetched_library(&plan) {
        return Ok(format!(
            "{name}: not fetched yet; the first run that needs it gets {package} {version} with pip"
        ));
    }
    let options = Options { offline: true, verify: true, quiet: true, ..Options::default() };
    let report = run::run(&plan, &options, folder.path())?.report;
    Ok(match &report.cells[0] {
        Cell::Measured(cell) => {
            let versions = cell.runtime.versions.iter();
            let versions = versions.map(|(name, version)| format!("{name} {version}")).join(", ");
            format!("{name}: usable ({versions})")
        }
        Cell::Failed(cell) | Cell::Skipped(cell) => {
            format!("{name}: not usable: {}", cell.reason.replace('\n', "\n  "))
        }
    })
}

fn unfetched_library(plan: &Plan) -> Option<NotCached> {
    let job = &plan.jobs[0];
    let library = job.needs.library.filter(|_| matches!(job.backend.loader, Loader::BuiltIn(_)))?;
    assets::library(&mut Store::from_environment(true), library).err()?.downcast().ok()
}

fn python() -> [String; 2] {
    let of_workers = expand(backend::external::USUAL_PYTHON).unwrap_or_default();
    let version = |python: &str, arguments: &[&str]| {
        let output = Command::new(python)
            .args(arguments)
            .output()
            .ok()
            .filter(|output| output.status.success())?;
        String::from_utf8_lossy(&output.stdout).split_whitespace().nth(1).map(String::from)
    };
    [
        format!(
            "Python: {}",
            version(&of_workers, &["--version"])
                .unwrap_or(format!("no {of_workers} on the PATH, so Python workers cannot run"))
        ),
        format!(
            "pip: {}",
            version("python3", &["-m", "pip", "--version"])
                .unwrap_or("not found, so runtimes cannot be fetched".into())
        ),
    ]
}

fn devices() -> Vec<String> {
    // A Coral on USB has the first pair of ids until its firmware is loaded, then the second.
    const CORAL: [[&str; 2]; 2] = [["1a6e", "089a"], ["18d1", "9302"]];
    let within = |folder: &str| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let read = |folder: &Path, name: &str| {
        fs::read_to_string(folder.join(name)).unwrap_or_default().trim().to_owned()
    };
    let on_usb = within("/sys/bus/usb/devices").filter(|device| {
        CORAL.iter().any(|ids| ["idVendor", "idProduct"].map(|id| read(device, id)) == *ids)
    });
    let tpus = on_usb
        .map(|device| format!("on USB, at {} Mbit/s", read(&device, "speed")))
        .chain(within("/sys/class/apex").map(|_| "on PCIe".into()));
    let smi = Command::new("nvidia-smi")
        .args(["--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"])
        .output();
    let gpus = smi
        .ok()
        .filter(|output| output.status.success())
        .map(|output| String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect());
    let line = |(kind, found): (&str, Vec<String>)| {
        format!("{kind}: {}", if found.is_empty() { "none found".into() } else { found.join("; ") })
    };
    [("Edge TPU", tpus.collect()), ("NVIDIA GPU", gpus.unwrap_or_default())].map(line).into()
}
