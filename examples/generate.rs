//! Generates tokens with a language model whose cache is never copied: `cargo run --example generate`.
//!
//! `scripts/make_echo_model.py` makes the model. It predicts the character that followed the last one before.

use fusenest::{Error, Instance, Model, Options};

const PROMPT: &[u8; 9] = b"compilerc";

/// An instance of a signature, with each output carried to the input of the same name.
fn instantiate(model: &Model, signature: &str) -> Result<Instance, Error> {
    let options = Options::default().signature(signature).carry("keys", "keys").carry("values", "values");
    model.compile(&options)?.instantiate()
}

fn main() -> Result<(), Error> {
    let model = Model::load(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/echo/echo.tflite"))?;
    let (mut prefill, mut decode) = (instantiate(&model, "prefill")?, instantiate(&model, "decode")?);

    // All of the prompt but its last token fills the cache at once.
    let mut tokens = PROMPT.map(i32::from).to_vec();
    prefill.set_input("tokens", &tokens[..PROMPT.len() - 1])?;
    prefill.set_input::<i32>("position", &[0])?;
    prefill.run()?;
    decode.swap_carried(&mut prefill)?;

    for position in PROMPT.len() - 1..31 {
        decode.set_input("tokens", &tokens[position..])?;
        decode.set_input("position", &[position as i32])?;
        decode.run()?;
        let logits = (0..).zip(decode.output::<f32>("logits")?);
        tokens.extend(logits.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(token, _)| token));
    }
    println!("{}", String::from_iter(tokens.iter().map(|&token| char::from(token as u8))));
    Ok(())
}
