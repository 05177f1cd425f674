//! Carrying outputs to inputs.

use crate::{Sandbox, npy};

#[test]
fn prefill_saves_a_cache_that_a_sequence_of_decode_steps_continues() {
    let sandbox = Sandbox::new();
    sandbox.write("prompt.npy", npy("<i4", "8,", &b"compiler".map(i32::from)));
    sandbox.write("start.npy", npy("<i4", "1,", &[0]));
    let prefill = "run echo.tflite --signature prefill --input prompt.npy --input start.npy";
    sandbox.ok(&format!("{prefill} --carry keys=keys --carry 1=3 --save-carried cache.npz"));

    // The last token is predicted only if the cache has the three before it.
    sandbox.write("tokens.npy", npy("<i4", "4, 1", &b"pxyx".map(i32::from)));
    sandbox.write("positions.npy", npy("<i4", "4, 1", &[8, 9, 10, 11]));
    let decode = "run echo.tflite --signature decode --carry-by-name --sequence --output-dir out";
    sandbox.ok(&format!("{decode} --input tokens.npy --input positions.npy --input cache.npz"));
    let logits = sandbox.array::<f32>("out/output_0.npy").1;
    let best = |row: usize| (0..128).max_by(|&a, &b| logits[128 * row + a].total_cmp(&logits[128 * row + b]));
    assert_eq!([best(0), best(3)], [b'i', b'y'].map(|token| Some(token.into())));

    sandbox.refuses(&format!("{prefill} --carry keys=cache"), &["--carry", "no input \"cache\""]);
    sandbox.refuses(&format!("{prefill} --save-carried cache.npz"), &["needs --carry"]);
    sandbox.refuses(&format!("{prefill} --carry-by-name --dump all"), &["cannot be carried"]);
    sandbox.refuses("run add.tflite --carry-by-name", &["no output has the name of an input"]);
}
