//! Which files speak for a cell's model, and in which order.

use crate::input::conventions::{Conventions, Home};
use crate::task::infer::keys::settings::Settings;
use crate::task::infer::keys::wants::{BESIDE_PREPROCESS, BESIDE_TOKENIZER};
use crate::task::{BESIDE_MODEL, Preparation, Sources};
use crate::value::Signature;

pub struct Homes {
    /// The model's own, and then that of its parity's reference. A conversion is often saved apart
    /// from the files that describe it, and must get the same data.
    pub of_model: Conventions,
    /// What lies beside the `preprocess` or the `tokenizer` that the spec names.
    pub named: Conventions,
}

impl Homes {
    pub fn new(context: &Preparation) -> Self {
        let own = of_model(context.sources, context.signature);
        let of_reference = context.reference.map(|other| of_model(other.sources, other.signature));
        let named = [BESIDE_PREPROCESS, BESIDE_TOKENIZER].map(|name| home(context.sources, name));
        Self {
            of_model: Conventions([own].into_iter().chain(of_reference).collect()),
            named: Conventions(named.into()),
        }
    }

    /// Those that say how inputs are prepared.
    pub fn for_input(&self, settings: &Settings) -> Conventions {
        if settings.forbids_preprocess() { Conventions::default() } else { self.model_first() }
    }

    pub fn model_first(&self) -> Conventions {
        Conventions([&self.of_model.0[..], &self.named.0].concat())
    }

    pub fn named_first(&self) -> Conventions {
        Conventions([&self.named.0[..], &self.of_model.0].concat())
    }
}

fn of_model(sources: &Sources, signature: &Signature) -> Home {
    Home { metadata: signature.metadata.clone(), ..home(sources, BESIDE_MODEL) }
}

fn home(sources: &Sources, name: &str) -> Home {
    let files = sources.0.get(name).into_iter().flat_map(|found| &found.files);
    let files = files.map(|file| (file.name.clone(), file.path.clone()));
    Home { files: files.collect(), ..Home::default() }
}
