//! `session_options`: ONNX Runtime's configuration entries. Start at [`read`].
//!
//! The runtime takes any key with any value, and ignores those that it does not know. A sweep of
//! such an entry would choose among twins, so only those that it is known to read get through.

use serde_json::Value;

use crate::spec::{Key, Problem, Table};
use crate::value::axis_text;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It is on only if it is exactly "1".
    Switch,
    Number,
    Text,
}

#[derive(Clone, Copy, PartialEq)]
enum Needs {
    Nothing,
    Optimising,
    Arm,
}

#[rustfmt::skip]
const ENTRIES: &[(&str, Kind, Needs)] = &[
    ("mlas.disable_kleidiai", Kind::Switch, Needs::Arm),
    ("mlas.enable_gemm_fastmath_arm64_bfloat16", Kind::Switch, Needs::Arm),
    ("mlas.use_lut_gemm", Kind::Switch, Needs::Nothing),
    ("optimization.enable_cast_chain_elimination", Kind::Switch, Needs::Optimising),
    ("optimization.enable_gelu_approximation", Kind::Switch, Needs::Optimising),
    ("session.allow_released_opsets_only", Kind::Switch, Needs::Nothing),
    ("session.disable_aot_function_inlining", Kind::Switch, Needs::Nothing),
    ("session.disable_cpu_ep_fallback", Kind::Switch, Needs::Nothing),
    ("session.disable_double_qdq_remover", Kind::Switch, Needs::Optimising),
    ("session.disable_prepacking", Kind::Switch, Needs::Nothing),
    ("session.disable_qdq_constant_folding", Kind::Switch, Needs::Optimising),
    ("session.disable_quant_qdq", Kind::Switch, Needs::Optimising),
    ("session.dynamic_block_base", Kind::Number, Needs::Nothing),
    ("session.enable_dq_matmulnbits_fusion", Kind::Switch, Needs::Optimising),
    ("session.enable_quant_qdq_cleanup", Kind::Switch, Needs::Optimising),
    ("session.force_spinning_stop", Kind::Switch, Needs::Nothing),
    ("session.graph_optimizations_loop_level", Kind::Number, Needs::Optimising),
    ("session.intra_op.allow_spinning", Kind::Switch, Needs::Nothing),
    ("session.intra_op.spin_backoff_max", Kind::Number, Needs::Nothing),
    ("session.intra_op.spin_duration_us", Kind::Number, Needs::Nothing),
    ("session.intra_op_thread_affinities", Kind::Text, Needs::Nothing),
    ("session.qdq_matmulnbits_accuracy_level", Kind::Number, Needs::Optimising),
    ("session.qdq_matmulnbits_block_size", Kind::Number, Needs::Optimising),
    ("session.qdqisint8allowed", Kind::Switch, Needs::Optimising),
    ("session.set_denormal_as_zero", Kind::Switch, Needs::Nothing),
    ("session.strict_shape_type_inference", Kind::Switch, Needs::Nothing),
    ("session.use_device_allocator_for_initializers", Kind::Switch, Needs::Nothing),
    ("session.x64quantprecision", Kind::Switch, Needs::Nothing),
];

/// Each entry as the runtime takes it. The table was written at `home`.
pub fn read(table: &Table, home: &Key, optimises: bool) -> Result<Table, Problem> {
    let mut entries = Table::new();
    for (name, key, value) in flattened(table, "", home) {
        let Some(&(_, kind, needs)) = ENTRIES.iter().find(|(known, ..)| *known == name) else {
            let problem = key.problem(format!("ONNX Runtime is not known to read `{name}` here"));
            return Err(problem.at_name().suggest(&name, ENTRIES.iter().map(|(known, ..)| *known)));
        };
        let lack = match needs {
            Needs::Optimising if !optimises => Some("with `optimization` off"),
            Needs::Arm if !cfg!(target_arch = "aarch64") => Some("on any CPU but Arm's"),
            _ => None,
        };
        if let Some(lack) = lack {
            return Err(key.problem(format!("ONNX Runtime ignores `{name}` {lack}")).at_name());
        }
        let text = axis_text(value);
        let text: String = match (kind, text.as_str()) {
            (Kind::Switch, "1" | "true") => "1".into(),
            (Kind::Switch, "0" | "false") => "0".into(),
            (Kind::Switch, _) => return Err(key.problem(format!("`{name}` must be true or false"))),
            (Kind::Number, number) if number.parse::<i32>().is_err() => {
                return Err(key.problem(format!("`{name}` must be a whole number")));
            }
            (Kind::Text, _) if !value.is_string() => {
                return Err(key.problem(format!("`{name}` must be a string")));
            }
            _ => text,
        };
        if entries.insert(name.clone(), text.into()).is_some() {
            return Err(key.problem(format!("`{name}` is set twice")).at_name());
        }
    }
    Ok(entries)
}

/// TOML makes tables of a name with dots, unless it is in quotes.
fn flattened<'a>(table: &'a Table, prefix: &str, home: &Key) -> Vec<(String, Key, &'a Value)> {
    let entries = table.iter().flat_map(|(name, value)| match value {
        Value::Object(inner) => flattened(inner, &format!("{prefix}{name}."), &home.join(name)),
        _ => vec![(format!("{prefix}{name}"), home.join(name), value)],
    });
    entries.collect()
}
