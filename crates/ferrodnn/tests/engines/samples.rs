//! The example graphs, and those that hipDNN's authors published if `HIPDNN_SAMPLE_GRAPHS` names their directory.

use std::fs;
use std::path::Path;

use ferrodnn::Graph;

use crate::harness::assert_engines_agree;

fn check_directory(directory: &Path) {
    let files = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let graphs: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "json")).collect();
    assert!(!graphs.is_empty(), "{} has no graphs", directory.display());
    for path in graphs {
        println!("{}", path.display());
        let graph = Graph::from_bytes(&fs::read(&path).unwrap()).unwrap();
        assert_engines_agree(&graph);
        let through_both =
            Graph::from_json(&Graph::from_binary(&graph.to_binary().unwrap()).unwrap().to_json().unwrap());
        assert_eq!(through_both, graph.resolved());
    }
}

#[test]
fn our_examples() {
    // The test binary may have been copied to another machine, so this is not the path at compile time.
    let root =
        ["examples", "../../examples"].map(Path::new).into_iter().find(|it| it.join("conv_bias_relu.json").exists());
    check_directory(root.expect("the tests run in the repository"));
}

#[test]
fn hipdnns_samples() {
    match std::env::var_os("HIPDNN_SAMPLE_GRAPHS") {
        Some(directory) => check_directory(Path::new(&directory)),
        None => skip!("HIPDNN_SAMPLE_GRAPHS is not set"),
    }
}
