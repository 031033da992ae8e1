//! Why a worker gave no result.

use serde::{Deserialize, Serialize};

use crate::console::secrets;
use crate::value::Unavailable;

#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    /// Its file, library or device is missing.
    #[error("{0}")]
    Unavailable(String),
    /// It died of a signal.
    #[error("{0}")]
    Crashed(String),
    #[error("{0}")]
    Failed(String),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast() {
            Ok(failure) => failure,
            Err(error) if error.is::<Unavailable>() => Self::Unavailable(format!("{error:#}")),
            Err(error) => Self::Failed(format!("{error:#}")),
        }
    }
}

impl Failure {
    /// The same failure, with no secret in its reason.
    pub fn without_secrets(mut self) -> Self {
        let (Self::Unavailable(reason) | Self::Crashed(reason) | Self::Failed(reason)) = &mut self;
        *reason = secrets::hide_all(reason);
        self
    }

    /// The same failure, with a line of help after its reason.
    pub fn with_help(mut self, help: &str) -> Self {
        let (Self::Unavailable(reason) | Self::Crashed(reason) | Self::Failed(reason)) = &mut self;
        *reason += &format!("\nhelp: {help}");
        self
    }

    /// The same failure, with words before its reason.
    pub fn prefixed(mut self, prefix: &str) -> Self {
        let (Self::Unavailable(reason) | Self::Crashed(reason) | Self::Failed(reason)) = &mut self;
        reason.insert_str(0, prefix);
        self
    }
}
