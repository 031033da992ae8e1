//! Rotary positions, and the ways of stretching them to a longer context. Start at [`Rope`].

use std::f64::consts::TAU;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::config_keys::not_implemented;

/// The angles by which a model rotates its queries and keys.
pub struct Rope {
    /// Radians per position, for each pair of a head's dimensions.
    pub frequencies: Vec<f32>,
    /// The context that scaling stretches the model to, or 0 where the config's own holds.
    pub stretched_context: usize,
    /// Every cosine and sine is multiplied by this.
    magnitude: f32,
}

impl Rope {
    /// Reads the rotary settings of a `config.json` that states this head width and context.
    pub fn new(json: &Value, head_width: usize, context: usize) -> Result<Self> {
        let settings = Settings(json);
        settings.check()?;
        let scaling = Scaling::new(&settings, head_width, context)?;
        let base = settings.base();
        let frequencies = (0..head_width / 2).map(|pair| {
            let unscaled = base.powf(-2.0 * pair as f64 / head_width as f64);
            let kept = scaling.blend.kept_share(pair, unscaled);
            (unscaled * (kept + (1.0 - kept) / scaling.factor)) as f32
        });
        Ok(Self {
            frequencies: frequencies.collect(),
            stretched_context: scaling.stretched_context as usize,
            magnitude: scaling.magnitude as f32,
        })
    }

    /// The cosines and the sines for these positions, with a row for each position.
    pub fn angles(&self, positions: impl Iterator<Item = usize>) -> (Vec<f32>, Vec<f32>) {
        let angles = positions.flat_map(|position| {
            self.frequencies.iter().map(move |frequency| position as f32 * frequency)
        });
        angles.map(|angle| (angle.cos() * self.magnitude, angle.sin() * self.magnitude)).unzip()
    }
}

/// A config's rotary settings. Newer configs keep them all in `rope_parameters`; older ones have
/// `rope_scaling`, and the base at the top level.
struct Settings<'a>(&'a Value);

impl Settings<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        let tables = [&self.0["rope_scaling"], &self.0["rope_parameters"], self.0];
        tables.into_iter().map(|table| &table[key]).find(|value| !value.is_null())
    }

    fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    fn positive(&self, key: &str) -> Option<f64> {
        self.number(key).filter(|&value| value > 0.0)
    }

    fn required(&self, key: &str) -> Result<f64> {
        self.positive(key).with_context(|| format!("its RoPE scaling needs a `{key}` above 0"))
    }

    fn base(&self) -> f64 {
        self.number("rope_theta").unwrap_or(10_000.0)
    }

    /// The context that the model was trained with. Here the top level wins over the tables.
    fn original_context(&self) -> Option<f64> {
        const KEY: &str = "original_max_position_embeddings";
        self.0[KEY].as_f64().or(self.number(KEY))
    }

    fn kind_in(&self, table: &str) -> Option<&str> {
        self.0[table]["rope_type"].as_str().or(self.0[table]["type"].as_str())
    }

    /// Refuses partial rotation, and two tables that name different kinds of scaling.
    fn check(&self) -> Result<()> {
        if let Some(share) = self.get("partial_rotary_factor")
            && share.as_f64() != Some(1.0)
        {
            return Err(not_implemented("partial_rotary_factor", share));
        }
        if let Some(old) = self.kind_in("rope_scaling")
            && let Some(new) = self.kind_in("rope_parameters")
            && old != new
        {
            bail!(
                "`rope_scaling` says {old}, and `rope_parameters` {new}\n\
                 help: keep one of the two tables"
            );
        }
        Ok(())
    }
}

/// Every kind of scaling slows some of the frequencies by `factor`, and `blend` says which.
struct Scaling {
    factor: f64,
    blend: Blend,
    magnitude: f64,
    stretched_context: f64,
}

impl Scaling {
    const NONE: Self =
        Self { factor: 1.0, blend: Blend::KeepAll, magnitude: 1.0, stretched_context: 0.0 };

    fn new(settings: &Settings, head_width: usize, context: usize) -> Result<Self> {
        let original_context = settings.original_context().unwrap_or(context as f64);
        let Some(kind) = settings.get("rope_type").or(settings.get("type")) else {
            return Ok(Self::NONE);
        };
        match kind.as_str() {
            Some("default") => Ok(Self::NONE),
            Some("linear") => {
                let factor = settings.required("factor")?;
                let stretched_context = original_context * factor;
                Ok(Self { factor, blend: Blend::SlowAll, stretched_context, ..Self::NONE })
            }
            Some("llama3") => {
                let low = settings.required("low_freq_factor")?;
                let high = settings.required("high_freq_factor")?;
                let blend = Blend::ByTurns { original_context, low, high };
                Ok(Self { factor: settings.required("factor")?, blend, ..Self::NONE })
            }
            Some("yarn") => {
                let factor = settings.number("factor").unwrap_or(context as f64 / original_context);
                Ok(Self {
                    factor,
                    blend: yarn_blend(settings, head_width as f64, original_context),
                    magnitude: yarn_magnitude(settings, factor),
                    stretched_context: original_context * factor,
                })
            }
            _ => Err(not_implemented("rope_type", kind)),
        }
    }
}

/// Which frequencies are slowed. Those between `low` and `high` are slowed in part.
enum Blend {
    KeepAll,
    SlowAll,
    /// Llama 3 slows those that make fewer than `low` turns in the original context.
    ByTurns {
        original_context: f64,
        low: f64,
        high: f64,
    },
    /// YaRN slows those of the pairs from `high` on.
    ByPair {
        low: f64,
        high: f64,
    },
}

impl Blend {
    /// How much of a pair's frequency stays as it was, from 0 to 1.
    fn kept_share(&self, pair: usize, frequency: f64) -> f64 {
        let share = match *self {
            Self::KeepAll => 1.0,
            Self::SlowAll => 0.0,
            Self::ByTurns { original_context, low, high } => {
                let turns = original_context * frequency / TAU;
                (turns - low) / (high - low)
            }
            Self::ByPair { low, high } => {
                let span = if high == low { 1e-3 } else { high - low };
                1.0 - (pair as f64 - low) / span
            }
        };
        share.clamp(0.0, 1.0)
    }
}

/// See Peng et al., "YaRN: Efficient Context Window Extension of Large Language Models" (2023).
fn yarn_blend(settings: &Settings, head_width: f64, original_context: f64) -> Blend {
    let log_base = settings.base().ln();
    let pair_with =
        |turns: f64| head_width * (original_context / (turns * TAU)).ln() / (2.0 * log_base);
    let mut low = pair_with(settings.positive("beta_fast").unwrap_or(32.0));
    let mut high = pair_with(settings.positive("beta_slow").unwrap_or(1.0));
    if settings.get("truncate") != Some(&Value::Bool(false)) {
        low = low.floor();
        high = high.ceil();
    }
    Blend::ByPair { low: low.max(0.0), high: high.min(head_width - 1.0) }
}

/// YaRN sharpens attention as it stretches the context, unless the config gives its own factor.
fn yarn_magnitude(settings: &Settings, factor: f64) -> f64 {
    if let Some(magnitude) = settings.number("attention_factor") {
        return magnitude;
    }
    let temperature = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
    match (settings.positive("mscale"), settings.positive("mscale_all_dim")) {
        (Some(own), Some(all)) => temperature(own) / temperature(all),
        _ => temperature(1.0),
    }
}
