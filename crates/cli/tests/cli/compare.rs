use crate::{Sandbox, assert_has, npy};

#[test]
fn the_backends_agree() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.ok("compare digits.tflite"), "auto and interpreter agree on 12 tensors\n");
    sandbox.refuses("compare digits.tflite --backend interpreter", &["--against"]);
}

#[test]
fn names_the_first_operator_that_rounds_differently() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<i8>("|i1", "2, 4", &[0, 4, 8, 12, 4, 1, 8, 5]));
    assert_eq!(
        sandbox.exits(1, "compare quarter.tflite --against micro --input x.npy --sequence").0,
        "litert and micro first differ at FULLY_CONNECTED (operator 1), in item 1\n  \
           tensor 2 (\"y\"): int8[4, 1] (scale 4, zero point 0)\n  \
           2 of 4 elements differ, by at most 1\n  \
           at [1, 0]: 0 (litert) against 1 (micro)\n\
         1 of 2 compared tensors differ\n"
    );
}

#[test]
fn finds_the_changed_tensor_in_a_dump() {
    let sandbox = Sandbox::new();
    sandbox.ok("run digits.tflite --input seven.npy --dump dump");
    assert_has(&sandbox.ok("compare digits.tflite --tensors dump"), &["agree on 13 tensors"]);

    let name = format!("dump/{}", sandbox.list("dump").iter().find(|name| name.contains("gated")).unwrap());
    let mut file = sandbox.read(&name);
    *file.last_mut().unwrap() ^= 4;
    sandbox.write(&name, file);
    let text = sandbox.exits(1, "compare digits.tflite --tensors dump").0;
    assert_has(&text, &["MUL (operator 5)", "1 of 1024 elements differ, by at most 4", "[0, 7, 7, 15]"]);
}

#[test]
fn reads_the_files_of_other_tools() {
    let sandbox = Sandbox::new();
    sandbox.write("device/input_0.bin", [4, 8, 12, 16]);
    sandbox.refuses("compare quarter.tflite --tensors device", &["no file", "tensor_12.bin"]);
    sandbox.write("device/column.npy", npy::<i32>("<i4", "4,", &[4, 8, 12, 16]));
    sandbox.write("device/tensor_2.bin", [1, 2, 3, 4]);
    assert_has(&sandbox.ok("compare quarter.tflite --tensors device"), &["agree on 3 tensors"]);
    sandbox.write("device/tensor_2.bin", [1, 2, 3]);
    sandbox.refuses("compare quarter.tflite --tensors device", &["3 bytes", "int8[4, 1]"]);
}

#[test]
fn floats_have_a_tolerance() {
    let sandbox = Sandbox::new();
    sandbox.write("saved/0.npy", npy::<f32>("<f4", "2,", &[1.0, 100.0]));
    sandbox.write("saved/output_0.npy", npy::<f32>("<f4", "2,", &[1.001, 100.0]));
    sandbox.ok("compare hostile_names.tflite --tensors saved");
    sandbox.exits(1, "compare hostile_names.tflite --tensors saved --tolerance 0");
    sandbox.write("saved/output_0.npy", npy::<f32>("<f4", "2,", &[f32::NAN, 100.0]));
    sandbox.exits(1, "compare hostile_names.tflite --tensors saved");
}
