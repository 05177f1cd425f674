//! Outputs that are carried to inputs.

use fusenest::{Backend, Error, Instance, Model, Options, State};

const BACKENDS: [Backend; 2] = [Backend::Jit, Backend::Interpreter];
const CACHES: [&str; 2] = ["keys", "values"];

fn model() -> Model {
    Model::load("examples/echo/echo.tflite").unwrap()
}

fn instance(signature: &str, backend: Backend, carried: &[&str]) -> Instance {
    let options = Options::default().signature(signature).backend(backend);
    let options = carried.iter().fold(options, |options, &name| options.carry(name, name));
    model().compile(&options).unwrap().instantiate().unwrap()
}

fn run(instance: &mut Instance, text: &[u8], position: i32) -> Result<(), Error> {
    instance.set_input("tokens", &Vec::from_iter(text.iter().map(|&byte| i32::from(byte))))?;
    instance.set_input("position", &[position])?;
    instance.run()
}

/// The token that follows this one.
fn next(decode: &mut Instance, token: u8, position: i32) -> u8 {
    run(decode, &[token], position).unwrap();
    (0..).zip(decode.output::<f32>("logits").unwrap()).max_by(|(_, a), (_, b)| a.total_cmp(b)).unwrap().0
}

fn prefilled(backend: Backend) -> Instance {
    let mut prefill = instance("prefill", backend, &CACHES);
    run(&mut prefill, b"compiler", 0).unwrap();
    prefill
}

#[test]
fn prefill_and_decode_share_a_cache_across_backends() {
    for [first, second] in [BACKENDS, [Backend::Jit; 2], [Backend::Interpreter, Backend::Jit]] {
        let mut decode = instance("decode", second, &["values", "keys"]);
        decode.swap_carried(&mut prefilled(first)).unwrap();
        let mut text = vec![b'c'];
        for position in 8..18 {
            text.push(next(&mut decode, text[text.len() - 1], position));
        }
        assert_eq!(text, b"compilercom");
    }
}

#[test]
fn carrying_gives_what_copying_each_output_to_its_input_gives() {
    let (mut carried, mut copied) =
        (instance("decode", Backend::Jit, &CACHES), instance("decode", Backend::Jit, &[]));
    CACHES.into_iter().for_each(|name| copied.input_mut::<f32>(name).unwrap().fill(0.0));
    for (position, &token) in (0..).zip(b"abcab") {
        assert_eq!(next(&mut carried, token, position), next(&mut copied, token, position));
        for name in CACHES {
            let cache = copied.output::<f32>(name).unwrap().to_vec();
            assert_eq!(carried.output::<f32>(name).unwrap(), cache);
            copied.set_input(name, &cache).unwrap();
        }
    }
}

#[test]
fn a_compiled_cache_stays_in_its_memory_and_only_its_new_rows_are_written() {
    let (mut prefill, mut decode) = (prefilled(Backend::Jit), instance("decode", Backend::Jit, &CACHES));
    let cache = prefill.output_view("keys").unwrap().bytes().as_ptr_range();
    let moved: u64 = prefill.program().report().steps.iter().map(|step| step.bytes).sum();
    assert!(moved < 2 * (cache.end.addr() - cache.start.addr()) as u64, "prefill moves {moved} bytes");

    decode.swap_carried(&mut prefill).unwrap();
    next(&mut decode, b'c', 8);
    assert_eq!(decode.input_view("keys").unwrap().bytes().as_ptr_range(), cache);
    assert_eq!(decode.output_view("keys").unwrap().bytes().as_ptr_range(), cache);
}

#[test]
fn a_cache_is_state() {
    for backend in BACKENDS {
        let (mut decode, mut state) = (instance("decode", backend, &["values", "keys"]), State::default());
        prefilled(backend).save_state(&mut state).unwrap();
        decode.load_state(&state).unwrap();

        let before = decode.input_view("keys").unwrap().bytes().to_vec();
        assert!(matches!(run(&mut decode, &[200], 8), Err(Error::Run(_))));
        assert_eq!(decode.input_view("keys").unwrap().bytes(), before);
        assert_eq!(next(&mut decode, b'l', 8), b'e');

        decode.reset();
        assert!(decode.input_view("keys").unwrap().bytes().iter().all(|&byte| byte == 0));
    }
}

#[test]
fn ports_that_do_not_fit_are_refused() {
    let compile = |options: Options| model().compile(&options.signature("decode")).unwrap_err().to_string();
    assert!(
        compile(Options::default().carry("logits", "keys")).contains("float32[1, 128], not float32[65, 32]")
    );
    assert!(
        compile(Options::default().carry("keys", "keys").carry("values", "keys")).contains("carried already")
    );
    assert!(compile(Options::default().carry("cache", "keys")).contains("no output \"cache\""));

    let swapped = prefilled(Backend::Jit).swap_carried(&mut instance("decode", Backend::Jit, &["keys"]));
    assert!(matches!(swapped, Err(Error::NotFound(text)) if text.contains("values")));
}
