//! Decodes users' input files.

pub mod audio;
pub mod corpus;
pub mod foreign;
pub mod image;
pub mod labels;
pub mod python_json;

use std::panic::{self, AssertUnwindSafe};

use anyhow::{Result, anyhow};

/// Decoders index by what a file says, and panic on some damage. That becomes the error `damaged`.
fn guarded<T>(damaged: &'static str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let decoded = panic::catch_unwind(AssertUnwindSafe(decode));
    panic::set_hook(hook);
    decoded.unwrap_or_else(|_| Err(anyhow!(damaged)))
}
