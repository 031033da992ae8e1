//! The real binary, on real runtimes, as a user meets it.

mod assets;
mod corpora;
mod generate;
mod goldens;
mod inputs;
mod limits;
mod megatron;
mod onnx;
mod parity;
mod processes;
mod reports;
mod server;
mod spec;
mod speech;
mod support;
mod tflite;
mod tokenize;
mod workers;
