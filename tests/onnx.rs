//! What is particular to ONNX files. `oracle.rs` checks the values of their operators.

use std::fs;
use std::path::PathBuf;

use fusenest::{Backend, Error, Instance, Limits, Model, Numerics, Options, Stage};

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/onnx", name].iter().collect()
}

fn load(name: &str) -> Model {
    Model::load(fixture(&format!("{name}.onnx"))).unwrap()
}

/// An instance whose inputs are all zeros.
fn instance(model: &Model, options: &Options) -> Result<Instance, Error> {
    let mut instance = model.compile(options)?.instantiate()?;
    for position in 0..instance.program().inputs().len() {
        instance.input_bytes_mut(position)?;
    }
    Ok(instance)
}

/// The graph that is lowered.
fn lowered(name: &str) -> String {
    load(name).compile(&Options::default()).unwrap().listing(Stage::Graph).unwrap()
}

#[test]
fn transposes_between_layers_cancel() {
    let graph = lowered("residual");
    assert_eq!(graph.matches("= transpose").count(), 1, "{graph}");
}

#[test]
fn groups_in_qdq_form_become_integer_operators() {
    let graph = lowered("qdq");
    assert!(graph.contains("rounding=Single") && graph.contains("= mul_add"), "{graph}");
    assert!(!graph.contains("dequantize"), "{graph}");
}

#[test]
fn a_gelu_in_pieces_is_joined() {
    let graph = lowered("gelu_in_pieces");
    assert_eq!(graph.matches("= gelu").count(), 2, "{graph}");
}

#[test]
fn floats_before_a_quantizer_take_the_fast_definition() {
    let graph = lowered("before_a_quantizer");
    assert!(graph.lines().any(|line| line.contains("= gelu") && line.contains("reproducible")), "{graph}");
}

#[test]
fn a_branch_on_a_shape_disappears() {
    let graph = lowered("branches");
    assert_eq!(graph.matches("= if").count(), 1, "{graph}");
}

#[test]
fn a_counted_loop_has_static_scan_outputs() {
    let program = load("loops").compile(&Options::default()).unwrap();
    let scanned = &program.outputs()[1];
    assert_eq!((scanned.shape_depends_on_data, &scanned.ty.shape[..]), (false, &[3, 2][..]));
}

#[test]
fn a_branch_that_does_not_fit_the_shapes_fails_only_when_it_is_taken() {
    for backend in [Backend::Interpreter, Backend::Jit] {
        let mut instance = instance(&load("unfit_branch"), &Options::default().backend(backend)).unwrap();
        let message = instance.run().unwrap_err().to_string();
        assert!(message.contains("MatMul") && message.contains("cannot multiply"), "{message}");
        instance.set_input::<u8>("x1", &[1]).unwrap();
        instance.run().unwrap();
    }
}

#[test]
fn all_that_is_unsupported_is_listed_at_once() {
    let error = load("unsupported").compile(&Options::default()).unwrap_err();
    let expected = r#"unsupported operators: Det, Relu (it has the attribute "novel"), com.example.Blur"#;
    assert!(matches!(&error, Error::Unsupported(message) if message == expected), "{error}");
    assert!(load("qdq").compile(&Options::default().numerics(Numerics::Micro)).is_err());
}

#[test]
fn named_dimensions_take_their_sizes_from_the_inputs() {
    let model = load("named");
    let second = &model.main().inputs()[1];
    assert_eq!((&second.dynamic_axes[..], &second.axis_names[..]), (&[0, 1][..], &[(0, "batch".into())][..]));

    let options = Options::default().input_shape("x", [5, 2]);
    assert_eq!(model.compile(&options).unwrap().outputs()[0].ty.shape, [5, 3]);
    let error = model.compile(&options.input_shape("x1", [4, 7])).unwrap_err();
    assert_eq!(error.to_string(), r#"the dimension "batch" is 5 in input "x", but 4 in input "x1""#);
}

#[test]
fn random_tensors_follow_the_seed_and_the_run() {
    let model = load("noise");
    let draws = |options: Options| {
        let mut instance = instance(&model, &options).unwrap();
        [0, 1].map(|_| {
            instance.run().unwrap();
            [0_usize, 1].map(|output| instance.output::<f32>(output).unwrap().to_vec())
        })
    };
    let [[normal, uniform], [_, next]] = draws(Options::default());
    assert_ne!(uniform, next);
    assert_eq!(uniform, draws(Options::default().backend(Backend::Interpreter))[0][1]);
    assert_ne!(uniform, draws(Options::default().seed(1 << 40))[0][1]);

    for (values, mean, variance) in [(normal, 1.0, 4.0), (uniform, 0.5, 1.0 / 12.0)] {
        let moment = |power| values.iter().map(|x| (x - mean).powi(power)).sum::<f32>() / values.len() as f32;
        assert!(moment(1).powi(2) < variance / 200.0 && (moment(2) / variance - 1.0).abs() < 0.1);
    }
}

#[test]
fn external_weights_and_notes_are_read() {
    let model = load("external");
    let mut instance = instance(&model, &Options::default()).unwrap();
    instance.run().unwrap();
    assert_eq!(instance.output::<f32>("y").unwrap(), [3.0, 4.0]);
    assert_eq!(model.about().producer, "make_onnx_fixtures");
    assert_eq!(model.about().properties, [("labels".to_owned(), "left\nright".to_owned())]);
}

#[test]
fn external_weights_must_lie_within_the_folder() {
    let (root, original) = (tempfile::tempdir().unwrap(), fs::read(fixture("external.onnx")).unwrap());
    let folder = root.path().join("model");
    fs::create_dir(&folder).unwrap();
    fs::copy(fixture("weights.bin"), root.path().join("outs.bin")).unwrap();
    fs::write(folder.join("weights.bin"), [0; 7]).unwrap();
    let refusal = |location: &[u8; 11]| {
        let mut bytes = original.clone();
        let start = bytes.windows(11).position(|window| window == b"weights.bin").unwrap();
        bytes[start..][..11].copy_from_slice(location);
        fs::write(folder.join("model.onnx"), bytes).unwrap();
        Model::load(folder.join("model.onnx")).unwrap_err().to_string()
    };
    assert!(refusal(b"weights.bin").contains("which has 7 bytes"));
    assert!(refusal(b"missing.bin").contains("cannot be read"));
    for outside in [b"../outs.bin", b"/absent.bin"] {
        assert!(refusal(outside).contains("within the model's folder"));
    }
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink("../outs.bin", folder.join("symlink.bin")).unwrap();
        assert!(refusal(b"symlink.bin").contains("within the model's folder"));
    }
    assert!(Model::from_bytes(&original).unwrap_err().to_string().contains("must be loaded by its path"));
}

#[test]
fn weights_that_changed_beside_a_model_make_another_model() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::copy(fixture("external.onnx"), &path).unwrap();
    let models = [1.0_f32, 2.0].map(|weight| {
        fs::write(folder.path().join("weights.bin"), [weight.to_le_bytes(); 2].as_flattened()).unwrap();
        Model::load_shared(&path, None, &Limits::default()).unwrap()
    });
    let mut instance = instance(&models[1], &Options::default()).unwrap();
    instance.run().unwrap();
    assert_eq!(instance.output::<f32>("y").unwrap(), [2.0; 2]);
}

#[test]
fn damaged_files_run_or_are_refused() {
    let mut limits = Limits::default();
    (limits.tensor_bytes, limits.work, limits.loop_iterations) = (1 << 16, 1 << 20, 50);
    let options = Options::default().backend(Backend::Interpreter).limits(limits.clone());
    let mut paths = Vec::from_iter(fs::read_dir(fixture("")).unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "onnx"));
    paths.sort();
    let rounds = std::env::var("FUSENEST_CASES").map_or(40, |count| count.parse().unwrap());
    let (mut rng, mut ran, mut refused) = (fastrand::Rng::with_seed(0), 0, 0);
    for original in paths.iter().map(|path| fs::read(path).unwrap()) {
        for _ in 0..rounds {
            let (mut bytes, place) = (original.clone(), rng.usize(..original.len()));
            bytes[place] =
                [0, 1, 127, 255, bytes[place].wrapping_add(1), bytes[place].wrapping_sub(1)][rng.usize(..6)];
            match Model::from_bytes_with(&bytes, &limits).and_then(|model| instance(&model, &options)?.run())
            {
                Ok(()) => ran += 1,
                Err(_) => refused += 1,
            }
        }
    }
    assert!(ran * 10 > refused && refused * 10 > ran, "{ran} ran, and {refused} were refused");
}

#[test]
fn sums_of_integers_are_not_rescaled() {
    let loops = load("integer_sums").compile(&Options::default()).unwrap().listing(Stage::Loops).unwrap();
    assert!(loops.contains("contract(") && !loops.contains("f64"), "{loops}");
}
