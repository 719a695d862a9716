#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    ferrodnn::Graph::from_binary(bytes).iter().for_each(ferrodnn_fuzz::exercise);
});
