//! What `runner` has to say of a run, short of an error. Start at [`Notice`].
//!
//! If a figure or a verdict can be wrong when it is said, it is no remark: do the right thing, or
//! make it an error or a doubt.

use serde::{Deserialize, Serialize};

use super::Doubt;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Notice {
    Doubt(Doubt),
    Remark(Remark),
}

impl From<Doubt> for Notice {
    fn from(doubt: Doubt) -> Self {
        Self::Doubt(doubt)
    }
}

impl From<Remark> for Notice {
    fn from(remark: Remark) -> Self {
        Self::Remark(remark)
    }
}

/// Worth knowing, although every figure and verdict is right all the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
pub enum Remark {
    // Of timing.
    #[error("not deterministic: its calls gave different outputs")]
    NotDeterministic,
    #[error("used about one core's CPU time, although it was given several threads")]
    UsedOneCore,
    #[error("it was still speeding up, so it was measured again after {calls} calls of warm-up")]
    WarmedLonger { calls: usize },
    #[error("each process was slower than the last, as when a CPU throttles; set `cooldown`")]
    EachProcessSlower,
    #[error(
        "wide spread between processes, whose medians differ by over 10 %; \
         add `processes`, or set `pin`"
    )]
    WideSpread,
    #[error("the cells ran on unlike machines: {}", platforms.join(", "))]
    CellsOnUnlikeMachines { platforms: Vec<String> },
    #[error(
        "the machine was busy: other programs took {percent} % of its CPU time during the run; \
         stop them, and run again"
    )]
    BusyMachine { percent: u32 },
    #[error("the CPU was throttled during the run, {cause}")]
    Throttled { cause: String },
    #[error("the group could not take turns, and ran as whole processes, paired by round: {cause}")]
    TurnsFailed { cause: String },
    #[error(
        "its speed is known only to ±{percent} %, which is short of `precision`; \
         raise `max_processes` or `timed`"
    )]
    Imprecise { percent: String },

    // Of servers.
    #[error("some requests failed, and its times are those of the others: {kinds}")]
    RequestsFailed { kinds: String },
    #[error("{count} of its untimed requests failed; those that its output needs were sent again")]
    UntimedRequestsFailed { count: usize },

    // Of goldens.
    #[error("in the golden file, but not run")]
    GoldenNotRun,
    #[error("the sha256 of `{key}` has changed since blessing")]
    FileChangedSinceBlessing { key: String },

    // Of the spec and the command line.
    #[error("`inputs.{input}` is not run: no model has it among its `inputs`")]
    InputNotRun { input: String },
    #[error("`matrix.threads` has no effect: every model sets its own `threads`")]
    ThreadsAllPinned,
    #[error("{flag} has no effect: {command} makes one call a cell")]
    CountIgnored { flag: String, command: String },

    // Of files.
    #[error("{name} is not pinned: add sha256 = \"{sha256}\" beside its url")]
    NotPinned { name: String, sha256: String },
    #[error("a copy under RUNNER_ASSETS stood for {address}, by its name alone")]
    StandIn { address: String },
    #[error("{path} is a Git LFS pointer, not the file itself: run `git lfs pull`")]
    LfsPointer { path: String },
}
