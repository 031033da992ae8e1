//! The backend `tiktoken`: OpenAI's encodings, on `tiktoken-rs`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Backend, Needs, built_in};
use crate::spec::{Keys, Problem};
use crate::task::tokenize;

pub const BACKEND: Backend = Backend {
    name: "tiktoken",
    tasks: &[tokenize::NAME],
    schema: TiktokenKeys::json_schema,
    needs,
    loader: built_in!("tiktoken", engine::load),
};

#[derive(Serialize, Deserialize, JsonSchema)]
struct TiktokenKeys {
    /// the vocabulary, such as "o200k_base"
    encoding: Encoding,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Encoding {
    O200kBase,
    O200kHarmony,
    Cl100kBase,
    P50kBase,
    P50kEdit,
    R50kBase,
    Gpt2,
}

fn needs(keys: &Keys) -> Result<Needs, Problem> {
    Ok(Needs { options: super::options(&keys.parse::<TiktokenKeys>()?), ..Needs::default() })
}

#[cfg(feature = "tiktoken")]
mod engine {
    use std::collections::HashSet;

    use anyhow::Result;
    use rayon::prelude::*;
    use tiktoken_rs::CoreBPE;

    use super::{Encoding, TiktokenKeys};
    use crate::backend::Loaded;
    use crate::task::tokenize::{self, Tokenizer};
    use crate::value::{Runtime, Setup};

    /// One encoder for each thread: threads that share one contend for its regular
    /// expression's scratch space, and two of them reach only 1.5 times the speed of one.
    struct Encoders(Vec<CoreBPE>);

    pub fn load(setup: &Setup) -> Result<Loaded> {
        let make = match setup.options::<TiktokenKeys>()?.encoding {
            Encoding::O200kBase => tiktoken_rs::o200k_base,
            Encoding::O200kHarmony => tiktoken_rs::o200k_harmony,
            Encoding::Cl100kBase => tiktoken_rs::cl100k_base,
            Encoding::P50kBase => tiktoken_rs::p50k_base,
            Encoding::P50kEdit => tiktoken_rs::p50k_edit,
            Encoding::R50kBase | Encoding::Gpt2 => tiktoken_rs::r50k_base,
        };
        let loaders = rayon::ThreadPoolBuilder::new().num_threads(setup.threads).build()?;
        let encoders = loaders.install(|| {
            (0..setup.threads).into_par_iter().map(|_| make()).collect::<Result<_>>()
        })?;
        let note = "tiktoken keeps no cache of words, so a corpus that it has seen is no faster; \
                    each thread has its own copy of the vocabulary";
        Ok((
            tokenize::engine(Encoders(encoders)),
            Runtime::of("tiktoken-rs", "0.12.1").with_note(note),
        ))
    }

    impl Tokenizer for Encoders {
        fn forget(&mut self) -> Result<()> {
            Ok(())
        }

        fn decode(&self, ids: &[u32]) -> Result<String> {
            self.0[0].decode(ids)
        }

        fn encode(&self, thread: usize, document: &str, ids: &mut Vec<u32>) -> Result<()> {
            // `encode_ordinary` gives the same ids, but panics where this returns an error.
            ids.extend(self.0[thread].encode(document, &HashSet::new())?.0);
            Ok(())
        }
    }
}
