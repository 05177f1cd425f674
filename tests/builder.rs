//! Each operator of `GraphBuilder`, on values that can be worked out by hand.

use fusenest::{
    Activation, Backend, DType, Error, GraphBuilder, Model, Options, Output, Padding, TensorType, Value,
    Window,
};

fn floats(shape: &[usize]) -> TensorType {
    TensorType::new(DType::F32, shape)
}

/// Applies `build` to the input `1, 2, 3, …` of a shape, and checks the result's real values.
#[track_caller]
fn check(
    input: &[usize],
    build: impl Fn(&mut GraphBuilder, Value) -> Result<Value, Error>,
    shape: &[usize],
    expected: &[f32],
) {
    let mut g = GraphBuilder::new();
    let x = g.input("x", floats(input));
    let y = build(&mut g, x).unwrap();
    assert_eq!(g.type_of(y).unwrap().shape, shape);
    g.output("y", y).unwrap();
    let model = Model::from_graph(g).unwrap();
    for backend in [Backend::Auto, Backend::Interpreter] {
        let mut instance =
            model.compile(&Options::default().backend(backend)).unwrap().instantiate().unwrap();
        instance.input_mut::<f32>("x").unwrap().iter_mut().zip(1_u8..).for_each(|(x, i)| *x = i.into());
        instance.run().unwrap();
        let got = instance.dequantize_output("y").unwrap();
        let is_close =
            got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
        assert!(is_close, "{backend:?} gives {got:?}, not {expected:?}");
    }
}

#[test]
fn joins() {
    check(&[2], |g, x| g.stack(&[x, x], -1), &[2, 2], &[1., 1., 2., 2.]);
    check(&[], |g, x| g.stack(&[x], 0), &[1], &[1.]);
    check(&[2, 1], |g, x| g.concat(&[x, x], 0), &[4, 1], &[1., 2., 1., 2.]);
    let clamped = Output::default().activation(Activation::ReluN1To1);
    check(&[2], |g, x| g.concat_with(&[x, x], 0, clamped), &[4], &[1.; 4]);
}

#[test]
fn concat_rescales_only_on_request() {
    let parts =
        |g: &mut GraphBuilder, x| Ok([g.quantize(x, DType::U8, 0.5, 0)?, g.quantize(x, DType::U8, 0.25, 3)?]);
    let rescaled =
        |g: &mut GraphBuilder, x| parts(g, x).and_then(|p| g.concat_with(&p, 0, Output::quantized(1.0, 9)));
    check(&[2], rescaled, &[4], &[1., 2., 1., 2.]);

    let mut g = GraphBuilder::new();
    let x = g.input("x", floats(&[2]));
    let message = parts(&mut g, x).and_then(|parts| g.concat(&parts, 0)).unwrap_err().to_string();
    assert!(["CONCATENATION", "0.5", "0.25"].iter().all(|part| message.contains(part)), "{message}");
}

#[test]
fn views() {
    let all = [1., 2., 3., 4., 5., 6.];
    check(&[2, 3], |g, x| g.reshape(x, &[-1, 2]), &[3, 2], &all);
    check(&[1, 6, 1], |g, x| g.squeeze(x, &[-1]), &[1, 6], &all);
    check(&[6], |g, x| g.expand_dims(x, 1), &[6, 1], &all);
    check(&[2, 3], |g, x| g.transpose(x, &[1, 0]), &[3, 2], &[1., 4., 2., 5., 3., 6.]);
    check(&[2, 3], |g, x| g.slice(x, &[1, 1], &[1, -1]), &[1, 2], &[5., 6.]);
    check(&[6], |g, x| g.strided_slice(x, &[-1], &[i32::MIN], &[-2]), &[3], &[6., 4., 2.]);
    check(&[2], |g, x| g.pad(x, &[[1, 2]]), &[5], &[0., 1., 2., 0., 0.]);
    check(&[2, 3], |g, x| Ok(g.unstack(x, -1)?[2]), &[2], &[3., 6.]);
    check(&[6], |g, x| Ok(g.split(x, 3, 0)?[1]), &[2], &[3., 4.]);
    check(&[6], |g, x| Ok(g.split_sizes(x, &[1, -1, 2], 0)?[1]), &[3], &[2., 3., 4.]);
}

#[test]
fn arithmetic() {
    let column = |g: &mut GraphBuilder| g.constant::<f32>(floats(&[2, 1]), &[10., 20.]);
    check(&[2], |g, x| column(g).and_then(|c| g.add(x, c)), &[2, 2], &[11., 12., 21., 22.]);
    check(&[2], |g, x| column(g).and_then(|c| g.sub(c, x)), &[2, 2], &[9., 8., 19., 18.]);
    check(&[2], |g, x| column(g).and_then(|c| g.mul(x, c)), &[2, 2], &[10., 20., 20., 40.]);
    check(&[1], |g, x| g.logistic(x), &[1], &[0.731_058_6]);
    check(&[1], |g, x| g.tanh(x), &[1], &[0.761_594_2]);
    check(&[2], |g, x| g.softmax(x, 1.0), &[2], &[0.268_941_4, 0.731_058_6]);
}

#[test]
fn quantized_arithmetic() {
    for dtype in [DType::I8, DType::U8, DType::I16] {
        let square = |g: &mut GraphBuilder, x| {
            let x = g.quantize(x, dtype, 0.5, 0)?;
            let y = g.mul_with(x, x, Output::quantized(0.25, 0).activation(Activation::Relu6))?;
            g.dequantize(y)
        };
        check(&[3], square, &[3], &[1., 4., 6.]);
    }
    let quantized = |g: &mut GraphBuilder, x| g.quantize(x, DType::I8, 0.5, 0);
    check(&[1], |g, x| quantized(g, x).and_then(|x| g.logistic(x)), &[1], &[187. / 256.]);
    check(&[1], |g, x| quantized(g, x).and_then(|x| g.tanh(x)), &[1], &[97. / 128.]);
}

#[test]
fn layers() {
    let (valid, plain) = (Window::new(Padding::Valid), Output::default());
    let ones = |g: &mut GraphBuilder, shape: &[usize]| {
        g.constant(floats(shape), &vec![1_f32; shape.iter().product()])
    };
    let conv = |g: &mut GraphBuilder, x| {
        let (weights, bias) = (ones(g, &[1, 2, 2, 1])?, ones(g, &[1])?);
        g.conv(x, weights, Some(bias), valid.dilation([2, 2]), plain)
    };
    check(&[1, 3, 3, 1], conv, &[1, 1, 1, 1], &[21.]);
    let depthwise = |g: &mut GraphBuilder, x| {
        ones(g, &[1, 1, 2, 2]).and_then(|w| g.depthwise_conv(x, w, None, valid, plain))
    };
    check(&[1, 1, 2, 2], depthwise, &[1, 1, 1, 2], &[4., 6.]);
    check(
        &[2, 3],
        |g, x| ones(g, &[1, 3]).and_then(|w| g.fully_connected(x, w, None, plain)),
        &[2, 1],
        &[6., 15.],
    );

    let halving = Window::new(Padding::Same).stride([1, 2]);
    check(&[1, 1, 3, 1], |g, x| g.max_pool(x, [1, 2], halving), &[1, 1, 2, 1], &[2., 3.]);
    check(&[1, 1, 3, 1], |g, x| g.average_pool(x, [1, 2], halving), &[1, 1, 2, 1], &[1.5, 3.]);
    check(&[2, 3], |g, x| g.mean(x, &[1], true), &[2, 1], &[2., 5.]);
}

#[test]
fn mistakes_name_the_operator_and_the_values() {
    let mut g = GraphBuilder::new();
    let (a, b) = (g.input("a", floats(&[2, 3])), g.input("b", floats(&[2, 4])));
    let q = g.input("q", TensorType::new(DType::I8, [2, 3]).quantized(0.5, 0));
    let foreign = GraphBuilder::new().input("c", floats(&[2, 3]));
    let cases: [(Error, &[&str]); 9] = [
        (g.stack(&[a, b], 0).unwrap_err(), &["PACK", "[2, 3]", "[2, 4]"]),
        (g.stack(&[a, a], 3).unwrap_err(), &["PACK", "axis 3"]),
        (g.concat(&[], 0).unwrap_err(), &["CONCATENATION", "one operand"]),
        (g.mul(a, q).unwrap_err(), &["MUL", "float32", "int8"]),
        (g.mul(q, q).unwrap_err(), &["MUL", "Output::quantized"]),
        (g.add(a, foreign).unwrap_err(), &["another GraphBuilder"]),
        (g.unstack(a, -3).unwrap_err(), &["UNPACK", "axis -3"]),
        (g.split(a, usize::MAX, 0).unwrap_err(), &["SPLIT", "limit"]),
        (g.constant::<f32>(floats(&[2]), &[1.0]).unwrap_err(), &["[2]", "[1]"]),
    ];
    for (error, parts) in cases {
        assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error} lacks one of {parts:?}");
    }
    assert!(g.split(a, 0, 0).is_err());
    assert!(g.quantize(a, DType::I8, 0.0, 0).is_err());
}
