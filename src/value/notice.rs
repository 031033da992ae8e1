//! What `runner` has to say of a run, short of an error. Start at [`Notice`].
//!
//! If a figure or a verdict can be wrong when it is said, it is no remark: do the right thing, or
//! make it an error or a doubt.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Doubt;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Notice {
    Doubt(Doubt),
    Remark(Remark),
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Doubt(doubt) => f.write_str(&doubt.message),
            Self::Remark(remark) => remark.fmt(f),
        }
    }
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
    #[error(
        "a cell of its group was still speeding up, so it was measured again after {calls} calls of warm-up"
    )]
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

    // Of inputs.
    // A wrong guess gives the two models other data, so their parity may pass, but never fails.
    #[error("inputs were paired with the reference's by position: {pairs}")]
    InputsPairedByPosition { pairs: String },
    #[error("of this model and its reference, only one has the input `{inputs}`")]
    InputsUnpaired { inputs: String },
    #[error("{cut} of {all} texts were cut to {tokens} tokens, as {setter} says")]
    TextsCut { cut: usize, all: usize, tokens: usize, setter: String },
    #[error("{count} of {all} items have no truth, and are not scored")]
    Unlabelled { count: usize, all: usize },
    #[error("{rows} {} with no text had to be left out", if *rows == 1 { "row" } else { "rows" })]
    EmptyRows { rows: usize },
    #[error("`samples` is {wanted}, but the corpus has only {found} documents")]
    FewDocuments { wanted: usize, found: usize },
    #[error("`samples` is {wanted}, but there are only {found} prompts")]
    FewPrompts { wanted: usize, found: usize },
    #[error("{count} of its questions are among the shots, and so are not scored")]
    QuestionsAreShots { count: usize },
    #[error("`windows` is {wanted}, but the corpus has only {found}")]
    FewWindows { wanted: usize, found: usize },

    // Of outputs.
    #[error(
        "the worker's own `{names}` is of the timed sample alone; \
         a function under `score` sees every item"
    )]
    MetricsOfSample { names: String },
    #[error("`labels` is unused: no output is one row of class scores")]
    LabelsIdle,
    #[error(
        "the model has {classes} classes and its labels file {labels} labels, \
         so classes are shown by index"
    )]
    LabelsUnfit { classes: usize, labels: usize },
    #[error("the labels name only {labels} of the model's {classes} classes")]
    ClassesUnnamed { classes: usize, labels: usize },
    #[error("it has no KL divergence from the baseline: {cause}")]
    NoDivergence { cause: String },
    #[error(
        "{percent} % of its tokens are unknown ones, which drop text, \
         so it has no `bytes_per_token`"
    )]
    UnknownTokens { percent: String },

    // Of Megatron-LM's files.
    #[error("the current file lacks request {ids}: {left} of {all} are left")]
    RequestsLeftOut { ids: String, left: usize, all: usize },
    #[error("the counter {name} differs, and is not gated: expected {expected}, got {actual}")]
    CounterDiffers { name: String, expected: String, actual: String },

    // Of goldens.
    #[error(
        "token {token} is a near tie (a margin of {margin}), \
         so the output may fork there on another machine"
    )]
    NearTie { token: usize, margin: String },
    #[error(
        "its worker takes no turns, so its golden speed has no probes, and will give no verdict"
    )]
    BlessedWithoutProbes,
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
}
