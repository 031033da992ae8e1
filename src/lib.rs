//! The inside of the `runner` binary. It promises no API.
//!
//! A module uses only those declared before it; `ARCHITECTURE.md` has the map.
#![doc(hidden)]
// Every build reads every spec, so one without a backend has keys and traits that nothing uses.
#![cfg_attr(
    not(all(
        feature = "tflite",
        feature = "onnx",
        feature = "tiktoken",
        feature = "tokenizers",
        feature = "candle"
    )),
    allow(dead_code, unused_imports)
)]

mod files;

mod machine;

mod stats;

mod value;

mod text;

mod score;

mod console;

mod git;

mod spec;

mod plan;

mod input;

mod assets;

mod protocol;

mod exec;

mod report;

mod check;

mod table;

mod explain;

mod task;

mod backend;

mod worker;

mod golden;

mod render;

mod schema;

mod run;

mod cli;

// The tests compile it too, so that it keeps up with the readers.
#[cfg(any(fuzzing, all(test, feature = "tflite", feature = "onnx")))]
#[path = "../.fuzz/readers.rs"]
pub mod fuzz;

pub use cli::main;
pub use schema::schemas;
