use std::io::{Cursor, Write};

use zip::CompressionMethod;
use zip::write::{SimpleFileOptions, ZipWriter};

use crate::{Sandbox, assert_has, npy, npy_with_header};

const COUNTING: [f32; 6] = [1., 2., 3., 4., 5., 6.];
const DOUBLED: &str = "[2.0, 4.0, 6.0, 8.0, 10.0, 12.0]";

fn npz(method: CompressionMethod, arrays: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in arrays {
        archive
            .start_file(format!("{name}.npy"), SimpleFileOptions::default().compression_method(method))
            .unwrap();
        archive.write_all(array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn reads_arrays_however_they_were_saved() {
    let plain = npy("<f4", "1, 2, 3", &COUNTING);
    let header = |text: &str, elements: [f32; 6]| npy_with_header(text, bytemuck::cast_slice(&elements));
    let forms = [
        npy("<f4", "2, 3", &COUNTING),
        npy("<f8", "1, 2, 3", &COUNTING.map(f64::from)),
        npy("<f2", "1, 2, 3", &COUNTING.map(fusenest::f16::from_f32)),
        npy(">f4", "1, 2, 3", &COUNTING.map(f32::to_be_bytes)),
        npy("<f4", "1L, 2L, 3L", &COUNTING),
        header("{'descr': '<f4', 'fortran_order': True, 'shape': (1, 2, 3)}", [1., 4., 2., 5., 3., 6.]),
        header(r#"{"shape":(1,2,3),"fortran_order":False,"descr":"<f4"}"#, COUNTING),
        [b"\x93NUMPY\x03\x00", &plain[8..10], &[0, 0], &plain[10..]].concat(),
        npz(CompressionMethod::Deflated, &[("anything", plain.clone())]),
    ];
    let sandbox = Sandbox::new();
    sandbox.write("plain.npy", plain);
    for form in forms {
        sandbox.write("a=b", form);
        assert_has(&sandbox.ok("run add.tflite --input plain.npy --input a=b"), &[DOUBLED]);
    }
}

#[test]
fn finds_inputs_by_name_and_takes_dynamic_sizes_from_them() {
    let sandbox = Sandbox::new();
    let (batch, one) = (npy("<f4", "2, 2, 3", &[COUNTING; 2]), npy("<f4", "1, 2, 3", &COUNTING));
    sandbox.write("batch.npy", &batch);
    sandbox.write("one.npy", &one);
    let named = [("labels", npy::<u8>("|u1", "", &[0])), ("b:0", one.clone()), ("x", batch.clone())];
    sandbox.write("named.npz", npz(CompressionMethod::Deflated, &named));
    sandbox.write("plain.npz", npz(CompressionMethod::Stored, &[("arr_0", batch), ("arr_1", one)]));
    for inputs in
        ["-i y=one.npy -i batch.npy", "-i 1=one.npy -i a:0=batch.npy", "-i named.npz", "-i plain.npz"]
    {
        assert_has(&sandbox.ok(&format!("run add.tflite {inputs} --dump dump")), &["float32[2, 2, 3]"]);
        assert_has(&sandbox.array::<f32>("dump/0000_a_0.npy").0, &["(2, 2, 3, )"]);
    }
    sandbox.refuses("run add.tflite -i one.npy", &["missing input 1 (\"y\")", "float32[1, 2, 3]"]);
    sandbox.refuses("run add.tflite -i one.npy -i one.npy -i one.npy", &["2 inputs", "got 3"]);
    sandbox.refuses("run add.tflite -i x=one.npy -i x=one.npy", &["twice"]);
    sandbox.refuses("run add.tflite -i z=one.npy", &["no input \"z\"", "\"x\", \"y\""]);
    sandbox.refuses("run quarter.tflite -i x=plain.npz -i lost.npy", &["lost.npy"]);
    sandbox.refuses("run lookup.tflite -i named.npz", &["\"labels\"", "\"indices\""]);
}

#[test]
fn tells_what_is_wrong_with_an_array() {
    let good = npy::<i8>("|i1", "4,", &[1, 2, 3, 4]);
    let mut damaged = npz(CompressionMethod::Stored, &[("x", good.clone())]);
    let at = damaged.windows(4).position(|window| window == [1, 2, 3, 4]).unwrap();
    damaged[at] = 9;
    let cases: [(Vec<u8>, &[&str]); 12] = [
        (npy::<f32>("<f4", "4,", &[0.; 4]), &["float32", "int8", "--quantize"]),
        (npy::<u8>("|u1", "4,", &[0; 4]), &["uint8", "--pixel-range"]),
        (npy::<i64>("<i8", "4,", &[0, 0, 200, 0]), &["element 2 is 200", "range of int8"]),
        (npy::<i8>("|i1", "2, 2", &[0; 4]), &["[2, 2]", "[4]"]),
        (npy::<i8>("|i1", "3, 4", &[0; 12]), &["--sequence"]),
        (npy::<i8>("|i1", "99999999999999999999999,", &[]), &["shape"]),
        (npy::<i8>("|O", "4,", &[]), &["no plain numbers"]),
        (good[..good.len() - 1].to_vec(), &["cut short"]),
        (npy_with_header(&"[".repeat(60_000), &[]), &["header"]),
        (damaged, &["checksum"]),
        (Vec::new(), &["empty"]),
        (b"1,2,3,4\n".to_vec(), &["text", ".npy"]),
    ];
    let sandbox = Sandbox::new();
    for (file, causes) in cases {
        sandbox.write("x.npy", file);
        sandbox.refuses("run quarter.tflite --input x.npy", causes);
    }
    sandbox.write("x.npy", npy::<i64>("<i8", "4,", &[4, -128, 124, 0]));
    assert_has(&sandbox.ok("run quarter.tflite --input x.npy"), &["[1, -32, 31, 0]"]);
}

#[test]
fn takes_raw_elements() {
    let sandbox = Sandbox::new();
    // It starts like a BMP.
    sandbox.write("x.bin", b"BM\x04\xfc");
    assert_has(&sandbox.ok("run quarter.tflite -i x.bin"), &["[17, 19, 1, -1]"]);
    sandbox.write("x.bin", [4, 4, 4, 4, 8, 8, 8, 8]);
    sandbox.refuses("run quarter.tflite -i x.bin", &["8 bytes", "takes 4", "--sequence"]);
    assert_has(&sandbox.ok("run quarter.tflite -i x.bin --sequence"), &["[1, 1, 1, 1]", "[2, 2, 2, 2]"]);
    sandbox.write("x.bin", bytemuck::cast_slice(&[COUNTING; 2]));
    assert_has(&sandbox.ok("run add.tflite -i x.bin -i x.bin"), &["float32[2, 2, 3]", "10.0, 12.0]"]);
}

#[test]
fn reads_standard_input() {
    let sandbox = Sandbox::new();
    let array = npy("<f4", "1, 2, 3", &COUNTING);
    sandbox.write("plain.npy", &array);
    let both = npz(CompressionMethod::Deflated, &[("x", array.clone()), ("y", array.clone())]);
    let raw = bytemuck::cast_slice(&COUNTING).to_vec();
    for (inputs, piped) in [("-i - -i plain.npy", array), ("-i plain.npy -i x=-", raw), ("-i -", both)] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&piped).unwrap();
        drop(writer);
        let output = sandbox.command(&format!("run add.tflite {inputs}")).stdin(reader).output().unwrap();
        assert_has(&String::from_utf8([output.stdout, output.stderr].concat()).unwrap(), &[DOUBLED]);
    }
}

#[test]
fn takes_and_gives_the_rare_types() {
    let sandbox = Sandbox::new();
    sandbox.write("real.npy", npy::<f32>("<f4", "2,", &[1.5, -3.0]));
    sandbox.write("complex.npy", npy(">c16", "2,", &[1.0, -2.0, 0.5, 4.0].map(f64::to_be_bytes)));
    sandbox.write("whole.npy", npy::<i32>("<i4", "2,", &[7, 65535]));
    let run = "run rare_types.tflite -i real.npy -i real.npy -i complex.npy -i whole.npy";
    let text = sandbox.ok(run);
    assert_eq!(text.matches("[1.5, -3.0]").count(), 2);
    assert_has(&text, &["[1.0-2.0j, 0.5+4.0j]", "[7, 65535]"]);
    sandbox.ok(&format!("{run} --output-dir out"));
    let saved: String = (0..4).map(|position| format!(" -i out/output_{position}.npy")).collect();
    assert_eq!(sandbox.ok(&format!("run rare_types.tflite {saved}")), text);
    assert_has(&sandbox.array::<f32>("out/output_2.npy").0, &["<c8"]);
    sandbox.refuses(&run.replacen("real", "complex", 1), &["complex128", "float64"]);
}
