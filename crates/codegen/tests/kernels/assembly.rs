//! The code of small kernels at each level, whichever processor this is.

use std::fmt::Write;

use fusenest_codegen::Machine;
use fusenest_kernel::{
    Binary, Core, Features, Kernel, Lane, Level, Load, Op, Processor, ProductForm, Vector, pick,
};

use crate::control::matrix_product;
use crate::harness::{Sketch, at};

/// Two rows by two vectors of a product, summed in a loop and clamped.
fn product(width: usize, step: impl Fn(Vector, Vector, Vector) -> Op, lane: Lane) -> Kernel {
    let mut sketch = Sketch::new(width);
    let zero = sketch.builder.literal([0; _]);
    let mut sums = sketch.builder.open_loop(&[zero; 4]);
    let [rows, weights] = [4, 2 * width].map(|step| sketch.builder.cursor(1, sketch.input, step as i64));
    for (index, sum) in sums.iter_mut().enumerate() {
        let left = sketch.builder.op(Op::Load(Load::Splat(4), at(rows, index / 2 * 256)));
        let right = sketch.builder.op(Op::Load(Load::Whole, at(weights, index % 2 * width)));
        *sum = sketch.builder.op(step(*sum, left, right));
    }
    for sum in sketch.builder.close_loop(64, &sums) {
        sketch.keep_op(Op::Binary(Binary::Max, lane, sum, zero));
    }
    sketch.finish()
}

/// A comparison and its selection, an interleave, a shuffle of every third byte, and a store of 13.
fn movement(width: usize) -> Kernel {
    let mut sketch = Sketch::new(width);
    let [a, b] = [0, 1].map(|index| sketch.load(index));
    let less = sketch.builder.op(Op::Binary(Binary::Less, Lane::F32, a, b));
    sketch.keep_op(Op::Select(Lane::F32, less, b, a));
    let shuffled =
        sketch.builder.shuffle(a, b, std::array::from_fn(|i| (i / 2) as u8 + (i % 2) as u8 * pick::SECOND));
    sketch.keep(shuffled);
    let thirds = std::array::from_fn(|i| if 3 * i < width { 3 * i as u8 } else { pick::ANY });
    let thirds = sketch.builder.shuffle(a, a, thirds);
    sketch.builder.store(at(sketch.output, 2 * width), thirds, 0, 13);
    sketch.finish()
}

fn snapshot(name: &str, level: Level, features: Features) {
    let processor = Processor::new(level, features, Core::TYPICAL);
    let (machine, target) = (Machine::new(processor), processor.target());
    let best = target.products.iter().rfind(|product| product.form == ProductForm::Dot);
    let lanes = best.map_or([Lane::I16; 2], |product| [product.left, product.right]);
    let dot = |sum, a, b| Op::Dot(lanes, sum, a, b);
    let mut kernels = vec![
        ("floats", product(target.width, |sum, a, b| Op::MulAdd(Lane::F32, a, b, sum), Lane::F32)),
        ("integers", product(target.width, dot, Lane::I32)),
        ("movement", movement(target.width)),
    ];
    if target.byte_tables {
        let mut sketch = Sketch::new(target.width);
        let x = sketch.load(0);
        sketch.keep_op(Op::Translate(at(sketch.input, 1024), x));
        kernels.push(("table", sketch.finish()));
    }
    if level == Level::Amx {
        kernels = vec![("matrices", matrix_product())];
    }
    let mut text = String::new();
    for (title, kernel) in kernels {
        writeln!(text, "{title}:\n{}", machine.assembly(&kernel).unwrap()).unwrap();
    }
    insta::with_settings!({ snapshot_path => "../../../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(format!("{name}.asm"), text);
    });
}

#[test]
fn x86() {
    for level in [Level::Avx2, Level::AvxVnni, Level::Avx512, Level::Amx] {
        snapshot(level.name(), level, Features::all());
    }
    snapshot("skylake", Level::Avx512, Features::empty());
}

#[test]
fn aarch64() {
    for level in [Level::Neon, Level::Dot] {
        snapshot(level.name(), level, Features::all());
    }
}

#[test]
fn cranelift_uses_only_the_recorded_features() {
    let mut sketch = Sketch::new(16);
    sketch.keep_op(Op::Load(Load::Splat(1), at(sketch.input, 0)));
    let kernel = sketch.finish();
    let assembly = |features| {
        let machine = Machine::new(Processor::new(Level::Portable, features, Core::TYPICAL));
        machine.assembly(&kernel).unwrap()
    };
    assert!(assembly(Features::FMA | Features::AVX2).contains("vpbroadcastb"));
    assert!(assembly(Features::FMA).contains("vpshufb"));
    assert!(assembly(Features::empty()).contains(" pshufb"));
    assert!(assembly(Features::NEON).contains(".16b"));
}
