//! Plans that are wrong on purpose must be refused.

use super::*;
use crate::{
    Address, Argument, Builder, ConstantPool, Kernel, Lane, Load, MatrixOp, MatrixShape, Op, Pointer, Rows,
    Stmt, Vector,
};

fn at(pointer: Pointer) -> Address {
    Address { pointer, offset: 0 }
}

/// Copies 16 bytes from each of `rows` rows to rows that are `pitch` apart.
fn copy_rows(rows: usize, pitch: i64) -> Kernel {
    let mut builder = Builder::new(16);
    let (from, to) = (builder.parameter(), builder.parameter());
    builder.open_loop(&[]);
    let (from, to) = (builder.cursor(1, from, 16), builder.cursor(1, to, pitch));
    let value = builder.op(Op::Load(Load::Whole, at(from)));
    builder.store(at(to), value, 0, 16);
    builder.close_loop(rows, &[]);
    builder.finish(|_| 1)
}

/// One task for each pair of offsets, from a buffer of 128 bytes to another.
fn plan(kernel: Kernel, offsets: &[[i64; 2]], pitch: Option<usize>) -> Plan {
    let call = |offsets: &[i64; 2]| {
        let arguments = (0..2).map(|i| Argument { buffer: BufferId(i), offset: offsets[i] }).collect();
        vec![Call { kernel: 0, arguments }]
    };
    Plan {
        kernels: vec![kernel.into()],
        buffers: [0, 128].map(|offset| Buffer { region: Region::Arena, offset, bytes: 128 }).into(),
        steps: vec![Step::Kernels { tasks: offsets.iter().map(call).collect(), pitch }],
        run: vec![Control::Step(0)],
        arena_bytes: 256,
        interface_bytes: 0,
        scratch_bytes: 0,
        shared: vec![vec![0; 128 + SLACK].into(), vec![0; 128 + SLACK - 1].into()],
        constants: ConstantPool::zeroed(128).unwrap(),
    }
}

fn refusal(plan: Plan) -> Option<VerifyError> {
    VerifiedPlan::new(plan).err()
}

fn is_out_of_bounds(plan: Plan) -> bool {
    matches!(refusal(plan), Some(VerifyError::OutOfBounds { .. }))
}

#[test]
fn stores_end_at_the_buffer_and_loads_at_its_slack() {
    assert_eq!(refusal(plan(copy_rows(8, 16), &[[SLACK as i64, 0]], None)), None);
    assert!(is_out_of_bounds(plan(copy_rows(8, 16), &[[0, 1]], None)));
    assert!(is_out_of_bounds(plan(copy_rows(8, 16), &[[SLACK as i64 + 1, 0]], None)));
    assert!(is_out_of_bounds(plan(copy_rows(8, 16), &[[-1, 0]], None)));
    assert!(is_out_of_bounds(plan(copy_rows(2, -16), &[[0, 15]], None)));
    assert!(is_out_of_bounds(plan(copy_rows(usize::MAX, i64::MAX), &[[0, 0]], None)));
}

#[test]
fn indices_from_data_count_at_their_limit() {
    let gather = |limit| {
        let mut builder = Builder::new(16);
        let (from, to) = (builder.parameter(), builder.parameter());
        let row = builder.index(to, 16, at(from), Lane::I32, limit);
        let value = builder.op(Op::Load(Load::Whole, at(from)));
        builder.store(at(row), value, 0, 16);
        plan(builder.finish(|_| 1), &[[0, 0]], None)
    };
    assert_eq!(refusal(gather(8)), None);
    assert!(is_out_of_bounds(gather(9)));
}

#[test]
fn parallel_writes_must_be_disjoint() {
    assert_eq!(refusal(plan(copy_rows(4, 16), &[[0, 0], [64, 64]], None)), None);
    assert_eq!(refusal(plan(copy_rows(4, 16), &[[0, 0], [64, 63]], None)), Some(VerifyError::Race(0)));
    assert_eq!(refusal(plan(copy_rows(3, 32), &[[0, 0], [64, 16]], Some(32))), None);
    for (second, pitch) in [(16, None), (15, Some(32)), (17, Some(32)), (32, Some(32)), (32, Some(48))] {
        assert_eq!(
            refusal(plan(copy_rows(3, 32), &[[0, 0], [64, second]], pitch)),
            Some(VerifyError::Race(0))
        );
    }
}

#[test]
fn buffers_must_lie_apart_and_in_their_region() {
    let with_target = |region, offset| {
        let mut plan = plan(copy_rows(8, 16), &[[0, 0]], None);
        plan.buffers[1] = Buffer { region, offset, bytes: 128 };
        refusal(plan)
    };
    assert_eq!(with_target(Region::Arena, 127), Some(VerifyError::Aliased(0)));
    assert_eq!(with_target(Region::Arena, 129), Some(VerifyError::OutsideRegion(1)));
    assert_eq!(with_target(Region::Constants, 0), Some(VerifyError::WritesConstant(0)));
    assert_eq!(with_target(Region::Shared(0), 0), Some(VerifyError::WritesConstant(0)));
    for too_short in [1, 2] {
        assert_eq!(with_target(Region::Shared(too_short), 0), Some(VerifyError::OutsideRegion(1)));
    }
}

#[test]
fn names_do_not_outlive_their_loop() {
    let mut kernel = copy_rows(8, 16);
    kernel.body.push(Stmt::Store { to: at(kernel.parameters[1]), value: Vector(0), from: 0, bytes: 16 });
    assert!(matches!(refusal(plan(kernel, &[[0, 0]], None)), Some(VerifyError::Malformed(_))));
}

#[test]
fn a_masked_store_counts_its_own_bytes() {
    let store = |bytes, offset| {
        let mut builder = Builder::new(64);
        let (from, to) = (builder.parameter(), builder.parameter());
        let value = builder.op(Op::Load(Load::Whole, at(from)));
        builder.store(at(to), value, 0, bytes);
        plan(builder.finish(|_| 1), &[[0, offset]], None)
    };
    assert_eq!(refusal(store(37, 128 - 37)), None);
    assert!(is_out_of_bounds(store(37, 128 - 36)));
    assert!(matches!(refusal(store(65, 0)), Some(VerifyError::Malformed(_))));
}

#[test]
fn a_matrix_counts_each_of_its_rows() {
    let copy = |[load, store]: [i64; 2], offsets: &[[i64; 2]], pitch| {
        let mut builder = Builder::new(64);
        let (from, to) = (builder.parameter(), builder.parameter());
        let matrix = builder.matrix(MatrixShape { rows: 4, bytes: 8 });
        builder.matrix_op(MatrixOp::Load(matrix, Rows { start: at(from), stride: load }));
        builder.matrix_op(MatrixOp::Store(Rows { start: at(to), stride: store }, matrix));
        plan(builder.finish(|_| 1), offsets, pitch)
    };
    assert_eq!(refusal(copy([61, 40], &[[1, 0]], None)), None);
    assert!(is_out_of_bounds(copy([62, 40], &[[0, 0]], None)));
    assert!(is_out_of_bounds(copy([0, 41], &[[0, 0]], None)));
    assert!(is_out_of_bounds(copy([-1, 8], &[[2, 0]], None)));
    assert_eq!(refusal(copy([0, 16], &[[0, 0], [0, 8]], Some(16))), None);
    assert_eq!(refusal(copy([0, 16], &[[0, 0], [0, 7]], Some(16))), Some(VerifyError::Race(0)));
}

#[test]
fn a_matrix_product_needs_shapes_that_agree() {
    let product = |depth| {
        let mut builder = Builder::new(64);
        let _ = (builder.parameter(), builder.parameter());
        let [sum, left, right] =
            [(5, 64), (5, 24), (depth, 64)].map(|(rows, bytes)| builder.matrix(MatrixShape { rows, bytes }));
        builder.matrix_op(MatrixOp::Dot { sum, left, right, lanes: [Lane::U8, Lane::I8] });
        refusal(plan(builder.finish(|_| 1), &[[0, 0]], None))
    };
    assert_eq!(product(6), None);
    assert!([5, 7, 17].into_iter().all(|depth| matches!(product(depth), Some(VerifyError::Malformed(_)))));
}
