//! What operators become.

use fusenest_graph::Limits;
use fusenest_tflite::import;

use crate::writer::Field::{Byte, Bytes, Int, Ints};
use crate::writer::*;
use crate::{check_refused, imported};

#[track_caller]
fn check(name: &str, model: &Table) {
    insta::with_settings!({ snapshot_path => "../../../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(format!("import_{name}"), imported(model).module);
    });
}

/// One operator from tensor 0 and others to the last tensor.
fn single(code: Table, tensors: Vec<Table>, operator: Table) -> Table {
    let output = tensors.len() as i32 - 1;
    model(vec![code], vec![subgraph(tensors, &[0], vec![operator], &[output])], &[&[0; 256]])
}

fn ops(model: &Table, identifier: &str) -> Vec<String> {
    let imported = import(&model.file(identifier), &Limits::default()).unwrap();
    imported.module.graphs[0].nodes().map(|node| node.op.to_string()).collect()
}

#[test]
fn the_code_may_stand_in_either_field() {
    let name = |code, identifier| {
        ops(&single(code, vec![tensor(F32, &[1]); 2], operator(0, &[0], &[1])), identifier).concat()
    };
    assert_eq!(name(table([(0, Byte(28))]), "TFL3"), "tanh");
    assert_eq!(name(builtin(158), "TFL3"), "sign");
    assert_eq!(name(table([(0, Byte(-4))]), "CIR0"), r#"unsupported<name="BCQ_GATHER">"#);
    assert_eq!(name(builtin(9999), "TFL3"), r#"unsupported<name="BUILTIN_9999">"#);
    assert_eq!(name(custom("MyBlur"), "TFL3"), r#"unsupported<name="MyBlur">"#);
}

#[test]
fn defaults_apply_only_where_there_are_options() {
    let add = |operator| ops(&single(builtin(0), vec![tensor(I16, &[1]); 2], operator), "TFL3").concat();
    assert_eq!(add(operator(0, &[0, 0], &[1])), "add");
    assert_eq!(add(operator(0, &[0, 0], &[1]).options(11, [])), "add<power_of_two>");
    assert_eq!(add(operator(0, &[0, 0], &[1]).options(21, [(0, Byte(1))])), "add");
}

#[test]
fn a_convolution_rounds_as_its_types_say() {
    let conv = |data, bias, stride| {
        let weights = tensor(I8, &[2, 1, 1, 1]).buffer(1).quantized(&[1.0, 2.0], &[0, 0]);
        let tensors =
            vec![tensor(data, &[1, 4, 4, 1]), weights, tensor(bias, &[2]).buffer(1), tensor(data, &[])];
        let options = [(0, Byte(1)), (1, Int(stride)), (2, Int(1)), (3, Byte(3))];
        single(builtin(3), tensors, operator(0, &[0, 1, 2], &[3]).options(1, options))
    };
    assert_eq!(ops(&conv(I16, I32, 2), "TFL3"), ["conv<stride=[1, 2], relu6>"]);
    assert_eq!(ops(&conv(I16, I64, 1), "TFL3"), ["conv<relu6, rounding=Wide>"]);

    check_refused(
        &conv(I8, I32, 0).file("TFL3"),
        "CONV_2D (operator 0): the stride must be positive, but is 0",
    );
}

#[test]
fn the_scales_of_weights_run_along_the_output_channels() {
    let weights = tensor(I8, &[2, 1, 1, 2]).buffer(1).quantized(&[1.0, 2.0], &[0, 0]);
    let tensors = vec![tensor(I8, &[1, 4, 4, 2]), weights, tensor(I8, &[])];
    let depthwise = operator(0, &[0, 1], &[2]).options(2, [(1, Int(1)), (2, Int(1))]);
    let graph = &imported(&single(builtin(4), tensors, depthwise)).module.graphs[0];
    let weights = &graph[graph.nodes().next().unwrap().inputs[1]];
    assert_eq!(weights.ty.to_string(), "int8[2, 1, 1, 2] (2 scales along axis 3)");
}

#[test]
fn a_foreign_type_leaves_the_model_inspectable() {
    let model = single(builtin(53), vec![tensor(F32, &[2]), tensor(U64, &[2])], operator(0, &[0], &[1]));
    let graph = &imported(&model).module.graphs[0];
    let op = format!("{:?}", graph.nodes().next().unwrap().op);
    assert_eq!(op, r#"Unsupported { name: "CAST", reason: Some("tensor 1 has type uint64") }"#);
}

#[test]
fn a_shape_among_the_options_becomes_an_operand() {
    let reshape = operator(0, &[0], &[1]).options(17, [(0, Ints(vec![-1, 2]))]);
    check("reshape", &single(builtin(22), vec![tensor(F32, &[6]), tensor(F32, &[3, 2])], reshape));
}

#[test]
fn mediapipes_transposed_convolution_computes_its_shape() {
    let constant = |shape| tensor(F32, shape).buffer(1);
    let tensors =
        vec![tensor(F32, &[1, 4, 4, 1]), constant(&[3, 2, 2, 1]), constant(&[3]), tensor(F32, &[1, 8, 8, 3])];
    let options = Bytes([1, 2, 2].into_iter().flat_map(i32::to_le_bytes).collect());
    let operator = operator(0, &[0, 1, 2], &[3]).with(5, options);
    check("transpose_conv_bias", &single(custom("Convolution2DTransposeBias"), tensors, operator));
}

#[test]
fn a_variable_tensor_is_read_and_assigned_around_its_operator() {
    let constant = |shape| tensor(F32, shape).buffer(1);
    let state = tensor(F32, &[1, 6]).with(5, Byte(1)).with(3, text("state"));
    let tensors =
        vec![tensor(F32, &[1, 4]), constant(&[2, 4]), constant(&[2, 3]), state, tensor(F32, &[1, 2])];
    let svdf = operator(0, &[0, 1, 2, -1, 3], &[4]).options(6, [(0, Int(1))]);
    check("svdf", &single(builtin(27), tensors, svdf));
}

#[test]
fn handles_are_followed_through_a_loop() {
    let codes = [142, 119, 143, 144, 87].map(builtin).into();
    let carried = || vec![tensor(RESOURCE, &[]), tensor(BOOL, &[])];
    let main = vec![
        operator(0, &[], &[0]).options(111, [(1, text("flag"))]),
        operator(1, &[0, 1], &[2, 3]).options(93, [(0, Int(1)), (1, Int(2))]),
        operator(2, &[2], &[4]),
    ];
    let body = vec![operator(3, &[0, 1], &[]), operator(4, &[1], &[2])];
    let subgraphs = vec![
        subgraph([carried(), carried(), vec![tensor(BOOL, &[])]].concat(), &[1], main, &[4]),
        subgraph(carried(), &[0, 1], Vec::new(), &[1]),
        subgraph([carried(), vec![tensor(BOOL, &[])]].concat(), &[0, 1], body, &[0, 2]),
    ];
    check("handles", &model(codes, subgraphs, &[]));
}

#[test]
fn a_quant_spec_is_refused() {
    let tensors = vec![tensor(F32, &[1, 2]), tensor(F32, &[2, 2]).buffer(1), tensor(F32, &[1, 2])];
    let dense = operator(0, &[0, 1], &[2]).options(8, [(5, Bytes(vec![1]))]);
    assert_eq!(ops(&single(builtin(9), tensors, dense), "TFL3"), [r#"unsupported<name="FULLY_CONNECTED">"#]);
}

#[test]
fn options_must_not_contradict_the_type_of_indices() {
    let shape = operator(0, &[0], &[1]).options(55, [(0, Byte(I64))]);
    let model = single(builtin(77), vec![tensor(F32, &[2]), tensor(I32, &[1])], shape);
    check_refused(&model.file("TFL3"), "ask for int64, but its result is int32");
}
