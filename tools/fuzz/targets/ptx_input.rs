//! Fuzzes PTX as input, from its parser to its writer.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = str::from_utf8(bytes) {
        regroom::fuzzing::ptx_input(text);
    }
});
