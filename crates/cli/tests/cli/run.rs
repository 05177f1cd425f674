use crate::{Sandbox, assert_has, npy};

#[test]
fn gives_the_scores_that_litert_gives() {
    let sandbox = Sandbox::new();
    for flags in ["", "--backend interpreter", "--isa portable --threads 3"] {
        assert_eq!(sandbox.ok(&format!("run digits.tflite --input seven.npy --output-dir a/b {flags}")), "");
        let (header, scores) = sandbox.array::<i8>("a/b/output_0.npy");
        assert_eq!(header, "{'descr': '|i1', 'fortran_order': False, 'shape': (1, 10, )}");
        assert_eq!(scores, [-128, -128, -128, -128, -128, -128, -128, 127, -128, -128]);
    }
}

#[test]
fn names_the_best_classes() {
    let sandbox = Sandbox::new();
    sandbox.write("short.txt", "zero\none\n");
    let text = sandbox.ok("run digits.tflite --input seven.png --top 1 --labels labels.txt");
    assert_eq!(text.lines().nth(1), Some("  0.9961  7  seven"));
    sandbox.refuses("run digits.tflite --input seven.png --labels short.txt", &["2 labels", "10 classes"]);
}

#[test]
fn uses_the_labels_that_are_packed_in_the_model() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<f32>("<f4", "1, 2, 3", &[0., 0.5, 0., 0., 0., 2.]));
    let text = sandbox.ok("run pixels.tflite --input x.npy --top 2");
    assert_eq!(
        text.lines().skip(1).collect::<Vec<_>>(),
        ["  2.0000  5  right blue", "  0.5000  1  left green"]
    );
}

#[test]
fn takes_and_gives_real_values() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<f64>("<f8", "4,", &[3.9, -8.2, 16.0, 1000.0]));
    assert_has(&sandbox.ok("run quarter.tflite --input x.npy --quantize"), &["[1, -2, 4, 32]"]);
    assert_has(
        &sandbox.ok("run quarter.tflite --input x.npy --quantize --dequantize"),
        &["[4.0, -8.0, 16.0, 128.0]"],
    );
    sandbox.ok("run quarter.tflite --input x.npy --quantize --dequantize --output-dir out");
    assert_eq!(sandbox.array::<f32>("out/output_0.npy").1, [4.0, -8.0, 16.0, 128.0]);
}

#[test]
fn keeps_state_along_a_sequence() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy("<f4", "20000, 1", &vec![1_f32; 20_000]));
    assert_eq!(sandbox.ok("run counter.tflite --input x.npy --sequence --output-dir out"), "");
    let (header, totals) = sandbox.array::<f32>("out/output_0.npy");
    assert_has(&header, &["(20000, 1, )"]);
    assert!(totals.iter().map(|&total| total as u32).eq(101..=20_100));

    sandbox.write("none.npy", npy::<f32>("<f4", "0, 1", &[]));
    sandbox.ok("run counter.tflite --input none.npy --sequence --output-dir out");
    assert_has(&sandbox.array::<f32>("out/output_0.npy").0, &["(0, 1, )"]);
}

#[test]
fn runs_each_item_before_reading_the_next() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<f32>("<f4", "1000000000000, 1", &[1.0, 2.0]));
    let (stdout, stderr) = sandbox.exits(1, "run counter.tflite --input x.npy --sequence");
    assert_has(&stdout, &["[101.0]", "[103.0]"]);
    assert_has(&stderr, &["item 2", "cut short"]);
}

#[cfg(target_os = "linux")]
#[test]
fn shows_progress_only_on_a_terminal() {
    use std::io::Read;

    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<f32>("<f4", "3, 1", &[0.0; 3]));
    let arguments = "run counter.tflite --input x.npy --sequence --output-dir out --backend interpreter";
    assert_eq!(sandbox.exits(0, arguments).1, "");

    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let screen = openpt(flags).unwrap();
    let terminal = unlockpt(&screen).and_then(|()| ioctl_tiocgptpeer(&screen, flags)).unwrap();
    assert!(sandbox.command(arguments).env("TERM", "xterm").stderr(terminal).status().unwrap().success());
    let mut shown = Vec::new();
    // Reading a terminal that nobody holds open ends in an error.
    std::fs::File::from(screen).read_to_end(&mut shown).unwrap_err();
    assert_has(&String::from_utf8_lossy(&shown), &["/3 items"]);
}

#[test]
fn runs_the_chosen_signature() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<f32>("<f4", "1,", &[3.0]));
    assert_has(
        &sandbox.ok("run counter.tflite --signature scale --input factor=x.npy"),
        &["scaled", "[300.0]"],
    );
    sandbox.refuses("run counter.tflite --signature other --input x.npy", &["\"add\", \"scale\""]);
}

#[test]
fn writes_shapes_that_depend_on_the_data() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<i32>("<i4", "", &[3]));
    sandbox.ok("run count_up.tflite --input x.npy --output-dir out");
    assert_eq!(sandbox.array::<i32>("out/output_0.npy").1, [0, 1, 2]);
    sandbox.write("xs.npy", npy::<i32>("<i4", "2,", &[3, 4]));
    sandbox.refuses("run count_up.tflite --input xs.npy --sequence --output-dir out", &["[3]", "[4]"]);
}

#[test]
fn a_failed_run_leaves_no_files() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<i32>("<i4", "2, 4", &[0, 0, 0, 0, 0, 9, 0, 0]));
    let before = sandbox.list(".");
    sandbox.refuses(
        "run lookup.tflite --input x.npy --sequence --output-dir out --dump d",
        &["item 1", "GATHER"],
    );
    assert_eq!(sandbox.list("."), before);
}

#[test]
fn a_reused_folder_keeps_nothing_of_an_earlier_run() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<f32>("<f4", "1, 1, 3", &[0.0; 3]));
    for own in ["out/2024_data.npy", "out/output_notes.npy"] {
        sandbox.write(own, sandbox.read("x.npy"));
    }
    sandbox.ok("run two_heads.tflite --input x.npy --output-dir out --dump out");
    sandbox.write("x.npy", npy::<f32>("<f4", "4,", &[0.0; 4]));
    sandbox.ok("run sound.tflite --input x.npy --output-dir out --dump out");
    assert_eq!(
        sandbox.list("out"),
        ["0000_samples.npy", "0001_negated.npy", "2024_data.npy", "output_0.npy", "output_notes.npy"]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn an_interrupted_run_leaves_no_files() {
    use std::io::Write;
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Pid, Signal, kill_process};

    let sandbox = Sandbox::new();
    let before = sandbox.list(".");
    for signal in [Signal::INT, Signal::TERM] {
        // The run waits for its second item.
        let (reader, mut writer) = std::io::pipe().unwrap();
        writer.write_all(&npy::<f32>("<f4", "2, 1", &[1.0])).unwrap();
        let mut child =
            sandbox.command("run counter.tflite -i - --sequence --dump d").stdin(reader).spawn().unwrap();
        while sandbox.list(".") == before {
            assert!(child.try_wait().unwrap().is_none());
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert_eq!(sandbox.list("."), before);
    }
}

#[test]
fn runs_composites_and_gives_the_inner_tensor_that_a_signature_names() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<i8>("|i1", "4,", &[1, 2, -5, 100]));
    for backend in ["jit", "interpreter"] {
        sandbox.ok(&format!("run composite.tflite --input x.npy --output-dir out --backend {backend}"));
        assert_eq!(sandbox.array::<i8>("out/named_0_y.npy").1, [0, 3, -18, 127]);
        assert_eq!(sandbox.array::<f32>("out/output_0.npy").1, [0.0, 6.0, -36.0, 254.0]);
    }
}

#[test]
fn dumps_every_tensor_without_changing_the_result() {
    let sandbox = Sandbox::new();
    sandbox.ok("run digits.tflite --input seven.npy --output-dir plain");
    sandbox.ok("run digits.tflite --input seven.npy --output-dir out --dump dump");
    let files = sandbox.list("dump");
    assert_eq!((files.len(), &files[0][..]), (13, "0000_image.npy"));
    assert_eq!(sandbox.read("out/output_0.npy"), sandbox.read("plain/output_0.npy"));
    assert_eq!(sandbox.read(&format!("dump/{}", files[12])), sandbox.read("plain/output_0.npy"));
}

#[test]
fn limits_can_be_changed() {
    let sandbox = Sandbox::new();
    sandbox.refuses(
        "run digits.tflite --input seven.npy --limit file_bytes=1K",
        &["file_bytes", "1024", "--limit"],
    );
    sandbox.refuses("run digits.tflite --input seven.npy --limit operators=3", &["operators"]);
    sandbox.exits(2, "run digits.tflite --input seven.npy --limit patience=1");
    sandbox.ok("run digits.tflite --input seven.npy --limit work=1e12 --limit memory_bytes=8GB");
    sandbox.refuses("run digits.tflite --input seven.npy --limit work=1.5e3", &["`work` of 1500"]);
    sandbox.ok("run digits.tflite --input seven.npy --limit interpreted_work=1");
    sandbox.refuses(
        "run digits.tflite -i seven.npy --limit interpreted_work=1 --backend interpreter",
        &["interpreted_work"],
    );
}

#[test]
fn uses_each_level_that_the_processor_has_and_refuses_the_others() {
    let sandbox = Sandbox::new();
    let available: Vec<_> = fusenest::Isa::available().map(|isa| isa.to_string()).collect();
    for level in ["portable", "avx2", "avx-vnni", "avx512", "amx", "neon", "dot", "i8mm"] {
        if available.iter().any(|name| name == level) {
            assert_has(
                &sandbox.ok(&format!("inspect digits.tflite --isa {level}")),
                &[&format!("kernels for {level}")],
            );
        } else {
            let command = format!("run digits.tflite --input seven.npy --isa {level}");
            sandbox.refuses(&command, &[&format!("cannot run {level} code"), "portable"]);
        }
    }
    let best = format!(r#""isa": "{}""#, available[available.len() - 1]);
    assert_has(&sandbox.ok("bench digits.tflite --runs 1 --json"), &[&best]);
}
