#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    ferrodnn::Graph::from_json(text).iter().for_each(ferrodnn_fuzz::exercise);
});
