//! Fuzzes the launcher's reader of GPGPU-Sim's logs. That is not in the library, so its files are included here.

#![no_main]
#![expect(dead_code, reason = "of the launcher's files, only the reader of logs is used")]

#[path = "../../../src/bin/regroom-launch/device.rs"]
mod device;
#[path = "../../../src/experiment/job/mod.rs"]
mod job;
#[path = "../../../src/bin/regroom-launch/simulator_log.rs"]
mod simulator_log;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let log = String::from_utf8_lossy(bytes);
    let metrics = simulator_log::measured(&log).metrics;
    assert!(metrics.values().all(|figure| figure.is_finite()));

    // A run that counts as a success must have a time.
    let has_failed = simulator_log::failure(&log, false, true).is_some();
    assert!(has_failed || metrics.contains_key("cycles"));

    simulator_log::warning(&log);
});
