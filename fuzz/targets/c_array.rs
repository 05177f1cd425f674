//! Any text is read or refused, and a model that is found survives being written out again.

#![no_main]

use fusenest_tflite::read_c_array;

libfuzzer_sys::fuzz_target!(|source: &[u8]| {
    let Ok(Some(model)) = read_c_array(source) else { return };
    assert!(model.len() <= source.len());
    let numbers: String = model.iter().map(|byte| format!("{byte:#04x}, ")).collect();
    let escapes: String = model.iter().map(|byte| format!("\\{byte:03o}")).collect();
    for source in [format!("char model[] = {{{numbers}}};"), format!("char model[] = \"{escapes}\";")] {
        assert_eq!(read_c_array(source.as_bytes()), Ok(Some(model.clone())));
    }
});
