//! Fits the LiteRT interpreter to the task `infer`.

use anyhow::Result;
use indexmap::IndexMap;

use super::Options;
use super::interpreter::{self, Interpreter};
use crate::backend::Loaded;
use crate::task::infer::{self, Model};
use crate::value::{Coverage, Runtime, Setup, Signature, Tensor};

fn ignores_performance(options: &[(String, String)]) -> bool {
    let has_index = options.iter().any(|(name, value)| name == "device" && value.contains(':'));
    !has_index && options.iter().any(|(name, _)| name == "Performance")
}

pub fn load(setup: &Setup) -> Result<Loaded> {
    let Options { delegate_options, signature } = setup.options()?;
    let options: Vec<_> =
        delegate_options.into_iter().map(|(name, value)| (name, value.0)).collect();
    let delegate = setup.files.get("delegate");
    let interpreter = Interpreter::load(&interpreter::Options {
        library: setup.file("library")?,
        model: setup.file("path")?,
        signature: signature.as_deref(),
        threads: setup.threads,
        delegate: delegate.map(|library| (library.as_os_str(), &options[..])),
    })?;
    let counts = interpreter.coverage();
    let accelerator = delegate
        .and_then(|library| library.file_name())
        .map_or("XNNPACK".into(), |name| name.display().to_string());
    let mut runtime = Runtime {
        versions: IndexMap::from([("litert-abi".into(), interpreter.abi_version().into())]),
        coverage: Some(Coverage {
            accelerator,
            nodes: counts.delegate.unwrap_or(counts.xnnpack),
            total_nodes: counts.total,
        }),
        ..Runtime::default()
    };
    if ignores_performance(&options) {
        runtime.warnings.push(
            "libedgetpu applies `Performance` only to a `device` with an index, such as \"usb:0\""
                .into(),
        );
    }
    match (signature, interpreter.signature_keys()) {
        (Some(key), _) => runtime.notes.push(format!("the signature `{key}` ran")),
        (None, keys @ [first, _, ..]) => runtime.warnings.push(format!(
            "the file has the signatures `{}`, and only `{first}` ran: choose one with `signature`",
            keys.join("`, `")
        )),
        (None, _) => {}
    }
    if interpreter.resets_by_recompiling() {
        let note = "the model keeps state, so it is compiled again before each call, \
                    off the clock: every timed call is a first call";
        runtime.notes.push(note.into());
    }
    Ok((infer::engine(interpreter), runtime))
}

impl Model for Interpreter {
    fn signature(&self) -> &Signature {
        self.signature()
    }

    fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.set_inputs(inputs)
    }

    fn run(&mut self) -> Result<()> {
        self.run()
    }

    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.outputs()
    }
}
