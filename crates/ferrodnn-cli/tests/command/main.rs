//! The command, run as a user runs it.

mod miopen;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ferrodnn::ops::{PointwiseMode, pointwise};
use ferrodnn::{DataType, Graph, Tensor};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tempfile::TempDir;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/conv_bias_relu.json");

/// An empty working directory, with the cache in it.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write_floats(&self, name: &str, tensors: &[(&str, &[usize], &[f32])]) {
        let bytes: Vec<Vec<u8>> =
            tensors.iter().map(|it| it.2.iter().flat_map(|value| value.to_le_bytes()).collect()).collect();
        let views = tensors
            .iter()
            .zip(&bytes)
            .map(|(it, bytes)| (it.0, TensorView::new(Dtype::F32, it.1.to_vec(), bytes).unwrap()));
        self.write(name, safetensors::serialize(views, None).unwrap());
    }

    fn read_floats(&self, name: &str, key: &str) -> Vec<f32> {
        let bytes = self.read(name);
        let file = SafeTensors::deserialize(&bytes).unwrap();
        file.tensor(key).unwrap().data().as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect()
    }

    /// The exit status, and standard output followed by standard error. A shell sets these limits first.
    fn run_limited(&self, limits: &str, arguments: &[&str]) -> (Option<i32>, String) {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{limits} exec \"$0\" \"$@\""), env!("CARGO_BIN_EXE_ferrodnn")]).args(arguments);
        command.current_dir(&self.0).env("FERRODNN_CACHE_DIR", "cache").env("FERRODNN_DEVICE", "cpu");
        let output = command.output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    #[track_caller]
    fn says(&self, arguments: &[&str], expected: &str) -> String {
        let (status, text) = self.run_limited("", arguments);
        assert!(status == Some(0) && text.contains(expected), "{status:?} without {expected:?}:\n{text}");
        text
    }

    #[track_caller]
    fn refuses(&self, arguments: &[&str], cause: &str) {
        let (status, text) = self.run_limited("ulimit -v 1048576;", arguments);
        assert!(
            status == Some(1) && text.contains(cause) && text.lines().count() == 1,
            "{status:?} without {cause:?}:\n{text}"
        );
    }
}

/// `c = a − b`, where `a` lies column by column.
fn difference(names: [&str; 3]) -> String {
    let mut graph = Graph::new(DataType::Float);
    let [a, b, c] = [0, 1, 2].map(|at| graph.tensor(Tensor::new([2, 2]).name(names[at]).uid(10 + at as i64)));
    graph[a].strides = vec![1, 2];
    graph.add(pointwise(PointwiseMode::Sub, a).in_1(b).out_0(c));
    graph.nodes_mut()[0].name = names[2].into();
    graph.to_json().unwrap()
}

#[test]
fn run_takes_tensors_by_name_or_uid_in_logical_order() {
    let desk = Desk::new();
    desk.write("graph.json", difference(["a", "b", "c"]));
    desk.write_floats("in", &[("a", &[2, 2], &[1.0, 2.0, 3.0, 4.0]), ("11", &[2, 2], &[1.0; 4])]);
    let arguments = ["run", "graph.json", "--inputs", "in", "--output", "out"];
    desk.says(&arguments, "tensor 12 \"c\": float [2, 2], min 0.000000, mean 1.500000, max 3.000000");
    assert_eq!(desk.read_floats("out", "c"), [0.0, 1.0, 2.0, 3.0]);

    desk.write_floats("in", &[("a", &[4], &[0.0; 4]), ("b", &[2, 2], &[0.0; 4])]);
    desk.refuses(&arguments, "in: tensor 10 \"a\": its dims are [2, 2], not [4]");
    desk.write("graph.json", difference(["t", "t", ""]));
    desk.refuses(&arguments, "tensor 10 \"t\" has no unique name, and no entry \"10\"");
    desk.write("in", "text");
    desk.refuses(&arguments, "no safetensors file");
    assert_eq!(desk.read_floats("out", "c"), [0.0, 1.0, 2.0, 3.0]);
}

#[test]
fn random_inputs_follow_the_seed() {
    let summary = |seed| Desk::new().says(&["run", EXAMPLE, "--seed", seed], "[2, 32, 28, 28], min 0.000000");
    assert!(summary("1") == summary("1") && summary("1") != summary("2"));
}

#[test]
fn check_fails_on_a_mismatch() {
    let desk = Desk::new();
    desk.says(&["check", EXAMPLE, "bnormfp16 -n 2 -c 3 -H 4 -W 4 -m 1"], "ok on cpu");
    desk.refuses(&["check", EXAMPLE, "--tolerance", "0"], "mismatch in tensor");
}

#[test]
fn bench_reports_rates() {
    let text = Desk::new().says(&["bench", EXAMPLE, "--json", "--seconds", "0.01"], "workspace_bytes");
    let row = &serde_json::from_str::<serde_json::Value>(&text).unwrap()[0];
    let flops = row["gflop_per_second"].as_f64().unwrap() * row["median_seconds"].as_f64().unwrap() * 1e9;
    assert_eq!(flops.round(), f64::from(2 * 2 * 32 * 28 * 28 * 16 * 9));
}

#[test]
fn explain_shows_fusion_and_keeps_names_as_text() {
    let desk = Desk::new();
    desk.says(&["explain", EXAMPLE], "nodes  conv, add_bias, relu");
    desk.says(&["explain", EXAMPLE, "--deselect", "cpu"], "engine cpu declined: it is deselected");
    desk.write("graph.json", difference(["a", "b", "x\"]; evil [label=\"\\N\n"]));
    desk.says(&["explain", "graph.json", "--dot"], r#"\nx\"]; evil [label=\"\\N "];"#);
    desk.says(&["explain", "graph.json", "--ir"], r#"x\\\"]; evil"#);
}

#[test]
fn explain_shows_the_program_after_each_pass() {
    let desk = Desk::new();
    for pass in ["lowering", "dead code elimination", "layout assignment", "fusion", "simplification"] {
        desk.says(&["explain", EXAMPLE, "--ir"], &format!("# after {pass}\n%0 = input"));
    }
    desk.says(&["explain", EXAMPLE, "--ir"], r#"for ["conv", "add_bias", "relu"]"#);
    desk.says(&["explain", EXAMPLE, "--knob", "ferrodnn.fusion=0"], "3 kernels");
}

#[test]
fn convert_goes_there_and_back() {
    let desk = Desk::new();
    desk.says(&["convert", EXAMPLE, "graph.BIN"], "");
    desk.says(&["convert", "graph.BIN", "graph.json"], "");
    assert_eq!(desk.read("graph.json"), fs::read(EXAMPLE).unwrap());
    desk.refuses(&["convert", EXAMPLE, "graph.txt"], "must end in .json or .bin");
    desk.refuses(&["convert", EXAMPLE, "missing/graph.json"], "cannot write missing/graph.json");
}

#[test]
fn a_process_that_is_killed_while_it_writes_loses_nothing() {
    let desk = Desk::new();
    desk.write("old.json", "precious");
    // Passing the limit on file size ends the process with a signal.
    assert_eq!(desk.run_limited("ulimit -f 1;", &["convert", EXAMPLE, "old.json"]).0, None);
    assert_eq!(desk.read("old.json"), b"precious");
}

#[test]
fn no_input_and_no_log_is_written_over() {
    let desk = Desk::new();
    desk.write("graph.json", difference(["a", "b", "c"]));
    for command in
        ["run graph.json --output ./graph.json", "build graph.json graph.json", "convert graph.json graph.json"]
    {
        desk.refuses(&Vec::from_iter(command.split(' ')), "is also an input");
    }
    assert_eq!(desk.read("graph.json"), difference(["a", "b", "c"]).as_bytes());
    desk.write("log", "earlier");
    assert_eq!(desk.run_limited("exec >> log;", &["build", "graph.json", "/dev/stdout"]).0, Some(0));
    assert!(desk.read("log").starts_with(b"earlier") && desk.read("log").len() > 100);
}

#[test]
fn what_cannot_fit_in_a_gibibyte_is_refused_without_an_abort() {
    let desk = Desk::new();
    desk.write("numbers.json", format!("{{\"extra\": [{}0]}}", "0,".repeat(20 << 20)));
    desk.write("line.txt", "conv ".repeat(1 << 20));
    let cases = [
        ("run", "numbers.json", "no array \"tensors\""),
        ("run", "line.txt", "longer than the limit"),
        ("run", "conv -H 80000000", "there is no memory for"),
        ("tune", "conv -H 55000000", "there is no memory for"),
        ("check", "conv -H 45000000", "there is no memory for"),
        ("explain", "conv -H 100000000 -y 100000000", "100000000 taps"),
        ("explain", "conv -H 1000000 -u 1000000 -F 2", "1000000 phases"),
    ];
    for (command, graph, cause) in cases {
        let graph = &graph.replace("conv ", "conv -n 1 -c 1 -k 1 -W 1 -y 1 -x 1 -F 1 ");
        let (status, text) = desk.run_limited("ulimit -v 1048576; export FERRODNN_NUM_THREADS=1;", &[command, graph]);
        assert!(status == Some(1) && text.contains(cause), "{command} {graph}: {text}");
    }
}

#[test]
fn bad_input_gives_one_message() {
    let desk = Desk::new();
    desk.refuses(&["run", "missing.json"], "missing.json: No such file");
    desk.refuses(&["run", "."], "Is a directory");
    desk.refuses(&["run", "/dev/zero"], "larger than the limit of 128 MiB");
    for (contents, cause) in [("", "empty"), ("{\"nodes\": [", "line 1"), ("hello", "neither a graph nor")] {
        desk.write("bad", contents);
        desk.refuses(&["explain", "bad"], cause);
    }
    desk.refuses(&["run", EXAMPLE, "--knob", "speed=11"], "there is no knob \"speed\"");
    desk.refuses(&["run", "conv -n 4096 -c 512 -H 1024 -W 1024 -F 1"], "there is no memory for");
}

#[test]
fn a_saved_plan_is_restored() {
    let desk = Desk::new();
    desk.says(&["build", EXAMPLE, "saved", "--engine", "reference"], "");
    desk.says(&["explain", "saved", "--restore"], "on engine reference");
    desk.says(&["explain", "saved"], "on engine cpu");
    desk.refuses(&["explain", EXAMPLE, "--restore"], "it holds no saved plan");
}

#[test]
fn tuning_is_stored_under_the_structure_and_survives_damage() {
    let desk = Desk::new();
    desk.write("graph.json", difference(["a", "b", "c"]));
    desk.write("renamed.json", difference(["x", "y", "z"]).replace(":10", ":99"));
    desk.says(&["tune", "graph.json", "renamed.json"], "(stored)");
    let entries: Vec<_> = fs::read_dir(desk.path("cache/tuning")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(entries.len(), 1);
    // Results of earlier releases are only found if the structure's hash stays what it was.
    assert_eq!(entries[0].to_str().unwrap().rsplit('-').next(), Some("27370b2e62fa043d.json"));

    // A result of the first release, in which the reference engine won.
    fs::write(&entries[0], include_bytes!("../tuning.json")).unwrap();
    desk.says(&["explain", "renamed.json"], "on engine reference");
    fs::write(&entries[0], include_str!("../tuning.json").replacen('1', "2", 2)).unwrap();
    assert!(desk.says(&["explain", "graph.json"], "on engine cpu").contains("is passed over"));

    fs::remove_dir_all(desk.path("cache")).unwrap();
    desk.write("cache", "not a directory");
    desk.says(&["run", "graph.json"], "on cpu");
    let (status, text) = desk.run_limited("", &["tune", "graph.json"]);
    let (timings, error) = text.trim_end().rsplit_once('\n').unwrap();
    assert!(status == Some(1) && timings.contains("(fastest)") && error.contains("cannot be stored"), "{text}");
}

#[test]
fn plugins_in_c_and_in_rust_take_just_the_custom_op() {
    let (desk, graph) = (Desk::new(), format!("{ROOT}/examples/plugin/rope.json"));
    let mut compiler = Command::new("cc");
    compiler.current_dir(ROOT).args("-shared -fPIC -Wall -Werror -Iinclude examples/plugin/rope.c -lm -o".split(' '));
    assert!(compiler.arg(desk.path("librope.so")).status().unwrap().success());
    desk.refuses(&["run", &graph], "nothing implements custom op \"example.rope\"");
    desk.refuses(&["engines", "--plugin", "nope.so"], "nope.so cannot be loaded: there is no such file");
    desk.refuses(&["engines", "--plugin", &graph], "invalid ELF header");
    desk.says(&["engines", "--plugin", "librope.so"], "from rope_in_c 1.0.0");

    // With the identity for w, each pair is (4, 0) before it is turned by its position times its frequency.
    let identity = Vec::from_iter((0..256).map(|at| f32::from(at % 17 == 0)));
    desk.write_floats("in", &[("x", &[2, 8, 16], &[4.0, 0.0].repeat(128)), ("w", &[1, 16, 16], &identity)]);
    let angle = |pair: usize| (pair / 8 % 8) as f32 / 10_f32.powf((pair % 8) as f32 / 2.0);
    let in_rust = PathBuf::from(env!("CARGO_BIN_EXE_ferrodnn")).with_file_name("examples/librope_plugin.so");
    assert!(in_rust.exists(), "build it with `cargo build --example rope_plugin`");
    for plugin in ["librope.so", in_rust.to_str().unwrap()] {
        desk.says(&["explain", &graph, "--plugin", plugin], "3 kernels on engine cpu");
        desk.says(&["run", &graph, "--plugin", plugin, "--inputs", "in", "--output", "out"], "");
        let expected = (0..128).flat_map(|pair| [angle(pair).cos(), angle(pair).sin()]);
        assert!(
            desk.read_floats("out", "y").into_iter().zip(expected).all(|(got, wanted)| (got - wanted).abs() < 1e-5)
        );
    }
}

#[test]
fn generated_files_are_up_to_date() {
    let files = [
        ("header", "include/hipdnn_backend.h"),
        ("markdown", "docs/operations.md"),
        ("python", "python/ferrodnn/_operations.py"),
    ];
    for (document, path) in files {
        let is_current =
            Desk::new().says(&["schema", document], "") == fs::read_to_string(format!("{ROOT}/{path}")).unwrap();
        assert!(is_current, "{path} is stale: run scripts/generate");
    }
    for name in Desk::new().says(&["schema", "header-names"], "HipdnnStatus.h").lines() {
        let path = format!("{ROOT}/include/hipdnn/backend/{name}");
        assert!(fs::exists(path).unwrap(), "{name} is missing: run scripts/generate");
    }
}

/// Row `r` of its table adds `[6r + 2, 2 − 3r]` to the scores, before a ReLU.
const MODEL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/bag_of_words.onnx");
const SIZES: [&str; 2] = ["--size=batch=2", "--size=tokens=2"];

#[test]
fn a_model_runs_as_it_is_and_converted_and_built() {
    let desk = Desk::new();
    desk.write_floats("in", &[("ids", &[2, 2], &[0.0, 1.0, 2.0, 3.0])]);
    desk.says(&[&["convert", MODEL, "graph.json"][..], &SIZES].concat(), "");
    desk.says(&["build", MODEL, "plan", "--size", "ids=2x2"], "");
    for source in [&[MODEL][..], &["graph.json", "--constants", "graph.safetensors"], &["plan", "--restore"], &["plan"]]
    {
        desk.says(&[&["run", "--inputs", "in", "--output", "out"], source].concat(), "\"scores\": float [2, 2]");
        assert_eq!(desk.read_floats("out", "scores"), [10.0, 1.0, 34.0, 0.0]);
        desk.says(&[&["check"], source].concat(), "ok on cpu");
    }
    desk.says(&["explain", MODEL], "is taken to be [1, 1]; --size sets it");
    desk.says(&[&["tune", MODEL][..], &SIZES].concat(), "(stored)");
    desk.refuses(&["run", MODEL, "--size", "rows=2"], "its inputs are \"ids\": int64 [batch, tokens]");
    desk.write("cut.onnx", &fs::read(MODEL).unwrap()[..99]);
    desk.refuses(&["run", "cut.onnx"], "cut.onnx: it is cut off");
}

#[test]
fn bench_has_one_table_for_its_graphs_and_a_profile_of_each() {
    let desk = Desk::new();
    let name = "a \"graph\" <b>";
    desk.write(name, fs::read(EXAMPLE).unwrap());
    let text = desk.says(&[&["bench", name, MODEL, "--seconds", "0.01", "--profile=trace"][..], &SIZES].concat(), "");
    let lines = Vec::from_iter(text.lines());
    assert!(lines[0].starts_with("graph ") && lines[1].starts_with(name) && lines[2].starts_with(MODEL), "{text}");
    assert!(lines.iter().any(|line| line.contains("matmul") && line.ends_with("product, scores")), "{text}");

    let trace: serde_json::Value = serde_json::from_slice(&desk.read("trace")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    assert_eq!(events[0]["args"]["name"], name);
    let product = events.iter().find(|event| event["name"] == "matmul").unwrap();
    assert!(product["ph"] == "X" && product["pid"] == 2 && product["ts"].is_f64() && product["dur"].is_f64());
}
