//! From the layers' figures to a cause, and what to do about it. Start at [`Diagnosis::conclude`].

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Diagnosis, Layer};
use crate::text::{clipped, percent};
use crate::value::Real;

/// A layer is the cause when it has this share of the summed squares of all harms.
const MAIN_SHARE: f64 = 0.5;
/// Rounding to 8 bits does not cost a layer this much.
const BEYOND_ROUNDING: f64 = 0.15;
const MUCH_CLIPPING: f64 = 0.01;
const LEFT_IN_FLOAT: usize = 3;
/// A few layers stand out when each has so many times the local error of every other.
const FAR_ABOVE: f64 = 5.0;
const MOST_OUTLIERS: usize = 3;
/// Rounding to 16 bits costs a layer less than this, and beside exact layers anything is far above.
const LEAST_OUTLIER: f64 = 1e-3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The pair could not be opened up.
    #[default]
    Unknown,
    /// Parity passes.
    None,
    /// One layer does most of the harm.
    Layer,
    /// Many layers each do a little.
    Spread,
    /// The two models are given different inputs.
    Inputs,
    /// The mismatch goes away when the tensors are exposed.
    Fusion,
    /// The layers that were paired account for little of the mismatch.
    Unpaired,
    /// The models' own outputs agree.
    Outside,
}

impl Diagnosis {
    pub fn unknown(reason: &str) -> Self {
        Self { summary: format!("The layers cannot be compared: {reason}"), ..Self::default() }
    }

    /// Fills in the cause, the blame and the advice.
    pub(super) fn conclude(&mut self, has_passed: bool) {
        let harmful = self.layers.iter().filter(|layer| harm(layer) > 0.0);
        let ranked = harmful
            .sorted_by(|one, other| harm(other).total_cmp(&harm(one)))
            .cloned()
            .collect_vec();
        let quantised = ranked.iter().filter(|layer| layer.is_quantised && !layer.nodes.is_empty());
        self.leave_in_float =
            quantised.take(LEFT_IN_FLOAT).flat_map(|layer| layer.nodes.clone()).unique().collect();
        self.cause = if has_passed { Cause::None } else { self.find_cause(&ranked) };
        self.summary = self.summarise(&ranked);
        self.advice = self.advise(ranked.first());
        self.blame = ranked
            .into_iter()
            .next()
            .filter(|_| matches!(self.cause, Cause::Layer | Cause::Spread));
        self.outliers = outliers(&self.layers);
        self.name_outliers();
    }

    /// Later layers may damp a fault on these items, so that it does little harm or even passes.
    fn name_outliers(&mut self) {
        let blamed = self.blame.as_ref().filter(|_| self.cause == Cause::Layer);
        let unblamed = self
            .outliers
            .iter()
            .filter(|layer| blamed.is_none_or(|blamed| blamed.reference != layer.reference));
        let named = unblamed
            .map(|layer| format!("{} is off by {}", describe(layer), percent(layer.local_error.0)))
            .join(", and ");
        if named.is_empty() {
            return;
        }
        self.summary += &format!(
            " But fed the reference's input, {named}, which is far above the other layers."
        );
        self.advice.insert(
            0,
            "Compare what stands out on both sides: a fault that does little harm on these items \
             may do more on others."
                .into(),
        );
    }

    /// `ranked` has the harmful layers, the worst first.
    fn find_cause(&self, ranked: &[Layer]) -> Cause {
        let errors = self.output_error.zip(self.exposed_output_error);
        if errors.is_some_and(|(plain, exposed)| exposed.0 < plain.0 / 4.0) {
            return Cause::Fusion;
        }
        let accounted: f64 = ranked.iter().map(harm).sum();
        let has_unpaired = self.unpaired.reference + self.unpaired.candidate > 0;
        if has_unpaired && errors.is_some_and(|(plain, _)| accounted < plain.0 / 4.0) {
            return Cause::Unpaired;
        }
        let Some(worst) = ranked.first().filter(|_| errors.is_none_or(|(plain, _)| plain.0 > 0.0))
        else {
            return Cause::Outside;
        };
        let all: f64 = ranked.iter().map(|layer| harm(layer).powi(2)).sum();
        if worst.is_input {
            Cause::Inputs
        } else if harm(worst).powi(2) >= MAIN_SHARE * all {
            Cause::Layer
        } else {
            Cause::Spread
        }
    }

    fn summarise(&self, ranked: &[Layer]) -> String {
        let error = |figure: Option<Real>| {
            figure.map_or("an unknown share".into(), |error| percent(error.0))
        };
        let output = error(self.output_error);
        match (self.cause, ranked.first()) {
            (Cause::None, _) => format!("No layer is blamed. The outputs differ by {output}."),
            (Cause::Fusion, _) => format!(
                "The outputs differ by {output}, but only by {} once the tensors are exposed, \
                 so the layers do not show the mismatch.",
                error(self.exposed_output_error)
            ),
            (Cause::Unpaired, _) => format!(
                "The outputs differ by {output}, and the paired layers account for little of that."
            ),
            (Cause::Inputs, Some(worst)) => format!(
                "The inputs already differ: {} by {}, which alone moves the output by {}.",
                describe(worst),
                percent(worst.error.0),
                percent(harm(worst))
            ),
            (Cause::Layer, Some(worst)) => format!(
                "The blame goes to {}. Fed the reference's input it is off by {}, which alone \
                 moves the output by {}. The outputs differ by {output}.",
                describe(worst),
                percent(worst.local_error.0),
                percent(harm(worst))
            ),
            (Cause::Spread, Some(worst)) => format!(
                "The error is spread over many layers. The outputs differ by {output}, and \
                 the worst layer, {}, alone moves them by {}.",
                describe(worst),
                percent(harm(worst))
            ),
            _ => "No layer differs, so the cause is outside the graphs.".into(),
        }
    }

    fn advise(&self, worst: Option<&Layer>) -> Vec<String> {
        let advice = match (self.cause, worst) {
            (Cause::Layer | Cause::Spread, Some(worst)) => return self.advise_on_layer(worst),
            (Cause::Inputs, _) => {
                "Give both the same preprocessing: check `mean`, `std`, `channels`, `layout` \
                 and the tokenizer."
            }
            (Cause::Fusion, _) => {
                "Exposing tensors undoes the runtime's fusions, so suspect one of those: try `optimization = \"none\"`."
            }
            (Cause::Unpaired, _) => {
                "Look for a layer that only one model has, such as a softmax at its end."
            }
            (Cause::Outside, _) => {
                "Read the parity's own message, and check how the outputs are paired, pooled and decoded."
            }
            _ => return Vec::new(),
        };
        vec![advice.into()]
    }

    fn advise_on_layer(&self, worst: &Layer) -> Vec<String> {
        let mut advice = Vec::new();
        let is_alone = self.cause == Cause::Layer;
        if is_alone && (!worst.is_quantised || worst.local_error.0 > BEYOND_ROUNDING) {
            advice.push(
                "Compare that layer on both sides: its weights, bias, padding and activation."
                    .into(),
            );
        }
        if let Some(share) = worst.clipped.filter(|&share| share > MUCH_CLIPPING) {
            advice.push(format!(
                "{} of its values are beyond its quantised range: calibrate on data like this \
                 input.",
                percent(share)
            ));
        }
        if !self.leave_in_float.is_empty() {
            let list = serde_json::to_string(&self.leave_in_float).unwrap_or_default();
            advice.push(format!(
                "If quantising is the cause, leave the worst layers in float: \
                 nodes_to_exclude={list}"
            ));
        }
        if !is_alone {
            advice.push(
                "No one layer will mend it: keep more precision throughout, or judge by \
                 quality and widen the tolerance."
                    .into(),
            );
        } else if advice.is_empty() {
            advice.push("Keep that layer in higher precision.".into());
        }
        advice
    }
}

/// The few layers above a wide gap in the local errors, the worst first.
fn outliers(layers: &[Layer]) -> Vec<Layer> {
    let inner = layers.iter().filter(|layer| !layer.is_input);
    let ranked = inner
        .sorted_by(|one, other| other.local_error.0.total_cmp(&one.local_error.0))
        .collect_vec();
    // The rest must be more than those, or they show nothing of what is usual.
    let most = MOST_OUTLIERS.min(ranked.len().saturating_sub(1) / 2);
    let count = (1..=most).rev().find(|&count| {
        let [last, next] = [count - 1, count].map(|at| ranked[at].local_error.0);
        last >= LEAST_OUTLIER && last > FAR_ABOVE * next
    });
    ranked.into_iter().take(count.unwrap_or(0)).cloned().collect()
}

fn harm(layer: &Layer) -> f64 {
    layer.harm.map_or(0.0, |harm| harm.0)
}

fn describe(layer: &Layer) -> String {
    let name = clipped(&layer.reference, 80);
    match &layer.operators[..] {
        [] => name,
        operators => format!("{name} ({})", operators.iter().take(4).join(", ")),
    }
}
