#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    ferrodnn_cli::miopen::read(text).iter().flatten().for_each(ferrodnn_fuzz::exercise);
});
