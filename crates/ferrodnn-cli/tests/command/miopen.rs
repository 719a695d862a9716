//! MIOpenDriver's lines and MIOpen's logs. `python/tests/test_miopen.py` checks what they compute.

use ferrodnn::{DataType, Graph, Op};
use ferrodnn_cli::miopen;

use super::Desk;

const LOGGED: &str = "MIOpen(HIP): Command [LogCmd] ./bin/MIOpenDriver";

#[test]
fn driver_lines_become_graphs() {
    let desk = Desk::new();
    let line = "convbfp16 -n 2 -c 6 -H 9 -W 8 -k 4 -y 3 -x 2 -p 1 -q 0 -u 2 -v 1 -l 1 -j 2 -g 2 -F 4 -I NHWC --time 1";
    desk.says(&["convert", line, "graph.json"], "");
    let graph = Graph::from_bytes(&desk.read("graph.json")).unwrap();
    let Op::ConvWgrad(op) = &graph.nodes()[0].op else { panic!("{graph:?}") };
    assert_eq!((&graph[op.x].strides[..], graph[op.x].data_type), (&[432, 1, 48, 6][..], Some(DataType::BFloat16)));
    assert_eq!([&graph[op.dy].dims[..], &graph[op.dw].dims], [[2, 4, 5, 6], [4, 3, 3, 2]]);

    let lines = [
        "\u{feff}# a model",
        "",
        "3 ./bin/MIOpenDriver conv -n 1 -k 2 -H 4 -W 4 -_ 3 -! 4 -@ 2 -# 2 -F 0",
        "MIOpen(HIP): Command [LogCmdBNorm] ./bin/MIOpenDriver bnorm -n 2 -c 3 -H 5 -D 2 -m 1 --forw 0 -b 1 -s 1",
        "bnormfp16fp32 -c 8 -F 2 -m 1 -r 1 -L nhwc  # the last layer",
    ];
    desk.write("lines.sh", [lines.join("\r\n").as_bytes(), b"\n# caf\xe9"].concat());
    assert_eq!(desk.says(&["check", "lines.sh"], "(dgrad): ok").lines().count(), 5);
    desk.refuses(&["convert", "lines.sh", "graph.json"], "it holds 5 graphs");
}

/// The operands of each graph of a driver's line, in the order of their names.
fn operands(line: &str) -> Vec<String> {
    let describe = |graph: &Graph| {
        let graph = graph.validate().unwrap();
        let operand = |id| format!("{} {} {:?}", graph[id].name, graph.layout(id).data_type, graph[id].dims);
        let mut operands: Vec<_> = graph.operands().map(operand).collect();
        operands.sort();
        operands.join("; ")
    };
    graphs(line).iter().map(describe).collect()
}

fn graphs(text: &str) -> Vec<Graph> {
    miopen::read(text).unwrap().into_iter().flat_map(|command| command.graphs.unwrap()).collect()
}

/// The count and the name of each graph, or why a command has none.
fn found(text: &str) -> Vec<String> {
    let describe = |miopen::Command { count, graphs }| match graphs {
        Ok(graphs) => graphs.iter().map(|graph| format!("{count} {}", graph.name)).collect(),
        Err(error) => vec![format!("{count} {error:#}")],
    };
    miopen::read(text).unwrap().into_iter().flat_map(describe).collect()
}

#[test]
fn a_conv_line_has_the_drivers_defaults() {
    let all = [
        "w float [32, 3, 3, 3]; x float [100, 3, 32, 32]; y float [100, 32, 30, 30]",
        "dx float [100, 3, 32, 32]; dy float [100, 32, 30, 30]; w float [32, 3, 3, 3]",
        "dw float [32, 3, 3, 3]; dy float [100, 32, 30, 30]; x float [100, 3, 32, 32]",
    ];
    assert_eq!(operands("conv -t 1"), all);
    assert_eq!(operands("conv -! 4 -@ 2 -$ 1 -# 2 -^ 2 -M 1 -b 0 -F 5"), [all[0], all[2]]);
    let deep = "w half [32, 3, 3, 3, 3]; x half [100, 3, 32, 32, 32]; y half [100, 32, 30, 30, 30]";
    assert_eq!(operands("convfp16 -_ 3 -F 1"), [deep]);
}

#[test]
fn a_bnorm_line_has_the_drivers_defaults_and_types() {
    let cases = [
        ("bnorm -t 1", "bias float [1, 3072]; scale float [1, 3072]; x float [32, 3072]; y float [32, 3072]"),
        ("bnorm -m 1 -D 0", "bias float C; scale float C; x float X; y float X"),
        ("bnorm -m 1 -F 1 -b 1", "bias float C; scale float C; x float X; y float X"),
        ("bnormfp16fp32 -m 1 -F 2", "bias half C; scale half C; x half X; y half X"),
        ("bnormfp16 -m 1 -s 1", "bias float C; inv_variance float C; mean float C; scale float C; x half X; y half X"),
        (
            "bnorm -m 1 -r 1",
            "bias float C; next_running_mean float C; next_running_variance float C; prev_running_mean float C; \
             prev_running_variance float C; scale float C; x float X; y float X",
        ),
        ("bnorm -m 1 -F 2 -r 1", "bias float C; mean float C; scale float C; variance float C; x float X; y float X"),
        (
            "bnorm -m 1 -F 2 -r 1 -I 1",
            "bias float C; inv_variance float C; mean float C; scale float C; x float X; y float X",
        ),
        ("bnormfp16 -m 1 -b 1", "dbias float C; dscale float C; dx half X; dy half X; scale float C; x half X"),
        (
            "bnormfp16fp32 -m 1 -b 1 -s 1",
            "dbias float C; dscale float C; dx float X; dy float X; inv_variance float C; mean float C; \
             scale half C; x half X",
        ),
    ];
    for (line, expected) in cases {
        assert_eq!(operands(line), [expected.replace('C', "[1, 3, 1, 1]").replace('X', "[32, 3, 32, 32]")], "{line}");
    }
    assert!(operands("bnorm -m 1 -D 1")[0].ends_with("y float [32, 3, 1, 32, 32]"));
}

#[test]
fn a_bnorm_line_normalizes_each_activation_with_the_drivers_epsilon() {
    let desk = Desk::new();
    // The two positions have variances of 0.009 and 0, so with epsilon their deviations are 0.1 and √0.001.
    let (distance, pair, square) = (0.009_f32.sqrt(), &[1, 2][..], &[2, 2][..]);
    let x = ("x", square, &[-distance, 7.0, distance, 7.0][..]);
    let (scale, bias) = (("scale", pair, &[1.0, 1.0][..]), ("bias", pair, &[0.0, 5.0][..]));
    desk.write_floats("in", &[x, scale, bias, ("dy", square, &[0.0, 0.0, 1.0, 0.0])]);
    let normal = distance / 0.1;
    for (flags, name, expected) in [("-F 1", "y", &[-normal, 5.0, normal, 5.0][..]), ("-b 1", "dscale", &[normal, 0.0])]
    {
        let line = format!("bnorm -n 2 -c 1 -H 1 -W 2 {flags}");
        desk.says(&["run", &line, "--inputs", "in", "--output", "out"], name);
        let got = desk.read_floats("out", name);
        assert!(got.len() == expected.len() && got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{got:?}");
    }
}

#[test]
fn other_commands_have_the_drivers_defaults_and_types() {
    let cases: [(&str, &[&str]); 7] = [
        ("activfp16", &["x half X; y half X", "dx half X; dy half X; x half X"]),
        ("softmaxbfp16", &["x bfloat16 X; y bfloat16 X", "dx bfloat16 X; dy bfloat16 X; y bfloat16 X"]),
        ("pool", &["index int32 Y; x float X; y float Y", "dx float X; dy float Y; index int32 Y"]),
        ("layernorm -F 1", &["inv_variance float [100, 3, 32]; mean float [100, 3, 32]; x float X; y float X"]),
        ("gemmfp16", &["a half [1, 256, 256]; b half [1, 256, 256]; c half [1, 256, 256]"]),
        ("convint8 -k 3 -F 1", &["w int8 [3, 3, 3, 3]; x int8 X; y int32 Y"]),
        (
            "conv -k 3 -F 2 -b 1",
            &["dx float X; dy float Y; w float [3, 3, 3, 3]", "dbias float [1, 3, 1, 1]; dy float Y"],
        ),
    ];
    for (line, expected) in cases {
        let expand = |text: &&str| text.replace('X', "[100, 3, 32, 32]").replace('Y', "[100, 3, 30, 30]");
        assert_eq!(operands(line), Vec::from_iter(expected.iter().map(expand)), "{line}");
    }
    assert_eq!(operands("CAInfer"), ["w float [32, 3, 3, 3]; x float [32, 3, 32, 32]; y float [32, 32, 30, 30]"]);
}

#[test]
fn flags_set_the_strides() {
    let cases: [(&str, &str, &[i64]); 9] = [
        ("gemm -m 2 -n 3 -k 5", "a", &[10, 5, 1]),
        ("gemm -m 2 -n 3 -k 5 -u 1", "a", &[10, 1, 2]),
        ("gemm -m 2 -n 3 -k 5 -C 1", "c", &[6, 1, 2]),
        ("gemm -m 2 -n 3 -k 5 -C 1 -v 1", "b", &[15, 3, 1]),
        ("pool -W 2x3x4x4,100x1x20x4 -F 1", "x", &[100, 1, 20, 4]),
        ("pool -W 2x3x4x4,NHWC -F 2", "dy", &[12, 1, 6, 3]),
        ("softmax -c 3 -H 4 -W 5 -L NHWC -F 1", "y", &[60, 1, 15, 3]),
        ("conv -k 2 -H 3 -W 3 -m trans -O NHWC -b 1 -F 1", "y", &[50, 1, 10, 2]),
        ("CBAInfer -J 4 -k 2 -H 4 -W 5 --out_layout NHWC", "y", &[12, 1, 6, 2]),
    ];
    for (line, name, strides) in cases {
        let graph = graphs(line).remove(0);
        assert_eq!(graph[graph.tensor_by_name(name).unwrap()].strides, strides, "{line}");
    }
}

#[test]
fn a_logged_command_is_the_call_that_the_program_made() {
    let cases = [
        ("conv -c 8 -k 1 -m trans -g 8 -F 1", "conv -c 8 -k 8 -m trans -g 8 -F 1"),
        ("pool -F 0 -t 1", "pool -F 2 -t 1"),
        ("layernormfp32 -n 2 -c 3 -W 4 -F 1", "layernormfp32 -H 0 -N 2 -C 3 -W 4 -F 1"),
        ("-J 6 -n 2", "CBAInfer -J 6 -n 2"),
        ("fp16 -J 3 -n 2", "CBAInferfp16 -J 3 -n 2"),
        ("CBAInferfp16 -J 4 -n 2", "CBAInferfp16 -J 4 -n 2"),
        ("CBAInferfp16 -F 4 -n 2", "CBAInferbfp16 -J 4 -n 2"),
        ("CBAInferfp16 -J 2 -n 2 -D 3 -m 1 -I 0", "CBAInferbfp16 --spatial_dim 3 -J 2 -n 2 --in_d 3 -M 1"),
    ];
    for (logged, meant) in cases {
        assert_eq!(found(&format!("{LOGGED} {logged}")), [format!("1 {meant}")]);
    }
    assert_eq!(found("pool -F 0"), ["1 pool -F 0 (forward)", "1 pool -F 0 (backward)"]);
}

#[test]
fn a_command_is_found_however_it_was_saved() {
    let command = "conv -n 2 -# 2 -I NHWC -F 1";
    let forms = [
        "\"@\"",
        "'./bin/MIOpenDriver @',",
        "“@”",
        "- `MIOpenDriver @` is slow",
        "layer1,\"MIOpenDriver @\",\"0.3 ms\"",
        "{\"command\":\"@\",\"ms\":0.3}",
        "| stem | @ | 0.3 |",
        "$DRIVER @ 2>&1 | tee log",
        "cd build; MIOPEN_FIND_MODE=1 ./bin/MIOpenDriver @ > log",
        "C:\\rocm\\bin\\MIOpenDriver.exe @",
        "MIOpenDriver: @",
        "\u{1b}[36m(worker #2)\u{1b}[0m MIOpen: Command [LogCmdFindConvolution] ./bin/MIOpenDriver @\u{1b}[0m",
        "it's at 10%|#  | 1/10\rit's at 20%|## | 2/10MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver @",
        "conv -n 2 \\\r\n  '-#' 2 \\\r\n  -I \"NHWC\" -F 1\r\n",
        "conv\t-n 2  -\\# 2 \"-I NHWC\" -F 1",
        "['./bin/MIOpenDriver', 'conv', '-n', '2', '-#', '2', '-I', 'NHWC', '-F', '1']",
    ];
    let noise = [
        "python -m torch.distributed.run -n 8",
        "python train.py --epochs 10",
        "set -e",
        "softmax output: 0.25",
        "conv -> relu",
        "MIOpen(HIP): Info2 [MIOpenDriver] ptr=0 size=0",
        "MIOpen(HIP): Warning [Log] Check the ./bin/MIOpenDriver --help for the correct base argument.",
        "# MIOpenDriver conv -n 3",
        &"a long line of other output ".repeat(1000),
    ]
    .join("\n");
    for form in forms {
        let text = format!("{noise}\n{}\n{noise}", form.replace('@', command));
        assert_eq!(found(&text), [format!("1 {command}")], "{form}");
    }
}

#[test]
fn what_cannot_run_is_named_and_the_rest_of_a_log_runs() {
    let (desk, conv) = (Desk::new(), "conv -n 1 -c 2 -H 4 -W 4 -k 2 -F 1");
    let log = format!(
        "{{'epoch': 1}}\n{LOGGED} {conv}\n{LOGGED} lrn -n 2\nloss 0.5\n    12 {LOGGED} {conv}\n{LOGGED} ??? -M 0\n\
         {LOGGED} activ -n 1 -F 1\ncnov -n 1\n{LOGGED} lrn -n 2\nconv –n 1\n{LOGGED} conv -n"
    );
    desk.write("log", log);
    let (status, text) = desk.run_limited("", &["check", "log"]);
    let expected = [
        &format!("13 × {conv}: ok on cpu"),
        "activ -n 1 -F 1: ok on cpu",
        "ferrodnn: log: line 3: lrn -n 2: \"lrn\" is none of conv, bnorm, pool,",
        "ferrodnn: log: line 6: ??? -M 0: ",
        "ferrodnn: log: line 8: cnov -n 1: ",
        "ferrodnn: log: line 10: conv –n 1: there is no flag \"–n\"",
        "ferrodnn: log: line 11: conv -n: -n has no value",
        "ferrodnn: 5 of 7 graphs failed",
    ];
    let is_as_expected = text.lines().zip(expected).all(|(line, start)| line.starts_with(start));
    assert!(status == Some(1) && text.lines().count() == expected.len() && is_as_expected, "{text}");
    desk.refuses(&["convert", "log", "graph.json"], "line 3: lrn");
}

#[test]
fn bench_counts_repeats() {
    let desk = Desk::new();
    desk.write("log", "gemm -m 2\n2 gemm -m 3\ngemm  -m 2\ngemm -m 2");
    let text = desk.says(&["bench", "log", "--seconds", "0", "--json"], "");
    let rows: Vec<serde_json::Value> = serde_json::from_str(&text).unwrap();
    let counts =
        Vec::from_iter(rows.iter().map(|row| (row["graph"].as_str().unwrap(), row["count"].as_u64().unwrap())));
    assert_eq!(counts, [("gemm -m 2", 3), ("gemm -m 3", 2)]);
    assert!(desk.says(&["bench", "log", "--seconds", "0"], "\n3 × gemm -m 2 ").contains("all these calls together"));
}

#[test]
fn the_limit_counts_different_commands() {
    assert_eq!(found(&"gemm -m 2\n".repeat(70_000)), ["70000 gemm -m 2"]);
    let many = String::from_iter((0..=1 << 16).map(|rows| format!("gemm -m {rows}\n")));
    assert_eq!(miopen::read(&many).err().unwrap().to_string(), "it has more than 65536 different commands");
}

#[test]
fn a_bad_line_gives_one_message() {
    let cases = [
        ("conv -c 3 -g 2", "2 groups do not divide 3 channels"),
        ("conv -H 2 -y 3", "conv_fprop"),
        ("conv -n -1", "--batchsize is \"-1\""),
        ("conv -z same", "only default is supported"),
        ("conv -m trans -Y 1", "an output padding of 1 is not less than the stride of 1"),
        ("conv -m trans -p 17", "a padding of 17 leaves nothing"),
        ("conv -m trans -H 4000000000 -u 4000000000", "more than 2^48 elements"),
        ("convint8 -F 2", "int8 has only the forward pass"),
        ("poolint8 -F 1", "pool has no type int8"),
        ("bnorm -f 11", "--activ_mode is 11, but must be from 0 to 10"),
        ("bnorm -F 1 -I 1", "--inverse_variance needs --forw 2"),
        ("bnorm -m 2", "--mode is 2, but must be 0 or 1"),
        ("bnorm -c 4000000000 -H 4000000000 -W 4000000000", "more than 2^48 elements"),
        ("bnorm -k 1", "there is no flag \"-k\""),
        ("pool -W 2x3x4,NHWC", "--input is \"2x3x4,NHWC\", but must be 4 or 5 dims"),
        ("activ -A 0,5", "--alpha is \"0,5\", but must be a number"),
        ("softmax -F 3", "--forw is 3"),
        ("layernorm -o 4", "the last axis of [100, 3, 32, 32] is 3"),
        ("CBAInfer -J 7", "--fusion_mode is 7"),
        ("lrn -n 1", "\"lrn\" is none of"),
    ];
    for (line, cause) in cases {
        Desk::new().refuses(&["run", line], cause);
    }
}
