//! Decodes users' input files.

pub mod audio;
pub mod bm25;
pub mod conventions;
pub mod corpus;
pub mod encoder;
pub mod fitting;
pub mod foreign;
pub mod image;
pub mod labels;
pub mod mask;
pub mod python_json;
pub mod resize;
pub mod sizing;

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::{Result, anyhow};

/// Decoders index by what a file says, and panic on some damage. That becomes the error `damaged`.
fn guarded<T>(damaged: &'static str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let usual_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                usual_hook(panic);
            }
        }));
    });
    IS_DECODING.set(true);
    let decoded = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(false);
    decoded.unwrap_or_else(|_| Err(anyhow!(damaged)))
}
