#![no_main]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use ferrodnn::Graph;
use ferrodnn_fuzz::{CPU, sample};

/// A graph, and the file of its tuning result.
static ENTRY: LazyLock<(Graph, PathBuf)> = LazyLock::new(|| {
    let (graph, cache) = (sample(0), std::env::var_os("FERRODNN_CACHE_DIR").expect("an empty FERRODNN_CACHE_DIR"));
    CPU.store_ranking(&graph.validate().unwrap(), &[1]).unwrap();
    (graph, fs::read_dir(Path::new(&cache).join("tuning")).unwrap().next().unwrap().unwrap().path())
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fs::write(&ENTRY.1, bytes).unwrap();
    CPU.build(&ENTRY.0).unwrap();
});
