//! Reads any bytes as a block, as a block's data, and as its columns, with the checksums right.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| rejoin::fuzzing::block(input));
