//! Loads a model and classifies a handwritten digit: `cargo run --example classify`.

use fusenest::{Error, Model, Options};

const PICTURE: [&str; 8] =
    ["  ####  ", "     #+ ", "    +#  ", "   ##+  ", "    +#+ ", "     ## ", "  +  #+ ", "  ###+  "];

fn main() -> Result<(), Error> {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/digits/digits.tflite"))?;
    let program = model.compile(&Options::default())?;
    let mut instance = program.instantiate()?;

    let ink = |pixel| match pixel {
        '#' => 1.0,
        '+' => 0.5,
        _ => 0.0,
    };
    let image: Vec<f32> = PICTURE.concat().chars().map(ink).collect();
    instance.quantize_input("image", &image)?;
    instance.run()?;

    for (digit, probability) in instance.dequantize_output("digit")?.iter().enumerate() {
        println!("{digit}: {probability:.3}");
    }
    Ok(())
}
