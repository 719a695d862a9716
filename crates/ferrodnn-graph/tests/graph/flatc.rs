//! Google's FlatBuffers compiler as an independent reader and writer, given the schema that we print.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use ferrodnn_graph::Graph;
use ferrodnn_graph::generate::flatbuffers_schema;
use serde_json::Value;

#[test]
fn flatc_reads_what_we_write_and_we_read_what_it_writes() {
    if Command::new("flatc").arg("--version").output().is_err() {
        // `eprintln!` would be captured.
        let _ = writeln!(std::io::stderr(), "skipped in {}: flatc is not installed", module_path!());
        return;
    }
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("flatc");
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("graph.fbs"), flatbuffers_schema()).unwrap();
    // flatc prints floats with six decimals, so only graphs whose floats have no more come back the same.
    let is_short = |graph: &Graph| {
        !graph.to_json().unwrap().split('.').skip(1).any(|rest| rest.bytes().take(7).all(|it| it.is_ascii_digit()))
    };
    let graphs: Vec<_> = crate::graphs(12).filter(is_short).collect();
    assert!(graphs.len() > 200, "{}", graphs.len());
    let names = |extension: &'static str| (0..graphs.len()).map(move |number| format!("{number}.{extension}"));
    names("bin")
        .zip(&graphs)
        .for_each(|(name, graph)| fs::write(directory.join(name), graph.to_binary().unwrap()).unwrap());

    let flatc = |flags: &str, files: Vec<String>| {
        let output = Command::new("flatc").current_dir(&directory).args(flags.split(' ')).args(files).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    // Older versions print a union of structs only from a compiled schema.
    flatc("--binary --schema graph.fbs", Vec::new());
    flatc("--json --strict-json --raw-binary graph.bfbs --", names("bin").collect());
    flatc("--binary -o theirs graph.fbs", names("json").collect());

    for ((json, binary), graph) in names("json").zip(names("bin")).zip(&graphs) {
        let theirs: Value = serde_json::from_slice(&fs::read(directory.join(&json)).unwrap()).unwrap();
        let ours: Value = serde_json::from_str(&graph.to_json().unwrap()).unwrap();
        let has_table = graph.nodes()[0].op.schema().table().is_some();
        let stored_type = if has_table { ours["nodes"][0]["type"].as_str() } else { Some("CustomOpAttributes") };
        assert_eq!(theirs["nodes"][0]["attributes_type"].as_str(), stored_type, "{json}");
        assert_eq!(theirs["tensors"][0]["dims"], ours["tensors"][0]["dims"], "{json}");
        let rewritten = Graph::from_binary(&fs::read(directory.join("theirs").join(binary)).unwrap());
        assert_eq!(rewritten, graph.resolved(), "{json}");
    }
}
