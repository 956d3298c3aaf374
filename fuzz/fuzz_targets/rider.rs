//! Any text as a request's params, and as the rider in them.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    rejoin::fuzzing::rider(text);
    rejoin::fuzzing::rider(&format!(r#"{{"cwd":"/","_meta":{{"raxol.io":{text}}}}}"#));
});
