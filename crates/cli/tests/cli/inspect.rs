use serde_json::json;

use crate::{Sandbox, assert_has};

#[test]
fn summarizes_a_model() {
    let sandbox = Sandbox::new();
    let text = sandbox.ok("inspect digits.tflite");
    assert_has(
        &text,
        &["int8[1, 8, 8, 1] (scale 0.003921569, zero point -128)", "(image) -> (digit)", "arena"],
    );
    assert_has(&text, &["3  CONV_2D", "25,600 MACs", "30,720"]);

    let facts = sandbox.json("inspect digits.tflite --json --shape image=3x8x8x1");
    assert_eq!((&facts["outputs"][0]["shape"], &facts["macs"]), (&json!([3, 10]), &json!(3 * 30_720)));
    assert_eq!(facts["weight_bytes"], (2 * 72 + 256 + 5120) + 4 * (8 + 8 + 16 + 10) + 8);
}

#[test]
fn works_on_a_model_that_cannot_run() {
    let sandbox = Sandbox::new();
    assert_has(
        &sandbox.ok("inspect unsupported.tflite"),
        &["float32[2]", "Unsupported", "Blur", "Cannot run"],
    );
    assert_has(&sandbox.ok("inspect unsupported.tflite --stage graph"), &["abs"]);
    let facts = sandbox.json("inspect unsupported.tflite --json");
    assert!(
        facts["error"].is_string() && facts["kernels"].is_null() && facts["unsupported"][0]["count"] == 1
    );
    sandbox.refuses("inspect unsupported.tflite --stage asm", &["Blur"]);
}

#[test]
fn says_what_is_interpreted() {
    assert_has(
        &Sandbox::new().ok("inspect count_up.tflite"),
        &["Interpreted", "RANGE", "depends on the data"],
    );
}

#[test]
fn explains_what_was_fused() {
    let sandbox = Sandbox::new();
    let text = sandbox.ok("inspect digits.tflite --explain");
    assert_has(
        &text,
        &["Runs wholly compiled", "CONV_2D #0 + CONCATENATION #2", "LOGISTIC #4 + MUL #5", "Not fused"],
    );
    let facts = sandbox.json("inspect digits.tflite --json");
    assert_eq!(facts["interpreted_ops"], 0);
    assert_has(&text, &[facts["unfused"][0]["reason"].as_str().unwrap()]);
}

#[test]
fn prints_each_stage() {
    let sandbox = Sandbox::new();
    let stages = ["graph", "loops", "kernels", "clif", "asm"];
    let texts = stages.map(|stage| sandbox.ok(&format!("inspect add.tflite --stage {stage}")));
    assert_has(&texts[0], &["= add", "(v0, v1)"]);
    assert_has(&texts[3], &["fadd"]);
    assert!(texts.windows(2).all(|pair| pair[0] != pair[1] && !pair[1].trim().is_empty()));
    sandbox.refuses("inspect add.tflite --stage asm --backend interpreter", &["interpreter"]);
}

#[test]
fn draws_a_model() {
    let sandbox = Sandbox::new();
    let steps =
        sandbox.json("inspect digits.tflite --json --draw graph.svg")["steps"].as_array().unwrap().len();
    let svg = String::from_utf8(sandbox.read("graph.svg")).unwrap();
    assert_has(&svg, &["<svg", "CONCATENATION", "1×4×4×16×2", "</svg>"]);
    assert!((1..=steps).contains(&svg.matches(r#"class="step""#).count()));

    sandbox.ok("inspect digits.tflite --draw graph.dot");
    let dot = String::from_utf8(sandbox.read("graph.dot")).unwrap();
    assert_has(&dot, &["digraph", "subgraph cluster_", "n0 -> n1 [label=\" 1×8×8×1\"]"]);
    assert_eq!(dot.matches("->").count(), 16);
    sandbox.exits(2, "inspect digits.tflite --draw graph.png");
}
