use indexmap::IndexMap;
use serde_json::{Value, json};

use super::golden::StoredInference;
use super::rules::Rules;
use super::tolerance::Tolerance;
use crate::report::Finding;
use crate::task::infer::layout::Layout;
use crate::task::infer::output::inference::{Inference, Item};
use crate::task::{Attachments, GoldenForm};
use crate::value::{Blobs, Dtype, Quantization, Tensor, TensorDigest};

fn output(blobs: &Blobs, names_and_lengths: &[(&str, usize)]) -> Inference {
    let tensors = names_and_lengths.iter().map(|&(name, length)| TensorDigest {
        name: name.into(),
        dtype: Dtype::Uint8,
        shape: vec![length],
        sha256: blobs.put(&vec![1; length]).unwrap(),
        quantization: None,
        pooled: false,
    });
    Inference { tensors: tensors.collect(), ..Inference::default() }
}

#[test]
fn a_transcript_hides_no_other_output_and_equal_numbers_hide_no_other_words() {
    let folder = tempfile::tempdir().unwrap();
    let blobs = Blobs::open(folder.path().into()).unwrap();
    let said = |text: &str, length: usize| Inference {
        text: Some(text.into()),
        ..output(&blobs, &[("scores", length)])
    };

    for (keys, candidate, passes) in [
        ("{}", said("a", 1), true),
        ("{}", said("b", 1), false),
        ("{}", said("a", 2), false),
        (r#"{"agreement": 0.9}"#, said("a", 2), true),
        (r#"{"agreement": 0.9, "outputs": {"scores": {"atol": 0.1}}}"#, said("a", 1), true),
        (r#"{"agreement": 0.9, "outputs": {"scores": {"atol": 0.1}}}"#, said("a", 2), false),
        (r#"{"atol": 0.1, "outputs": {"text": {"agreement": 0.9}}}"#, said("a", 2), false),
    ] {
        let tolerances: [Tolerance; 1] = [serde_json::from_str(keys).unwrap()];
        let finding = Rules::of_golden(&tolerances, &blobs).compare(&said("a", 1), &candidate);
        assert_eq!(finding.passed(), passes, "{keys}: {}", finding.message);
    }
}

#[test]
fn a_golden_allows_no_other_output_name_or_length() {
    let folder = tempfile::tempdir().unwrap();
    let blobs = Blobs::open(folder.path().into()).unwrap();
    let golden = output(&blobs, &[("y", 1)]);

    for (candidate, cause) in [
        (&[("z", 1)][..], "names have changed"),
        (&[("y", 1), ("z", 1)], "names have changed"),
        (&[("y", 0)], "shape"),
    ] {
        let finding = Rules::of_golden(&[], &blobs).compare(&golden, &output(&blobs, candidate));
        assert!(!finding.passed() && finding.message.contains(cause), "{}", finding.message);
    }
}

struct Store {
    blobs: Blobs,
    folder: tempfile::TempDir,
}

impl Store {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { blobs: Blobs::open(folder.path().into()).unwrap(), folder }
    }

    fn digest(&self, name: &str, dtype: Dtype, shape: &[usize], values: &[f64]) -> TensorDigest {
        let tensor = Tensor::from_values(dtype, shape.into(), values.iter().copied()).unwrap();
        TensorDigest {
            name: name.into(),
            dtype,
            shape: shape.into(),
            sha256: self.blobs.put(tensor.bytes()).unwrap(),
            quantization: None,
            pooled: false,
        }
    }

    /// An item for each row, which is its output `y`.
    fn rows<const N: usize>(&self, dtype: Dtype, rows: &[[f64; N]]) -> Inference {
        let items = rows.iter().enumerate().map(|(number, row)| {
            let tensors = vec![self.digest("y", dtype, &[N], row)];
            Item { name: format!("item{number}"), tensors, ..Item::default() }
        });
        Inference::of(items.collect())
    }

    /// The one output `y`, of floats.
    fn shaped(&self, shape: &[usize], values: &[f64]) -> Inference {
        of_tensors([self.digest("y", Dtype::Float64, shape, values)])
    }

    fn compare(&self, keys: &Value, reference: &Inference, candidate: &Inference) -> Finding {
        let tolerances: [Tolerance; 1] = [serde_json::from_value(keys.clone()).unwrap()];
        Rules::of_golden(&tolerances, &self.blobs).compare(reference, candidate)
    }
}

fn of_tensors<const N: usize>(tensors: [TensorDigest; N]) -> Inference {
    Inference { tensors: tensors.into(), ..Inference::default() }
}

#[track_caller]
fn assert_finding(finding: &Finding, passes: bool, words: &str) {
    assert_eq!(finding.passed(), passes, "{}", finding.message);
    assert!(finding.message.contains(words), "{}", finding.message);
}

#[test]
fn each_key_judges_alone_and_the_default_shrinks_with_the_values() {
    let store = Store::new();
    for (keys, reference, candidate, passes) in [
        (json!({}), [1.0, 2.0], [1.1, 2.2], false),
        (json!({ "atol": 0.3 }), [1.0, 2.0], [1.1, 2.2], true),
        (json!({ "rtol": 0.2 }), [1.0, 2.0], [1.1, 2.2], true),
        (json!({ "cosine": 0.99 }), [1.0, 2.0], [2.0, 4.0], true),
        (json!({ "top_k": 1 }), [1.0, 2.0], [0.0, 9.0], true),
        (json!({ "top_k": 1, "atol": 0.3 }), [1.0, 2.0], [0.0, 9.0], false),
        (json!({ "top_k": 1, "rtol": 0.3 }), [1.0, 2.0], [0.0, 9.0], false),
        (json!({}), [0.0, 1e-6], [5e-8, 1e-6], true),
        (json!({}), [0.0, 0.0], [5e-8, 0.0], true),
        (json!({}), [0.0, 1e-6], [2e-7, 1e-6], false),
        (json!({ "atol": 3 }), [1.0, 2.0], [1.1, 2.0], false),
        (json!({ "atol": 3 }), [1.0, 2.0], [1.0, 2.0], true),
    ] {
        let [reference, candidate] =
            [reference, candidate].map(|row| store.rows(Dtype::Float64, &[row]));

        let finding = store.compare(&keys, &reference, &candidate);

        assert_eq!(finding.passed(), passes, "{keys}: {}", finding.message);
    }
}

#[test]
fn agreement_is_the_share_of_equal_tags_unless_a_class_is_lost() {
    let store = Store::new();
    let tags = |row, items| store.rows(Dtype::Int32, &vec![row; items]);
    let (reference, one_off) = ([0.0, 0.0, 1.0, 2.0], [0.0, 0.0, 1.0, 1.0]);
    for (keys, candidate, items, passes, words) in [
        (json!({ "agreement": 0.75 }), one_off, 4, true, "the agreement is 75 %"),
        (json!({ "agreement": 0.8 }), one_off, 1, false, "3 of 4 tags agree, and 80 % must"),
        (json!({ "agreement": 0.8 }), one_off, 1, false, "class 2 became class 1"),
        (json!({ "agreement": 0.75 }), one_off, 5, false, "it never gives class 2"),
        (json!({ "agreement": 0.5 }), [0.0, 0.0, 2.0, 1.0], 5, false, "it never gives class 1"),
        (json!({ "agreement": 0.5 }), [0.0; 4], 1, false, "all tags one class"),
        (json!({ "agreement": 0.5 }), reference, 5, true, "5 of 5 items agree; over"),
        (json!({ "agreement": 0.5, "atol": 1 }), reference, 1, false, "keep one kind"),
    ] {
        let finding = store.compare(&keys, &tags(reference, items), &tags(candidate, items));

        assert_finding(&finding, passes, words);
    }
}

#[test]
fn agreement_of_texts_counts_the_words_that_need_no_edit() {
    let store = Store::new();
    let said =
        |text: &str| Inference { text: Some(text.into()), ..output(&store.blobs, &[("text", 1)]) };
    let keys = json!({ "agreement": 0.75 });

    let [near, far] =
        ["a b c x", "a b x x"].map(|text| store.compare(&keys, &said("a b c d"), &said(text)));

    assert_finding(&near, true, r#"3 of 4 words agree, and 75 % must; expected "a b c d""#);
    assert_finding(&far, false, "2 of 4 words");
    assert_finding(&store.compare(&keys, &said("a b"), &said("a b c d e")), false, "2 of 5 words");
    assert!(!store.compare(&keys, &said("a"), &said("a")).message.contains("expected"));
}

#[test]
fn items_must_pair_and_a_failure_names_the_worst_four() {
    let store = Store::new();
    let reference = store.rows(Dtype::Float64, &[[1.0]; 5]);
    let compare = |rows: &[[f64; 1]]| {
        store.compare(&json!({}), &reference, &store.rows(Dtype::Float64, rows))
    };

    let lenient = Rules { min_pass_rate: 0.5, ..Rules::of_golden(&[], &store.blobs) };
    assert_finding(&lenient.compare(&reference, &reference), true, "agree, and 50 % must");
    assert_finding(&compare(&[[1.0]; 4]), false, r#"only one side has "item4""#);
    assert_finding(&compare(&[[1.0]; 6]), false, r#"only one side has "item5""#);
    let one = compare(&[[1.0], [2.0], [1.0], [1.0], [1.0]]).message;
    let four = compare(&[[1.0], [2.0], [3.0], [4.0], [5.0]]).message;
    let five = compare(&[[6.0], [2.0], [3.0], [4.0], [5.0]]).message;
    assert!(one.starts_with("4 of 5 items agree; the worst is item1") && !one.contains("also"));
    assert!(four.ends_with("also off: item3, item2, item1"), "{four}");
    assert!(five.ends_with("also off: item4, item3, item2, …"), "{five}");
}

#[test]
fn a_golden_gives_back_texts_boxes_and_tensors_of_any_size() {
    let store = Store::new();
    let attachments = Attachments::beside(&store.folder.path().join("golden.json"));
    let boxes = json!([{ "label": null, "index": 1, "score": 0.5, "box": [0.0, 0.0, 1.0, 1.0] }]);
    for (items, files) in [(1, 1), (2, 2)] {
        let mut all =
            store.rows(Dtype::Float64, &[[1.0; 257], [2.0; 257]][..items]).all_items().to_vec();
        for item in &mut all {
            item.text = Some("words".into());
            item.detections = serde_json::from_value(boxes.clone()).unwrap();
            item.detection_outputs = vec!["boxes".into()];
        }
        if let [only] = &mut all[..] {
            only.name.clear();
        }
        let meaning = serde_json::from_value(json!({ "vectors": "dot" })).unwrap();
        let output = Inference { meaning, ..Inference::of(all) };

        let stored = StoredInference::store(&output, &store.blobs, &attachments).unwrap();

        assert_eq!(stored.attachments().len(), files);
        assert_eq!(json!(stored.restore(&store.blobs, &attachments).unwrap()), json!(output));
    }
}

#[test]
fn a_rule_for_rows_gives_way_where_it_could_not_fail() {
    let store = Store::new();
    let [one, two] = [1.0, 2.0].map(|value| store.rows(Dtype::Float64, &[[value]]));

    for keys in [json!({ "cosine": 0.9 }), json!({ "top_k": 1 })] {
        assert_finding(&store.compare(&keys, &one, &two), false, "does not suit rows of 1");
    }
}

#[test]
fn equal_numbers_fail_if_they_are_read_in_another_way_and_unequal_ones_say_so_first() {
    let store = Store::new();
    let read_by = |similarity: &str, value| Inference {
        meaning: serde_json::from_value(json!({ "vectors": similarity })).unwrap(),
        ..store.rows(Dtype::Float64, &[[value]])
    };

    let [equal, unequal] = [1.0, 2.0]
        .map(|value| store.compare(&json!({}), &read_by("dot", 1.0), &read_by("cosine", value)));

    assert_finding(&equal, false, "compared by dot, and now by cosine");
    assert_finding(&unequal, false, "0 of 1 items agree");
}

#[test]
fn the_worst_item_comes_first() {
    let store = Store::new();
    let [reference, candidate] =
        [[[1.0]; 3], [[2.0], [1.0], [3.0]]].map(|rows| store.rows(Dtype::Float64, &rows));

    let order = Rules::of_golden(&[], &store.blobs).worst_first(&reference, &candidate);

    assert_eq!(order, ["item2", "item0", "item1"]);
}

#[test]
fn the_item_that_agrees_least_is_the_worst() {
    let store = Store::new();
    let reference = store.rows(Dtype::Int32, &[[0.0, 1.0, 2.0, 3.0]; 2]);
    let candidate = store.rows(Dtype::Int32, &[[0.0, 1.0, 2.0, 2.0], [0.0, 1.0, 1.0, 1.0]]);

    let finding = store.compare(&json!({ "agreement": 0.5 }), &reference, &candidate);

    assert_finding(&finding, true, "the worst is item1");
}

#[test]
fn a_mask_has_pixels_and_scores_that_could_be_a_mask_or_tags_are_refused() {
    let store = Store::new();
    let scores: Vec<f64> = (0..30).map(|at| f64::from(at % 7) / 7.0).collect();
    let tolerances: [Tolerance; 1] = [serde_json::from_str(r#"{"agreement": 0.9}"#).unwrap()];
    let rules =
        Rules { layouts: [Some(Layout::Nhwc); 2], ..Rules::of_golden(&tolerances, &store.blobs) };
    for (shape, has_tokens, passes, words) in [
        (&[1, 2, 3, 5][..], false, true, "6 of 6 pixels agree"),
        (&[1, 6, 5], true, true, "6 of 6 tags agree"),
        (&[1, 6, 5], false, false, "could be a mask"),
        (&[6, 5], true, true, "6 of 6 tags agree"),
        (&[1, 1, 30], true, false, "one class everywhere"),
        (&[1, 1, 30], false, false, "could be a vector"),
        (&[1, 30], true, false, "could be a vector"),
        (&[1, 1, 1, 30], false, false, "could be a vector"),
        (&[1, 30, 1, 1], false, false, "could be a vector"),
        (&[1, 1, 30, 1], false, false, "could be a vector"),
        (&[1, 1, 6, 5], false, true, "30 of 30 pixels agree"),
        (&[1, 1, 6, 5], true, false, "could be a mask"),
        (&[1, 6, 5, 1], true, false, "could be a mask"),
        (&[1, 2, 3, 5], true, true, "6 of 6 pixels agree"),
    ] {
        let output = Inference { has_tokens, ..store.shaped(shape, &scores) };

        assert_finding(&rules.compare(&output, &output), passes, words);
    }
}

#[test]
fn a_parity_moves_the_channels_where_shapes_or_layouts_tell_how_and_else_says_so() {
    const HINT: &str = "set each one's `layout`";
    let store = Store::new();
    let same_names = IndexMap::new();
    let counted = |shape: &[usize], first: usize| {
        let values = (first..).take(shape.iter().product()).map(|value| value as f64);
        store.shaped(shape, &values.collect::<Vec<_>>())
    };
    let parity = |layouts| Rules {
        renamed: Some(&same_names),
        layouts,
        ..Rules::of_golden(&[], &store.blobs)
    };
    let (unknown, stated) = ([None; 2], [Some(Layout::Nchw); 2]);

    let transposed = store.shaped(&[1, 3, 2], &[1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    let moved = parity(unknown).compare(&counted(&[1, 2, 3], 1), &transposed);
    assert_finding(&moved, true, "[1, 3, 2] was transposed");
    let still_off = parity(unknown).compare(&counted(&[1, 2, 3], 2), &transposed);
    assert!(!still_off.passed() && !still_off.message.contains(HINT));
    for (rules, shape, first, has_hint) in [
        (parity(unknown), &[1, 2, 2][..], 2, true),
        (parity(unknown), &[1, 2, 2], 1, false),
        (parity(unknown), &[1, 2, 3], 2, false),
        (parity(unknown), &[4, 1, 1], 2, false),
        (parity(stated), &[1, 2, 2], 2, false),
        (Rules::of_golden(&[], &store.blobs), &[1, 2, 2], 2, false),
    ] {
        let finding = rules.compare(&counted(shape, 1), &counted(shape, first));

        assert_eq!(finding.message.contains(HINT), has_hint, "{shape:?}: {}", finding.message);
    }
}

#[test]
fn outputs_pairs_two_names_in_either_order() {
    let store = Store::new();
    let [reference, candidate] =
        ["y", "z"].map(|name| of_tensors([store.digest(name, Dtype::Float64, &[1], &[1.0])]));
    for ((one, other), passes) in [(("y", "z"), true), (("z", "y"), true), (("y", "w"), false)] {
        let renamed = IndexMap::from([(one.into(), other.into())]);
        let rules = Rules { renamed: Some(&renamed), ..Rules::of_golden(&[], &store.blobs) };

        assert_eq!(rules.compare(&reference, &candidate).passed(), passes, "{one}, {other}");
    }
}

#[test]
fn a_rule_for_rows_holds_the_order_of_bytes_and_gives_way_on_ids() {
    let store = Store::new();
    for (dtype, passes) in [(Dtype::Uint8, true), (Dtype::Int16, false), (Dtype::Int32, false)] {
        let [one, other] = [[1.0, 9.0], [2.0, 8.0]].map(|row| store.rows(dtype, &[row]));

        assert_eq!(store.compare(&json!({ "top_k": 1 }), &one, &other).passed(), passes, "{dtype}");
    }
}

#[test]
fn a_row_is_the_last_axis_that_has_several_values() {
    let store = Store::new();
    let [one, other] = [[1.0, 2.0], [2.0, 4.0]].map(|row| store.shaped(&[1, 2, 1], &row));

    assert_finding(&store.compare(&json!({ "cosine": 0.9 }), &one, &other), true, "cosine");
}

#[test]
fn a_message_has_a_large_integer_whole_and_a_quantised_one_as_its_real_value() {
    let store = Store::new();
    let id = |value: i64| {
        let digest = store.digest("y", Dtype::Int64, &[1], &[0.0]);
        of_tensors([TensorDigest {
            sha256: store.blobs.put(&value.to_le_bytes()).unwrap(),
            ..digest
        }])
    };
    let halves = |stored| {
        let quantization = Some(Quantization { scale: 0.5, zero_point: 0 });
        of_tensors([TensorDigest {
            quantization,
            ..store.digest("y", Dtype::Int8, &[1], &[stored])
        }])
    };
    let large = id((1 << 53) + 1);
    let attachments = Attachments::beside(&store.folder.path().join("golden.json"));

    assert_finding(&store.compare(&json!({}), &large, &id(0)), false, "9007199254740993");
    assert_finding(&store.compare(&json!({}), &halves(75.0), &halves(0.0)), false, "37.5");
    let rounded = store.shaped(&[1], &[2_f64.powi(53)]);
    assert!(!store.compare(&json!({}), &large, &rounded).passed());
    for (real, passes) in [(1.0, true), (1.5, false), (f64::INFINITY, false), (f64::NAN, false)] {
        let finding = store.compare(&json!({}), &id(1), &store.shaped(&[1], &[real]));
        assert_eq!(finding.passed(), passes, "{real}");
    }
    let stored = StoredInference::store(&large, &store.blobs, &attachments).unwrap();
    assert_eq!(json!(stored.restore(&store.blobs, &attachments).unwrap()), json!(large));
}

#[test]
fn outputs_that_are_all_empty_compare_nothing() {
    let store = Store::new();
    let empty = store.shaped(&[0], &[]);

    assert_finding(&store.compare(&json!({}), &empty, &empty), false, "every output is empty");
}

#[test]
fn boxes_are_judged_by_the_keys_for_boxes_and_tensors_by_the_others() {
    let store = Store::new();
    let detected = |scores: &[f64]| {
        let boxes = scores.iter().zip(0..).map(|(score, index)| {
            json!({ "label": null, "index": index, "score": score, "box": [0.0, 0.0, 1.0, 1.0] })
        });
        let detections = serde_json::from_value(boxes.collect()).unwrap();
        Inference { detections, detection_outputs: vec!["y".into()], ..store.shaped(&[1], &[1.0]) }
    };
    let (plain, two) = (store.shaped(&[1], &[1.0]), detected(&[0.9, 0.8]));
    for (keys, reference, candidate, passes, words) in [
        (json!({ "iou": 0.5 }), &two, &two, true, "2 of 2 boxes"),
        (json!({ "atol": 0.1 }), &detected(&[0.0]), &plain, true, "y: "),
        (json!({ "min_score": 0.5 }), &plain, &plain, false, "a side has none"),
        (json!({ "iou": 0.5 }), &plain, &plain, false, "a side has none"),
        (json!({ "iou": 0.5 }), &detected(&[0.0]), &plain, false, "a side has none"),
        (json!({ "atol": 0.1 }), &two, &two, false, "nothing reads the tolerances"),
        (json!({ "outputs": { "y": { "atol": 0.1 } } }), &two, &two, false, "nothing reads"),
    ] {
        assert_finding(&store.compare(&keys, reference, candidate), passes, words);
    }
    assert_eq!(store.compare(&json!({}), &two, &detected(&[0.9])).actual, 1);
}

#[test]
fn a_text_that_a_worker_gives_stands_for_none_of_its_other_outputs() {
    let store = Store::new();
    let said = |confidence: Option<f64>| {
        let mut tensors = vec![store.digest("text", Dtype::Uint8, &[1], &[97.0])];
        tensors
            .extend(confidence.map(|own| store.digest("c", Dtype::Float64, &[1, 2], &[own, 9.0])));
        Inference { text: Some("a".into()), tensors, ..Inference::default() }
    };
    let decoded = Inference { text: Some("a".into()), ..store.shaped(&[1], &[1.0]) };
    let (bare, sure, unsure) = (said(None), said(Some(1.0)), said(Some(0.5)));
    let same_names = IndexMap::new();
    for (keys, reference, candidate, passes) in [
        (json!({}), &sure, &sure, true),
        (json!({}), &sure, &unsure, false),
        (json!({}), &sure, &bare, false),
        (json!({}), &bare, &sure, false),
        (json!({}), &bare, &decoded, true),
        (json!({}), &decoded, &sure, true),
        (json!({ "atol": 0.6 }), &sure, &unsure, true),
        (json!({ "agreement": 0.9 }), &sure, &unsure, false),
        (json!({ "agreement": 0.9 }), &sure, &sure, true),
        (json!({ "agreement": 0.9, "outputs": { "c": { "atol": 0.6 } } }), &sure, &unsure, true),
    ] {
        let tolerances: [Tolerance; 1] = [serde_json::from_value(keys.clone()).unwrap()];
        let parity =
            Rules { renamed: Some(&same_names), ..Rules::of_golden(&tolerances, &store.blobs) };

        let finding = parity.compare(reference, candidate);

        assert_eq!(finding.passed(), passes, "{keys}: {}", finding.message);
    }
}

#[test]
fn a_detectors_other_outputs_are_still_paired_by_the_names_given() {
    let store = Store::new();
    let boxes = json!([{ "label": null, "index": 1, "score": 0.5, "box": [0.0, 0.0, 1.0, 1.0] }]);
    let detected = |outputs: [(&str, f64); 3]| Inference {
        detections: serde_json::from_value(boxes.clone()).unwrap(),
        detection_outputs: vec![outputs[0].0.into()],
        ..of_tensors(
            outputs.map(|(name, value)| store.digest(name, Dtype::Float64, &[1], &[value])),
        )
    };
    let names = [("boxes", "found"), ("a", "d"), ("b", "c")];
    let renamed = IndexMap::from(names.map(|(one, other)| (one.into(), other.into())));
    let parity = Rules { renamed: Some(&renamed), ..Rules::of_golden(&[], &store.blobs) };

    let finding = parity.compare(
        &detected([("boxes", 0.0), ("a", 1.0), ("b", 2.0)]),
        &detected([("found", 9.0), ("c", 2.0), ("d", 1.0)]),
    );

    assert_finding(&finding, true, "1 of 1 boxes");
}

#[test]
fn agreement_takes_no_map_of_depths_for_a_mask() {
    let store = Store::new();
    let map = |name, dtype, values: [f64; 4]| store.digest(name, dtype, &[1, 1, 2, 2], &values);
    let mask = map("mask", Dtype::Int64, [0.0, 1.0, 1.0, 0.0]);
    let scores =
        |name, scale: f64| map(name, Dtype::Float64, [-1.5, 2.5, 3.5, -4.5].map(|own| own * scale));
    let depth =
        |scale: f64| map("depth", Dtype::Float64, [1.5, 2.5, 3.5, 4.5].map(|own| own * scale));
    let general = json!({ "agreement": 0.9 });
    let named = json!({ "agreement": 0.9, "outputs": { "logits": { "agreement": 0.9 } } });

    let beside_scores = [1.0, 9.0].map(|scale| of_tensors([scores("logits", scale), depth(scale)]));
    let signed = [1.0, 9.0].map(|scale| of_tensors([scores("logits", 1.0), scores("flow", scale)]));
    let only_scores_differ =
        [1.0, 9.0].map(|scale| of_tensors([scores("logits", scale), scores("flow", 1.0)]));
    let flow_apart = json!({ "agreement": 0.9, "outputs": { "flow": { "atol": 0.1 } } });
    let unlike = [depth(1.0), scores("depth", 1.0)].map(|own| of_tensors([own]));
    let beside_ids = [1.0, 9.0].map(|scale| of_tensors([mask.clone(), scores("logits", scale)]));

    for (keys, [reference, candidate], passes, words) in [
        (&named, &beside_scores, false, "as one of several outputs"),
        (&general, &signed, false, "as one of several outputs"),
        (&named, &signed, false, "as one of several outputs"),
        (&named, &only_scores_differ, true, "logits: 4 of 4 pixels agree"),
        (&flow_apart, &only_scores_differ, true, "logits: 4 of 4 pixels agree"),
        (&general, &unlike, false, "one class everywhere"),
        (&general, &beside_ids, false, "as one of several outputs"),
        (&named, &beside_ids, true, "logits: 4 of 4 pixels agree"),
    ] {
        assert_finding(&store.compare(keys, reference, candidate), passes, words);
    }
}

#[test]
fn agreement_reads_ids_exactly_and_the_other_side_by_them() {
    let store = Store::new();
    let output = |dtype, shape: &[usize], values: &[f64]| {
        of_tensors([store.digest("y", dtype, shape, values)])
    };
    let [large, next] = [16_777_216.0, 16_777_217.0];
    let ids = output(Dtype::Int64, &[1, 3], &[0.0, 1.0, 1.0]);
    let mask = [0.0, 2.0, 1.0, 2.0];

    for (one, other, passes, words) in [
        (
            &output(Dtype::Int64, &[3], &[0.0, large, large]),
            &output(Dtype::Int64, &[3], &[0.0, large, next]),
            false,
            "2 of 3 tags",
        ),
        (&ids, &store.shaped(&[1, 3], &[0.0, 1.0, 1.0]), true, "3 of 3 tags"),
        (&ids, &store.shaped(&[1, 3], &[0.0, 1.0, 2.0]), false, "2 of 3 tags"),
        (&ids, &store.shaped(&[1, 3, 2], &[0.9, 0.1, 0.2, 0.8, 0.3, 0.7]), true, "3 of 3 tags"),
        (&ids, &store.shaped(&[1, 2, 2], &mask), false, "classes, got"),
        (
            &output(Dtype::Uint8, &[1, 2, 2], &mask),
            &store.shaped(&[1, 2, 2], &mask),
            true,
            "4 of 4 pixels",
        ),
    ] {
        for [reference, candidate] in [[one, other], [other, one]] {
            let finding = store.compare(&json!({ "agreement": 0.9 }), reference, candidate);

            assert_finding(&finding, passes, words);
        }
    }
}
