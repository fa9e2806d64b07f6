//! Fuzzes the small languages of the command line.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = str::from_utf8(bytes) {
        regroom::fuzzing::size(text);
    }
});
