//! What every command line is expected to do.

use std::process::Stdio;

use crate::{Sandbox, assert_has, npy};

#[test]
fn explains_itself() {
    let sandbox = Sandbox::new();
    for command in ["", "run", "bench", "inspect", "compare"] {
        assert_has(
            &sandbox.ok(&format!("{command} --help")),
            &["Examples:", &format!("  fusenest {command}")],
        );
    }
    assert_eq!(sandbox.ok("--version"), format!("fusenest {}\n", env!("CARGO_PKG_VERSION")));
    assert_has(&sandbox.ok("completions bash"), &["complete", "--pixel-range"]);
    assert_has(&sandbox.exits(2, "run digits.tflite --backend gpu").1, &["interpreter"]);
    sandbox.refuses("inspect lost.tflite", &["lost.tflite"]);
}

#[test]
fn uses_styles_only_where_they_are_wanted() {
    let sandbox = Sandbox::new();
    let is_styled = |variables: &[&str]| {
        let mut command = sandbox.command("inspect add.tflite");
        command.envs(variables.iter().map(|name| (name, "1"))).output().unwrap().stdout.contains(&0x1b)
    };
    assert_eq!(
        [&[][..], &["CLICOLOR_FORCE"], &["CLICOLOR_FORCE", "NO_COLOR"]].map(is_styled),
        [false, true, false]
    );
}

#[test]
fn is_quiet_on_a_closed_pipe() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy("<f4", "5000, 1", &[1_f32; 5000]));
    for arguments in [
        "run counter.tflite -i x.npy --sequence --backend interpreter",
        "inspect add.tflite",
        "completions zsh",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = sandbox.command(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]), "{arguments}");
    }
}

#[test]
fn logs_the_passes() {
    assert_has(
        &Sandbox::new().exits(0, "inspect digits.tflite --verbose").1,
        &["import", "specialize", "time.busy"],
    );
}

#[test]
fn names_from_a_model_stay_text() {
    let sandbox = Sandbox::new();
    sandbox.write("x.npy", npy::<f32>("<f4", "2,", &[1.0, 2.0]));
    sandbox.write("other/2.npy", npy::<f32>("<f4", "2,", &[5.0, 5.0]));
    let assert_harmless = |text: &str| {
        let is_harmless = !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !text.contains("\nname");
        assert!(is_harmless, "{text:?}");
    };
    for model in ["hostile_names.tflite", "unsupported.tflite"] {
        for arguments in [
            "inspect {} --explain --draw graph.svg",
            "inspect {} --json --draw graph.dot",
            "inspect {} --stage graph --verbose",
            "run {}",
            "run {} -i other=x.npy",
            "run {} -i x.npy --dump dump",
            "compare {} -i x.npy --tensors other",
        ] {
            let mut command = sandbox.command(&arguments.replace("{}", model));
            // Without this, escape sequences would be stripped from a pipe.
            let output = command.env("CLICOLOR_FORCE", "1").output().unwrap();
            let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert_harmless(
                &["\x1b[1m\x1b[31m", "\x1b[1m", "\x1b[0m"]
                    .iter()
                    .fold(text, |text, own| text.replace(own, "")),
            );
        }
        let [svg, dot] =
            ["graph.svg", "graph.dot"].map(|name| String::from_utf8(sandbox.read(name)).unwrap());
        assert_harmless(&(svg.clone() + &dot));
        assert_has(&svg, &["../&lt;b&gt;&amp;"]);
        assert_has(&dot, &[r#"../<b>&amp;\"\\"#]);
    }
    assert_eq!(sandbox.list("dump")[0], "0000_____b______31m___namex.npy");
    let name = sandbox.json("inspect hostile_names.tflite --json")["signatures"][0]["name"].clone();
    assert_eq!(name, "../<b>&\"\\\u{1b}[31m\u{9b}\u{202e}\nname");
}
