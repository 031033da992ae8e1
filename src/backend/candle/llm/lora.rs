//! A PEFT LoRA adapter, as an update for each matrix that it targets. Start at [`Adapter`].

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use candle_core::Tensor;
use serde_json::Value;

use super::config::{is_set, refuse};
use super::source::read_json;
use crate::backend::candle::ADAPTER_FILES;
use crate::backend::candle::archive::Archive;

/// Each of these makes the update something other than `scale · B · A` on the stored weights.
const NOT_IMPLEMENTED: [&str; 14] = [
    "use_bdlora",
    "kasa_config",
    "use_dora",
    "use_qalora",
    "rank_pattern",
    "alpha_pattern",
    "lora_bias",
    "fan_in_fan_out",
    "modules_to_save",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "alora_invocation_tokens",
    "arrow_config",
];

pub struct Adapter {
    folder: PathBuf,
    config: Value,
    rank: usize,
    scale: f64,
    weights: Archive,
}

impl Adapter {
    pub fn open(folder: &Path) -> Result<Self> {
        let [config_path, weights_path] = ADAPTER_FILES.map(|name| folder.join(name));
        let config = read_json(&config_path)?;
        let (rank, scale) =
            rank_and_scale(&config).with_context(|| config_path.display().to_string())?;
        let mut weights = Archive::default();
        weights.add_safetensors(&weights_path)?;
        ensure!(
            weights.remaining().next().is_some(),
            "the adapter {} has no tensors",
            folder.display()
        );
        Ok(Self { folder: folder.into(), config, rank, scale, weights })
    }

    pub fn updates(&self, module: &str) -> bool {
        self.weights.entry(&tensor_name(module, 'A')).is_some()
    }

    /// The two factors of the module's update, the scale in the first.
    pub fn take(
        &mut self,
        module: &str,
        [rows, columns]: [usize; 2],
    ) -> Result<Option<(Tensor, Tensor)>> {
        match (self.updates(module), self.targets(module)) {
            (false, Some(true)) => {
                return Err(self.misfit(format!("it targets {module}, and has no tensor for it")));
            }
            (true, Some(false)) => {
                return Err(
                    self.misfit(format!("it has a tensor for {module}, and does not target it"))
                );
            }
            (false, _) => return Ok(None),
            (true, _) => {}
        }
        let mut factor = |side, shape: [usize; 2]| {
            self.weights.take(&tensor_name(module, side), &shape)?.tensor()
        };
        let factors = factor('B', [rows, self.rank])
            .and_then(|up| Ok((up, factor('A', [self.rank, columns])?)));
        let (up, down) = factors.map_err(|cause| self.misfit(cause))?;
        Ok(Some(((up * self.scale)?, down)))
    }

    pub fn finish(self) -> Result<()> {
        self.weights
            .remaining()
            .next()
            .map_or(Ok(()), |name| Err(self.misfit(format!("its tensor {name} matches no matrix"))))
    }

    /// Whether the config targets a module; `None` where it uses patterns, and the tensors decide.
    fn targets(&self, module: &str) -> Option<bool> {
        let names = self.config["target_modules"]
            .as_array()
            .filter(|_| !is_set(&self.config["exclude_modules"]))?;
        let named = names
            .iter()
            .filter_map(Value::as_str)
            .any(|name| module == name || module.ends_with(&format!(".{name}")));
        (!named || !is_set(&self.config["layers_to_transform"])).then_some(named)
    }

    fn misfit(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!(
            "the adapter {} does not fit this model: {cause}\nhelp: use it with the model that it was trained on",
            self.folder.display()
        )
    }
}

fn rank_and_scale(config: &Value) -> Result<(usize, f64)> {
    for (key, value) in config.as_object().into_iter().flatten().filter(|(_, value)| is_set(value))
    {
        let implemented = match key.as_str() {
            "peft_type" => value == "LORA",
            "bias" => value == "none",
            // PiSSA and its kin also change the base weights when they start.
            "init_lora_weights" => {
                value == true || value == "gaussian" || value == "eva" || value == "orthogonal"
            }
            key => !NOT_IMPLEMENTED.contains(&key),
        };
        ensure!(implemented, refuse(key, value));
    }
    let (rank, alpha) = config["r"]
        .as_u64()
        .filter(|&rank| rank > 0)
        .zip(config["lora_alpha"].as_f64())
        .context("it needs `r` and `lora_alpha`")?;
    Ok((
        rank as usize,
        alpha / if config["use_rslora"] == true { (rank as f64).sqrt() } else { rank as f64 },
    ))
}

fn tensor_name(module: &str, side: char) -> String {
    format!("base_model.model.{module}.lora_{side}.weight")
}
