#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    str::from_utf8(bytes).into_iter().for_each(regroom::fuzzing::assembly);
});
