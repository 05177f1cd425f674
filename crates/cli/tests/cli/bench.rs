use crate::{Sandbox, assert_has};

#[test]
fn reports_times_and_sizes() {
    let report = Sandbox::new().json("bench digits.tflite --runs 7 --json --backend interpreter");
    let number = |key: &str| report[key].as_f64().unwrap();
    assert!(0.0 < number("min_us") && number("min_us") <= number("median_us") && number("compile_ms") > 0.0);
    assert_eq!(["runs", "kernels", "interpreted_ops"].map(number), [7.0, 0.0, 12.0]);
    assert!(number("arena_bytes") > 0.0);
}

#[test]
fn profiles_each_step() {
    let sandbox = Sandbox::new();
    for backend in ["auto", "interpreter"] {
        let report =
            sandbox.json(&format!("bench digits.tflite --runs 2 --profile --json --backend {backend}"));
        let steps = report["profile"].as_array().unwrap();
        assert!(steps.iter().map(|step| step["time_us"].as_f64().unwrap()).sum::<f64>() > 0.0);
        assert!(steps.iter().any(|step| step["macs"].as_u64() > Some(0) && step["bytes"].as_u64() > Some(0)));
    }
    assert_has(&sandbox.ok("bench digits.tflite --runs 2 --profile"), &["median", "GMAC/s", "CONV_2D #0"]);
}

#[test]
fn finds_valid_indices() {
    assert_eq!(Sandbox::new().json("bench lookup.tflite --runs 1 --json")["runs"], 1);
}
