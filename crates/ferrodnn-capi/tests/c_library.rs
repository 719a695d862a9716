//! The built library, as C programs and hipDNN's frontend use it.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use ferrodnn::descriptor::Library;

include!("../../ferrodnn-graph/tests/common/descriptors.rs");

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c");

fn library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libhipdnn_backend.so")
}

fn is_installed(tool: &str) -> bool {
    let is_there = Command::new(tool).arg("--version").output().is_ok();
    if !is_there {
        // `eprintln!` would be captured.
        let _ = writeln!(std::io::stderr(), "skipped in {}: {tool} is not installed", module_path!());
    }
    is_there
}

/// Standard output and then standard error.
#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?} gave {}:\n{text}", output.status);
    text
}

fn compile(compiler: &str, flags: &str, source: &str, output: &Path) {
    let mut command = Command::new(compiler);
    command
        .args(["-g", "-Wall", "-Werror", "-pthread", "-I", &format!("{ROOT}/include")])
        .args(flags.split_whitespace());
    succeeds(command.arg(source).args(["-x", "none", "-o"]).arg(output).arg(library()));
}

/// The program under valgrind if that is installed, with a cache of its own.
fn checked(program: &Path) -> Command {
    let mut command = Command::new("env");
    if is_installed("valgrind") {
        command.args(["valgrind", "--quiet", "--error-exitcode=9", "--leak-check=full"]);
    }
    let cache = program.with_extension("cache");
    let _ = fs::remove_dir_all(&cache);
    command.arg(program).env("LD_LIBRARY_PATH", library().parent().unwrap()).env("FERRODNN_CACHE_DIR", cache);
    command.env_remove("FERRODNN_DEVICE").env_remove("HIPDNN_LOG_LEVEL");
    command
}

/// `dw[r][s] = 1·x[r][s] + 1000·x[r + 1][s + 1]`, since ReLU lets only those two gradients pass.
const EXAMPLE_OUTPUT: &str = "dw = 5001 6002 8004 9005, from tensor 4\n";

#[test]
fn the_example_runs_as_c_and_as_cpp() {
    let directory = tempfile::tempdir().unwrap();
    for (compiler, flags) in [("cc", "-std=c99 -Wextra -pedantic"), ("c++", "-x c++ -std=c++11 -Wextra -pedantic")] {
        if is_installed(compiler) {
            let program = directory.path().join("wgrad");
            compile(compiler, flags, &format!("{ROOT}/examples/c/wgrad.c"), &program);
            assert_eq!(succeeds(&mut checked(&program)), EXAMPLE_OUTPUT);
        }
    }
}

#[test]
fn every_sequence_and_status_in_any_order_of_destruction() {
    let directory = tempfile::tempdir().unwrap();
    let [program, log, graphs] = ["conformance", "log", "graphs"].map(|name| directory.path().join(name));
    compile("cc", "-Wno-unused-function", &format!("{PROGRAMS}/conformance.c"), &program);
    for seed in ["0", "1", "2"] {
        succeeds(checked(&program).arg(seed).env("HIPDNN_LOG_FILE", &log).env("HIPDNN_LOG_GRAPH_DIR", &graphs));
    }
    let expected = "ferrodnn warn: a warning\nferrodnn error: handle is null\nferrodnn fatal: after removal\n";
    assert_eq!(fs::read_to_string(log).unwrap(), expected.repeat(3));
    let dumped =
        fs::read_dir(graphs).unwrap().map(|entry| Graph::from_bytes(&fs::read(entry.unwrap().path()).unwrap()));
    assert!(dumped.map(Result::unwrap).count() > 10);
}

#[test]
fn plugins_are_used_and_broken_ones_skipped_with_a_reason() {
    let directory = tempfile::tempdir().unwrap();
    let plugins = [
        ("engines", "sound", "", "mock follows the level"),
        ("engines", "undecided", "", ""),
        ("engines", "for_hip", "-DHIP_ONLY -DSILENT", "libfor_hip.so is not for cpu"),
        ("engines", "incomplete", "-DINCOMPLETE", "it does not export hipdnnEnginePluginSetStream"),
        ("engines", "future", "", "it is written for engine API 2"),
        ("engines", "wrong_type", "", "its plugin type is 2, not 1"),
        ("engines", "no_engines", "", "it announces 0 ids"),
        ("engines", "no_handle", "", "libno_handle.so is skipped: plugin mock: mock trouble"),
        ("engines", "misnamed", "", "its name \"x\" does not hash to its id"),
        ("engines", "cpu", "", "another engine has its id"),
        ("heuristics", "reverse", "", ""),
    ];
    for (kind, fault, flags, _) in plugins {
        let (kind, flags) = (directory.path().join(kind), format!("-shared -fPIC -DFAULT=\"{fault}\" {flags}"));
        fs::create_dir_all(&kind).unwrap();
        compile("cc", &flags, &format!("{PROGRAMS}/mock_plugin.c"), &kind.join(format!("lib{fault}.so")));
    }
    fs::write(directory.path().join("engines/libtext.so"), "no library").unwrap();
    let program = directory.path().join("plugins");
    compile("cc", "-Wno-unused-function", &format!("{PROGRAMS}/plugins.c"), &program);
    let log = succeeds(checked(&program).arg(directory.path()).env("HIPDNN_LOG_LEVEL", "Info"));
    for reason in plugins.map(|(.., reason)| reason).into_iter().chain(["libtext.so is skipped"]) {
        assert!(log.contains(reason), "the log does not say {reason:?}:\n{log}");
    }
}

#[test]
fn plans_on_hip_are_timed_by_the_runtime_that_is_loaded() {
    let directory = tempfile::tempdir().unwrap();
    let [runtime, plugin, program] =
        ["libamdhip64.so.7", "libmock.so", "timing"].map(|name| directory.path().join(name));
    compile("cc", "-shared -fPIC", &format!("{PROGRAMS}/mock_hip.c"), &runtime);
    compile("cc", "-shared -fPIC -DFAULT=\"for_hip\" -DHIP_ONLY", &format!("{PROGRAMS}/mock_plugin.c"), &plugin);
    let flags = format!("-Wno-unused-function -Wl,--no-as-needed {}", runtime.display());
    compile("cc", &flags, &format!("{PROGRAMS}/hip_timing.c"), &program);
    succeeds(checked(&program).env("HIPDNN_PLUGIN_DIR", directory.path()));
}

fn install(directory: &Path) -> PathBuf {
    let prefix = directory.join("prefix");
    succeeds(Command::new(format!("{ROOT}/scripts/install")).arg(&prefix).env("FERRODNN_LIBRARY", library()));
    prefix
}

#[test]
fn each_header_of_hipdnn_compiles_alone_and_beside_its_sdks() {
    if !is_installed("c++") {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    let include = install(directory.path()).join("include");
    let mut command = Command::new("c++");
    command.args(["-std=c++11", "-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-pedantic", "-I", PROGRAMS]);
    command.arg("-I").arg(include.join("hipdnn/backend")).arg("-I").arg(include);
    for (header, usage) in include_str!("hipdnn_headers.tsv").lines().map(|line| line.split_once('\t').unwrap()) {
        let own = format!("#include <{header}>\n{usage}\n");
        let sdk = "#include <sdk_types.h>\n";
        for text in [own.clone(), format!("{sdk}{own}"), format!("{own}{sdk}")] {
            let source = directory.path().join(format!("{}.cpp", command.get_args().len()));
            fs::write(&source, text).unwrap();
            command.arg(source);
        }
    }
    succeeds(&mut command);
}

#[test]
fn cmake_finds_an_installation_by_its_version() {
    if is_installed("cmake") {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new("cmake");
        command.args(["-S", &format!("{PROGRAMS}/../cmake"), "-B"]).arg(directory.path().join("build"));
        succeeds(command.env("CMAKE_PREFIX_PATH", install(directory.path())));
    }
}

#[test]
fn pkg_config_and_cmake_find_an_installation() {
    let directory = tempfile::tempdir().unwrap();
    let (prefix, example) = (install(directory.path()), format!("{ROOT}/examples/c"));
    let scripts = [
        (
            "pkg-config",
            "cc \"$0/wgrad.c\" -include HipdnnStatus.h $(pkg-config --cflags --libs 'hipdnn_backend >= 0.4') && \
             LD_LIBRARY_PATH=prefix/lib ./a.out",
        ),
        ("cmake", "(cmake -S \"$0\" -B build && cmake --build build) > log && build/wgrad"),
    ];
    for (_, script) in scripts.into_iter().filter(|(tool, _)| is_installed(tool)) {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script, &example])
            .current_dir(&directory)
            .env_remove("LD_LIBRARY_PATH")
            .env("FERRODNN_DEVICE", "cpu");
        shell.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).env("CMAKE_PREFIX_PATH", &prefix);
        assert_eq!(succeeds(&mut shell), EXAMPLE_OUTPUT);
    }
}

#[test]
fn constants_and_symbols_are_those_of_hipdnn() {
    let headers =
        ferrodnn_graph::generate::c_header() + &fs::read_to_string(format!("{ROOT}/include/hipdnn_plugin.h")).unwrap();
    let ours: BTreeMap<_, _> =
        headers.lines().filter_map(|line| line.trim().trim_end_matches(',').split_once(" = ")).collect();
    let theirs: BTreeMap<_, _> =
        include_str!("hipdnn_constants.tsv").lines().filter_map(|line| line.split_once('\t')).collect();
    assert_eq!(ours, theirs);

    let symbols = succeeds(Command::new("nm").args(["--dynamic", "--defined-only"]).arg(library()));
    let exported: BTreeSet<_> = symbols.lines().filter_map(|line| line.split(' ').next_back()).collect();
    assert_eq!(exported, include_str!("hipdnn_functions.txt").lines().collect());
    assert!(exported.len() == 38 && exported.iter().all(|name| headers.contains(&format!(" {name}("))));
}

#[test]
fn graphs_are_packed_and_lifted_through_the_c_calls() {
    // SAFETY: it is our own library.
    let library = unsafe { Library::open(library()) }.unwrap();
    for schema in ops::SCHEMAS {
        (0..15).for_each(|seed| check_round_trip(&library, &schema.sample(seed)));
    }
    check_failures(library);
}
