#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let commands = ferrodnn_cli::miopen::read(text).unwrap_or_default();
    commands.iter().flat_map(|command| &command.graphs).flatten().for_each(ferrodnn_fuzz::exercise);
});
