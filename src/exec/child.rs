//! Starts a worker so that neither it nor anything it starts can outlive the parent.
//! Start at [`Child`].

use std::cell::RefCell;
use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use super::{Affinity, Fence, Launch, Role};
use crate::machine;
use crate::value::Unavailable;

/// How long a launcher has to withdraw its job, or a server to stop, once asked.
const GRACE: Duration = Duration::from_secs(10);

/// A running worker. Dropping it kills its whole family.
pub struct Child {
    pub process: std::process::Child,
    is_asked_first: bool,
    _lifeline: PipeWriter,
    _orphans: Rc<Orphans>,
}

impl Child {
    pub fn start(launch: &Launch) -> Result<Self> {
        let Some((program, arguments)) = launch.command.split_first() else {
            anyhow::bail!("`command` is empty")
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&launch.folder)
            .envs(launch.env.iter().cloned())
            .process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (watched, lifeline) = io::pipe()?;
        // Killed outright, `srun` would leave its job in the queue.
        let last_signal =
            if launch.role == Role::Launcher { Signal::SIGTERM } else { Signal::SIGKILL };
        prepare_child(&mut command, watched, last_signal, launch.affinity.as_ref())?;
        if let Some(fence) = &launch.fence {
            fence_in(&mut command, fence)?;
        }
        let orphans = Orphans::watch();
        let process = command.spawn().map_err(|cause| {
            let key = match launch.role {
                Role::Worker | Role::ServersClient => "the model's `command`",
                Role::Build => "the model's `build`",
                Role::Launcher => "--launcher",
            };
            let message = format!("cannot start {program}: {cause}\nhelp: check {key}");
            if cause.kind() == io::ErrorKind::NotFound {
                Unavailable(message).into()
            } else {
                anyhow::anyhow!(message)
            }
        })?;
        let is_asked_first = matches!(launch.role, Role::Launcher | Role::ServersClient);
        Ok(Self { process, is_asked_first, _lifeline: lifeline, _orphans: orphans })
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// How it exited, if it has.
    pub fn exit_status(&mut self) -> io::Result<Option<ExitStatus>> {
        self.process.try_wait()
    }

    /// Whether anything in its process group is still running.
    fn is_running(&mut self) -> bool {
        if matches!(self.exit_status(), Ok(None)) {
            return true;
        }
        // What it left has become our child, and stays in the group until it is reaped.
        let group = self.id() as i32;
        let _ = waitpid(Pid::from_raw(-group), Some(WaitPidFlag::WNOHANG));
        killpg(Pid::from_raw(group), None).is_ok()
    }

    /// Signals it and what it started, but for what has left its process group.
    pub fn signal_group(&self, signal: Signal) {
        let _ = killpg(Pid::from_raw(self.id() as i32), signal);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.is_asked_first && self.is_running() {
            self.signal_group(Signal::SIGTERM);
            // It may be waiting for its turn.
            self.signal_group(Signal::SIGCONT);
            let asked = Instant::now();
            while self.is_running() && asked.elapsed() < GRACE {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        self.signal_group(Signal::SIGKILL);
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Descendants that left a worker's group become our children when it ends, since we are their
/// subreaper. Nothing says whose they were, so they are killed when the last live worker is gone.
struct Orphans {
    /// Children that we had before, which are not ours to kill.
    spared: Vec<u32>,
}

impl Orphans {
    fn watch() -> Rc<Self> {
        thread_local!(static SHARED: RefCell<Weak<Orphans>> = RefCell::default());
        SHARED.with_borrow_mut(|shared| {
            let orphans = shared
                .upgrade()
                .unwrap_or_else(|| Rc::new(Self { spared: machine::children(std::process::id()) }));
            *shared = Rc::downgrade(&orphans);
            orphans
        })
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        loop {
            let children = machine::children(std::process::id());
            let Some(&orphan) = children.iter().find(|pid| !self.spared.contains(pid)) else {
                return;
            };
            let orphan = Pid::from_raw(orphan as i32);
            if kill(orphan, Signal::SIGKILL).and_then(|()| waitpid(orphan, None)).is_err() {
                return;
            }
        }
    }
}

/// Has the kernel hold the child, and all that it starts, to a fence.
fn fence_in(command: &mut Command, fence: &Fence) -> Result<()> {
    for name in &fence.unset {
        command.env_remove(name);
    }
    #[cfg(target_os = "linux")]
    if let Some(ruleset) = fence.ruleset()? {
        use std::os::fd::AsRawFd;

        use nix::libc;

        let in_child = move || {
            nix::sys::prctl::set_no_new_privs()?;
            // SAFETY: the call takes an open ruleset and no flags, and touches no memory.
            let status =
                unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) };
            if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
        };
        // SAFETY: between fork and exec, `in_child` makes system calls only, and allocates nothing.
        unsafe { command.pre_exec(in_child) };
    }
    Ok(())
}

/// Ties the worker's life to ours, even under `kill -9`, and sets its affinity.
///
/// The parent-death signal reaches the worker alone. For its whole group, the worker holds the
/// read end of a pipe whose signal-driven I/O sends `signal` when our end closes.
#[cfg(target_os = "linux")]
fn prepare_child(
    command: &mut Command,
    watched: io::PipeReader,
    signal: Signal,
    affinity: Option<&Affinity>,
) -> Result<()> {
    use std::os::fd::AsRawFd;

    use nix::errno::Errno;
    use nix::libc;
    use nix::sched::{CpuSet, sched_setaffinity};
    use nix::sys::prctl;

    const F_SETSIG: libc::c_int = 10;
    const THIS: Pid = Pid::from_raw(0);

    let usable = crate::machine::allowed_cpus();
    let chosen = match affinity {
        None => usable.clone(),
        Some(Affinity::Count(count)) => crate::machine::best_cpus(*count),
        Some(Affinity::Cpus(cpus)) => cpus.clone(),
    };
    let mut cpus = CpuSet::new();
    for cpu in chosen {
        anyhow::ensure!(
            usable.contains(&cpu),
            "`pin` names CPU {cpu}, and the usable ones are {usable:?}"
        );
        cpus.set(cpu)?;
    }
    // qemu refuses this. Without it, only a descendant that leaves the worker's group can survive.
    let _ = prctl::set_child_subreaper(true);
    let parent = Pid::this();
    let in_child = move || {
        prctl::set_pdeathsig(signal)?;
        if Pid::parent() != parent {
            return Err(Errno::ESRCH.into());
        }
        sched_setaffinity(THIS, &cpus)?;
        let group = -Pid::this().as_raw();
        for (request, value) in [
            (libc::F_SETFD, 0),
            (libc::F_SETOWN, group),
            (F_SETSIG, signal as libc::c_int),
            (libc::F_SETFL, libc::O_ASYNC),
        ] {
            // SAFETY: each request takes one integer, and `watched` is open. A sandbox that
            // refuses one only leaves us with the parent-death signal.
            unsafe { libc::fcntl(watched.as_raw_fd(), request, value) };
        }
        Ok(())
    };
    // SAFETY: between fork and exec, `in_child` makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(in_child) };
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn prepare_child(
    _: &mut Command,
    _: io::PipeReader,
    _: Signal,
    affinity: Option<&Affinity>,
) -> Result<()> {
    anyhow::ensure!(affinity.is_none(), "`pin` needs Linux");
    Ok(())
}
