//! Fuzzes the parser of MIR, and the analyses of what it accepts.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = str::from_utf8(bytes) {
        regroom::fuzzing::mir(text);
    }
});
