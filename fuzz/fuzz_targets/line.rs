//! Any bytes as a JSON-RPC line.
#![no_main]

libfuzzer_sys::fuzz_target!(|line: &[u8]| rejoin::fuzzing::line(line));
