//! Builds a graph in Rust, runs it and shows its loops: `cargo run --example build_graph`.

use fusenest::{DType, Error, GraphBuilder, Model, Options, Output, Stage, TensorType};

fn main() -> Result<(), Error> {
    // Interleaves two int8 channels, appends a frame of silence, and sets each channel's volume.
    let samples = |shape: &[usize]| TensorType::new(DType::I8, shape).quantized(1.0 / 128.0, 0);
    let mut g = GraphBuilder::new();
    let (left, right) = (g.input("left", samples(&[4])), g.input("right", samples(&[4])));
    let frames = g.stack(&[left, right], -1)?;
    let silence = g.constant::<i8>(samples(&[1, 2]), &[0, 0])?;
    let frames = g.concat(&[frames, silence], 0)?;
    let volumes = g.constant::<i8>(samples(&[2]), &[64, 32])?;
    let mixed = g.mul_with(frames, volumes, Output::quantized(1.0 / 128.0, 0))?;
    g.output("mixed", mixed)?;

    let program = Model::from_graph(g)?.compile(&Options::default())?;
    let mut instance = program.instantiate()?;
    instance.set_input::<i8>("left", &[10, 20, 30, 40])?;
    instance.set_input::<i8>("right", &[-40, -80, -120, 100])?;
    instance.run()?;
    println!("{:?}", instance.output::<i8>("mixed")?);

    if let Some(loops) = program.listing(Stage::Loops) {
        println!("\n{loops}");
    }
    Ok(())
}
