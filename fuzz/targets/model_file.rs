//! Any bytes are refused with a message, or are inspected, compiled and run.

#![no_main]

use fusenest::{Backend, Error, Limits, Model, Numerics, Options};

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
    let options = Options::default().limits(limits()).numerics(numerics).threads(1);
    let signatures = model.signatures().take(2).map(|signature| options.clone().signature(signature.name()));
    for options in
        [options.clone().backend(Backend::Interpreter), options.clone()].into_iter().chain(signatures)
    {
        let program = model.compile(&options)?;
        let mut instance = program.instantiate()?;
        // Zeros get past indices and sizes; the file's own bytes do not.
        for pattern in [&[0], bytes] {
            for index in 0..program.inputs().len() {
                let input = instance.input_bytes_mut(index)?;
                input.iter_mut().zip(pattern.iter().cycle()).for_each(|(byte, &value)| *byte = value);
            }
            // An instance stays usable after a run that fails.
            instance.run().ok();
        }
    }
    Ok(())
}
