//! The library as its users call it.

use fusenest::{
    Backend, DType, Error, GraphBuilder, Instance, Limits, Model, Numerics, Options, Program, State,
    TensorType,
};

fn model(name: &str) -> Model {
    Model::load(format!("tests/models/{name}.tflite")).unwrap()
}

/// Runs `test` once on each engine.
fn on_each_backend(model: &Model, options: &Options, test: impl Fn(Instance)) {
    for backend in [Backend::Auto, Backend::Interpreter] {
        test(model.compile(&options.clone().backend(backend)).unwrap().instantiate().unwrap());
    }
}

#[test]
fn can_be_shared_between_threads() {
    fn check<T: Send + Sync>() {}
    check::<(Model, Program, Instance, Error, Options)>();
}

#[test]
fn finds_tensors_by_position_name_and_signature_name() {
    on_each_backend(&model("add"), &Options::default(), |mut instance| {
        instance.set_input::<f32>("x", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
        instance.input_mut::<f32>("b:0").unwrap().fill(10.0);
        instance.run().unwrap();
        let expected = [11.0, 12.0, 13.0, 14.0, 15.0, 16.0];
        for output in [instance.output::<f32>(0), instance.output("sum"), instance.output("sum:0")] {
            assert_eq!(output.unwrap(), expected);
        }
        assert_eq!(instance.input_view(1).unwrap().elements::<f32>().unwrap(), [10.0; 6]);
    });
}

#[test]
fn names_each_misuse() {
    on_each_backend(&model("add"), &Options::default(), |mut instance| {
        let messages = [
            instance.output::<f32>(0).unwrap_err(),
            instance.set_input::<f32>("z", &[]).unwrap_err(),
            instance.set_input::<f32>(2, &[]).unwrap_err(),
            instance.set_input::<i8>("x", &[0; 6]).unwrap_err(),
            instance.set_input::<f32>("x", &[0.0; 5]).unwrap_err(),
            instance.run().unwrap_err(),
            instance.set_input::<f32>("x", &[0.0; 6]).and_then(|()| instance.run()).unwrap_err(),
        ];
        assert_eq!(
            messages.map(|error| error.to_string()),
            [
                "there are no outputs before a successful run",
                r#"there is no input "z"; the model has 2: "x", "y""#,
                r#"there is no input 2; the model has 2: "x", "y""#,
                r#"input 0 ("x") holds float32, not int8"#,
                r#"input 0 ("x") has shape [1, 2, 3], but the data has shape [5]"#,
                r#"input 0 ("x") was never set"#,
                r#"input 1 ("y") was never set"#,
            ]
        );
    });
}

#[test]
fn compiles_again_for_other_shapes() {
    let (model, batch) = (model("add"), Options::default().input_shape("x", [4, 2, 3]));
    assert_eq!(model.main().inputs()[0].dynamic_axes, [0]);
    assert_eq!(model.compile(&batch).unwrap().outputs()[0].ty.shape, [4, 2, 3]);
    let error = model.compile(&batch.input_shape(1, [3, 2, 3])).unwrap_err();
    assert!(
        matches!(&error, Error::Invalid(text) if text.contains("[4, 2, 3]") && text.contains("[3, 2, 3]")),
        "{error}"
    );
}

#[test]
fn keeps_state_for_each_instance_until_a_reset() {
    on_each_backend(&model("counter"), &Options::default().signature("add"), |mut first| {
        let add = |instance: &mut Instance, amount: f32| {
            instance.set_input("amount", &[amount]).and_then(|()| instance.run()).unwrap();
            instance.output::<f32>("total").unwrap()[0]
        };
        let mut second = first.program().instantiate().unwrap();
        assert_eq!(
            [add(&mut first, 1.0), add(&mut second, 5.0), add(&mut first, 2.0)],
            [101.0, 105.0, 103.0]
        );
        first.reset();
        assert_eq!(add(&mut first, 1.0), 101.0);
    });
}

#[test]
fn carries_state_between_signatures() {
    let model = model("counter");
    let mut adder = model.compile(&Options::default()).unwrap().instantiate().unwrap();
    let mut state = State::default();
    adder.set_input::<f32>(0, &[7.0]).and_then(|()| adder.run()).unwrap();
    adder.save_state(&mut state).unwrap();
    on_each_backend(&model, &Options::default().signature("scale"), |mut scaler| {
        scaler.load_state(&state).unwrap();
        scaler.set_input::<f32>("factor", &[2.0]).and_then(|()| scaler.run()).unwrap();
        assert_eq!(scaler.output::<f32>("scaled").unwrap(), [214.0]);
    });
    assert!(matches!(model.compile(&Options::default().signature("other")), Err(Error::NotFound(_))));
}

#[test]
fn stays_usable_after_a_failed_run() {
    on_each_backend(&model("lookup"), &Options::default(), |mut instance| {
        instance.set_input::<i32>(0, &[0, 1, 2, 3]).unwrap();
        assert!(matches!(instance.run(), Err(Error::Run(text)) if text.contains("GATHER")));
        assert!(matches!(instance.output::<i32>(0), Err(Error::NotRun)));
        instance.set_input::<i32>(0, &[2, 1, 0, 0]).and_then(|()| instance.run()).unwrap();
        assert_eq!(instance.output::<i32>(0).unwrap(), [30, 20, 10, 10]);
    });
}

#[test]
fn tells_shapes_that_depend_on_data_after_a_run() {
    let model = model("count_up");
    on_each_backend(&model, &Options::default(), |mut instance| {
        assert!(instance.program().outputs()[0].shape_depends_on_data);
        for limit in [3, 5] {
            instance.set_input::<i32>(0, &[limit]).and_then(|()| instance.run()).unwrap();
            assert_eq!(instance.output_view(0).unwrap().ty().shape, [limit as usize]);
            assert_eq!(instance.output::<i32>(0).unwrap(), Vec::from_iter(0..limit));
        }
    });
    assert!(model.compile(&Options::default()).unwrap().report().fallback.is_some());
    assert!(matches!(model.compile(&Options::default().backend(Backend::Jit)), Err(Error::Unsupported(_))));
}

#[test]
fn takes_and_gives_real_values() {
    on_each_backend(&model("quarter"), &Options::default(), |mut instance| {
        instance.quantize_input(0, &[7.5, -7.5, 1e9, f32::NAN]).and_then(|()| instance.run()).unwrap();
        assert_eq!(instance.input_view(0).unwrap().elements::<i8>().unwrap(), [8, -8, 127, 0]);
        assert_eq!(instance.dequantize_output(0).unwrap(), [8.0, -8.0, 128.0, 0.0]);
    });
    on_each_backend(&model("lookup"), &Options::default(), |mut instance| {
        let result = instance.quantize_input(0, &[0.0, 1.0, 1.5, 2.0]);
        assert!(matches!(result, Err(Error::WrongValue { value: 1.5, .. })));
    });
}

#[test]
fn rounds_as_the_chosen_runtime_does() {
    for (numerics, expected) in [(Numerics::LiteRt, [0, 1, 2, 3]), (Numerics::Micro, [1, 1, 2, 3])] {
        on_each_backend(&model("quarter"), &Options::default().numerics(numerics), |mut instance| {
            instance.set_input::<i8>(0, &[1, 4, 8, 12]).and_then(|()| instance.run()).unwrap();
            assert_eq!(instance.output::<i8>(0).unwrap(), expected);
        });
    }
}

#[test]
fn keeps_intermediates_on_request() {
    on_each_backend(&model("hostile_names"), &Options::default().keep_intermediates(true), |mut instance| {
        instance.set_input::<f32>(0, &[1.0, -2.0]).and_then(|()| instance.run()).unwrap();
        let producers = instance.program().intermediates().iter().map(|tensor| tensor.producer.unwrap().name);
        let contents = instance.intermediates().unwrap().into_iter().map(|view| view.dequantize());
        assert_eq!(
            Vec::from_iter(producers.zip(contents)),
            [("NEG", vec![-1.0, 2.0]), ("ABS", vec![1.0, 2.0])]
        );
        assert_eq!(instance.program().outputs().len(), 1);
    });
}

#[test]
fn describes_a_model_that_cannot_run() {
    let model = model("unsupported");
    let operators = &model.subgraphs()[0].operators;
    assert!(operators[0].name.starts_with("Blur") && operators[0].unsupported.is_some());
    let error = model.compile(&Options::default()).unwrap_err();
    assert!(matches!(&error, Error::Unsupported(text) if !text.contains(char::is_control)), "{error:?}");
}

#[test]
fn cuts_long_names_in_messages() {
    let mut graph = GraphBuilder::new();
    let x = graph.input(&"x".repeat(100_000), TensorType::new(DType::F32, [1]));
    graph.output("y", x).unwrap();
    on_each_backend(&Model::from_graph(graph).unwrap(), &Options::default(), |mut instance| {
        for error in [instance.run().unwrap_err(), instance.input_bytes_mut("z").unwrap_err()] {
            assert!(error.to_string().len() < 200 && error.to_string().contains("x…"), "{error:.300}");
        }
    });
}

#[test]
fn honours_limits() {
    let mut limits = Limits::default();
    (limits.file_bytes, limits.tensor_bytes) = (100, 8);
    assert!(matches!(Model::load_with("tests/models/add.tflite", &limits), Err(Error::Limit(_))));
    assert!(matches!(model("add").compile(&Options::default().limits(limits)), Err(Error::Limit(_))));
    assert!(matches!(Model::load("tests/models/none.tflite"), Err(Error::Io { .. })));
}

#[cfg(feature = "ndarray")]
#[test]
fn takes_arrays_of_any_layout() {
    let columns = ndarray::array![[[1.0_f32, 4.0], [2.0, 5.0], [3.0, 6.0]]];
    on_each_backend(&model("add"), &Options::default(), |mut instance| {
        assert!(matches!(instance.set_input_array("x", columns.view()), Err(Error::WrongShape { .. })));
        instance.set_input_array("x", columns.view().permuted_axes([0, 2, 1])).unwrap();
        instance.input_array_mut::<f32>("y").unwrap()[[0, 1, 2]] = 10.0;
        instance.run().unwrap();
        let expected = ndarray::array![[[1.0, 2.0, 3.0], [4.0, 5.0, 16.0]]].into_dyn();
        assert_eq!(instance.output_array::<f32>(0).unwrap(), expected);
    });
}

#[test]
fn the_default_limits_allow_convolutions_on_video() {
    use fusenest::{GraphBuilder, Output, Padding, TensorType, Window};

    let ty = TensorType::new(fusenest::DType::F32, [1, 1080, 1920, 64]);
    let mut g = GraphBuilder::new();
    let weights = g.constant(ty.with_shape([64, 3, 3, 64]), &vec![0.5_f32; 64 * 9 * 64]).unwrap();
    let mut x = g.input("frame", ty);
    for _ in 0..5 {
        x = g.conv(x, weights, None, Window::new(Padding::Same), Output::default()).unwrap();
    }
    g.output("result", x).unwrap();
    let program = Model::from_graph(g).unwrap().compile(&Options::default()).unwrap();
    assert_eq!(program.outputs()[0].ty.shape, [1, 1080, 1920, 64]);
}
