//! Runs that are stopped while a worker hangs.

use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Project, eventually, is_alive};

/// Starts a run, and waits until a worker has written its family's ids.
pub fn start_until_hung(project: &Project, flags: &str) -> Child {
    spawn_until_hung(project.command(&format!("spec.toml {flags}")), project)
}

/// The same, for a run whose worker writes them into `project`.
pub fn spawn_until_hung(mut run: std::process::Command, project: &Project) -> Child {
    let _ = std::fs::remove_file(project.path("pids"));
    let child = run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the worker hangs", || {
        project.path("pids").exists() && project.read("pids").ends_with('\n')
    });
    child
}

pub fn signal(mut child: Child, signal: Signal) -> Option<i32> {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
    child.wait().unwrap().code()
}

pub fn family_is_gone(project: &Project) {
    eventually("no worker lives on", || !project.read("pids").split_whitespace().any(is_alive));
}
