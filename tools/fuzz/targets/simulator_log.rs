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
    assert!(simulator_log::failure(&log, false, true).is_some() || metrics.contains_key("cycles"));
    simulator_log::warning(&log);
});
