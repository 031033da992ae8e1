//! A PEFT LoRA adapter, as an update for each matrix that it targets. Start at [`Adapter`].

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::super::matrix::{LowRankUpdate, Raw};
use super::config_keys::{is_set, not_implemented, set_keys};
use super::weights::EMBEDDING;
use crate::backend::candle::archive::Archive;
use crate::backend::candle::model_files::ADAPTER_FILES;
use crate::files::read_json;

/// PEFT puts this before each module's name.
const PREFIX: &str = "base_model.model";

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

/// An adapter's settings, and those of its tensors that have not been merged yet.
pub struct Adapter {
    folder: PathBuf,
    config: Value,
    rank: usize,
    scale: f64,
    weights: Archive,
}

impl Adapter {
    /// Opens a folder that PEFT saved, and refuses any setting that is not implemented.
    pub fn open(folder: &Path) -> Result<Self> {
        let [config_path, weights_path] = ADAPTER_FILES.map(|name| folder.join(name));
        let config = read_json(&config_path)?;
        let (rank, scale) = check_implemented(&config)
            .and_then(|()| rank_and_scale(&config))
            .with_context(|| config_path.display().to_string())?;
        let mut weights = Archive::default();
        weights.add_safetensors(&weights_path)?;
        if weights.remaining().next().is_none() {
            bail!("the adapter {} has no tensors", folder.display());
        }
        Ok(Self { folder: folder.into(), config, rank, scale, weights })
    }

    /// Whether the adapter has an update for this module that has not been taken.
    pub fn updates(&self, module: &str) -> bool {
        self.weights.entry(&tensor_name(module, 'A')).is_some()
    }

    /// Takes the adapter's own copy of a module's matrix, which replaces the model's. PEFT saves
    /// one for the embedding and the head, whose vocabulary training may have changed.
    pub fn take_base(&mut self, module: &str, shape: [usize; 2]) -> Result<Option<Raw>> {
        let names = ["base_layer.weight", "weight"].map(|part| format!("{PREFIX}.{module}.{part}"));
        let saved = names.iter().find(|name| self.weights.entry(name).is_some());
        let base = saved.map(|name| self.weights.take(name, &shape)).transpose();
        base.map_err(|cause| self.does_not_fit(cause))
    }

    /// Takes the update for a module's matrix of this shape, if there is one. It is already scaled.
    pub fn take(&mut self, module: &str, shape: [usize; 2]) -> Result<Option<LowRankUpdate>> {
        self.read_update(module, shape).map_err(|cause| self.does_not_fit(cause))
    }

    /// Makes sure that every tensor was taken.
    pub fn finish(self) -> Result<()> {
        if let Some(name) = self.weights.remaining().next() {
            return Err(self.does_not_fit(format!("its tensor {name} matches no matrix")));
        }
        Ok(())
    }

    fn read_update(
        &mut self,
        module: &str,
        [rows, columns]: [usize; 2],
    ) -> Result<Option<LowRankUpdate>> {
        match (self.updates(module), self.targets(module)) {
            (false, Some(true)) => bail!("it targets {module}, and has no tensor for it"),
            (true, Some(false)) => bail!("it has a tensor for {module}, and does not target it"),
            (false, _) => return Ok(None),
            (true, _) => {}
        }
        // An embedding's two factors are stored transposed.
        if module == EMBEDDING {
            let up = self.weights.take(&tensor_name(module, 'A'), &[self.rank, rows])?.tensor()?;
            let down =
                self.weights.take(&tensor_name(module, 'B'), &[columns, self.rank])?.tensor()?;
            let up = (up.t()?.contiguous()? * self.scale)?;
            return Ok(Some(LowRankUpdate { up, down: down.t()?.contiguous()? }));
        }
        let up = self.weights.take(&tensor_name(module, 'B'), &[rows, self.rank])?.tensor()?;
        let down = self.weights.take(&tensor_name(module, 'A'), &[self.rank, columns])?.tensor()?;
        Ok(Some(LowRankUpdate { up: (up * self.scale)?, down }))
    }

    /// Whether the config targets a module. Where it uses patterns or picks layers, the answer is
    /// `None`, and the tensors decide.
    fn targets(&self, module: &str) -> Option<bool> {
        let names = self.config["target_modules"].as_array()?;
        if is_set(&self.config["exclude_modules"]) {
            return None;
        }
        let is_named = names
            .iter()
            .filter_map(Value::as_str)
            .any(|name| module == name || module.ends_with(&format!(".{name}")));
        if is_named && is_set(&self.config["layers_to_transform"]) {
            return None;
        }
        Some(is_named)
    }

    fn does_not_fit(&self, cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!(
            "the adapter {} does not fit this model: {cause}\n\
             help: use it with the model that it was trained on",
            self.folder.display()
        )
    }
}

fn check_implemented(config: &Value) -> Result<()> {
    for (key, value) in set_keys(config) {
        let implemented = match key.as_str() {
            "peft_type" => value == "LORA",
            "bias" => value == "none",
            // PiSSA and its kin also change the base weights when they start.
            "init_lora_weights" => {
                value == true || value == "gaussian" || value == "eva" || value == "orthogonal"
            }
            key => !NOT_IMPLEMENTED.contains(&key),
        };
        ensure!(implemented, not_implemented(key, value));
    }
    Ok(())
}

fn rank_and_scale(config: &Value) -> Result<(usize, f64)> {
    const MISSING: &str = "it needs `r` and `lora_alpha`";
    let rank = config["r"].as_u64().filter(|&rank| rank > 0).context(MISSING)?;
    let alpha = config["lora_alpha"].as_f64().context(MISSING)?;
    let divisor = if config["use_rslora"] == true { (rank as f64).sqrt() } else { rank as f64 };
    Ok((rank as usize, alpha / divisor))
}

fn tensor_name(module: &str, side: char) -> String {
    if module == EMBEDDING {
        return format!("{PREFIX}.{module}.lora_embedding_{side}");
    }
    format!("{PREFIX}.{module}.lora_{side}.weight")
}
