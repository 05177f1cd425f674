//! Any bytes are refused with a message, or are inspected, compiled and run. Compiled code then gives
//! the interpreter's integers.

#![no_main]

use fusenest::{Backend, Error, Isa, Limits, Model, Numerics, Options, Program};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(error) = exercise(bytes) {
        let message = error.to_string();
        assert!(message.len() < 1 << 16 && !message.contains('\x1b'), "{message:?}");
    }
});

/// Low enough for a model that stays within them to take a moment.
fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.tensor_bytes = 1 << 20;
    limits.memory_bytes = 16 << 20;
    limits.operators = 500;
    limits.loop_iterations = 200;
    limits.work = 5_000_000;
    limits
}

fn exercise(bytes: &[u8]) -> Result<(), Error> {
    let model = Model::from_bytes_with(bytes, &limits())?;
    model.listing();
    model.subgraphs();
    let numerics = if bytes.len().is_multiple_of(3) { Numerics::Micro } else { Numerics::LiteRt };
    let isa = if bytes.len().is_multiple_of(5) { Isa::Portable } else { Isa::Native };
    let options = Options::default().limits(limits()).numerics(numerics).isa(isa);
    let signatures = model.signatures().take(2).map(|signature| options.clone().signature(signature.name()));
    for options in [options.clone()].into_iter().chain(signatures) {
        let expected = runs(&model.compile(&options.clone().backend(Backend::Interpreter))?, bytes)?;
        let program = model.compile(&options)?;
        // `Backend::Auto` would hide a plan that the verifier refused.
        let fallback = program.report().fallback.as_ref();
        assert!(fallback.is_none_or(|reason| reason.contains("depends on")), "{fallback:?}");
        for (expected, found) in expected.into_iter().zip(runs(&program, bytes)?) {
            // Compiled code may skip a part that fails, after which the states differ.
            match (expected, found) {
                (Err(_), _) | (_, Err(Error::Limit(_))) => break,
                (Ok(expected), found) => assert!(expected == found.unwrap(), "{}", model.listing()),
            }
        }
    }
    Ok(())
}

/// The bytes of each output that holds no floats.
type Integers = Vec<Vec<u8>>;

/// Zeros get past indices and sizes; the file's own bytes do not. A run may follow one that failed.
fn runs(program: &Program, file: &[u8]) -> Result<[Result<Integers, Error>; 3], Error> {
    let mut instance = program.instantiate()?;
    Ok([&[0], file, &[1, 0, 0, 0]].map(|pattern| {
        for index in 0..program.inputs().len() {
            let input = instance.input_bytes_mut(index)?;
            input.iter_mut().zip(pattern.iter().cycle()).for_each(|(byte, &value)| *byte = value);
        }
        instance.run()?;
        let integers = (0..program.outputs().len()).filter(|&i| !program.outputs()[i].ty.dtype.is_float());
        integers.map(|index| Ok(instance.output_view(index)?.bytes().to_vec())).collect()
    }))
}
