//! Fits the LiteRT interpreter to the task `infer`.

use anyhow::{Result, bail};
use indexmap::IndexMap;

use super::Options;
use super::interpreter::{self, Interpreter};
use crate::backend::Loaded;
use crate::spec::Text;
use crate::task::infer::{self, GraphModel, Model};
use crate::value::{Coverage, Runtime, Setup, Signature, Tensor};

pub struct Tflite {
    pub interpreter: Interpreter,
    pub setup: Setup,
}

fn ignores_performance(options: &IndexMap<String, Text>) -> bool {
    let has_index = options.get("device").is_some_and(|device| device.0.contains(':'));
    !has_index && options.contains_key("Performance")
}

pub fn open(setup: &Setup, is_profiled: bool) -> Result<Interpreter> {
    let Options { delegate_options, signature } = setup.options()?;
    let options: Vec<_> =
        delegate_options.into_iter().map(|(name, value)| (name, value.0)).collect();
    Interpreter::load(&interpreter::Options {
        library: setup.file("library")?,
        model: setup.file("path")?,
        signature: signature.as_deref(),
        threads: setup.threads,
        is_profiled,
        delegate: setup.files.get("delegate").map(|library| (library.as_os_str(), &options[..])),
    })
}

pub fn load(setup: &Setup) -> Result<Loaded> {
    let Options { delegate_options, signature } = setup.options()?;
    let delegate = setup.files.get("delegate");
    let interpreter = open(setup, false)?;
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
    if ignores_performance(&delegate_options) {
        bail!(
            "libedgetpu would ignore `Performance`, which it applies only to a `device` with an index\n\
             help: add one to `delegate_options`, as in device = \"usb:0\""
        );
    }
    if signature.is_some() || interpreter.signature_keys().len() > 1 {
        runtime.notes.push(format!("the signature `{}` ran", interpreter.signature_key()));
    }
    if interpreter.resets_by_recompiling() {
        let note = "the model keeps state, so it is compiled again before each call, \
                    off the clock: every timed call is a first call";
        runtime.notes.push(note.into());
    }
    Ok((infer::engine(Tflite { interpreter, setup: setup.clone() }), runtime))
}

impl Model for Tflite {
    fn signature(&self) -> &Signature {
        self.interpreter.signature()
    }

    fn set_inputs(&mut self, inputs: &[Tensor]) -> Result<()> {
        self.interpreter.set_inputs(inputs)
    }

    fn run(&mut self) -> Result<()> {
        self.interpreter.run()
    }

    fn outputs(&mut self) -> Result<Vec<Tensor>> {
        self.interpreter.outputs()
    }

    fn as_graph(&self) -> &dyn GraphModel {
        self
    }
}
