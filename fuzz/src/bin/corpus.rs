//! Writes a first corpus for each target under the working directory.

use std::fs;

use ferrodnn_fuzz::{CPU, sample};
// For the callbacks of the instrumented code.
use libfuzzer_sys as _;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let write = |target: &str, name: u8, bytes: &[u8]| {
        fs::create_dir_all(format!("corpus/{target}"))
            .and_then(|()| fs::write(format!("corpus/{target}/{name}"), bytes))
    };
    for number in 0..120 {
        let graph = sample(number);
        write("json", number, graph.to_json()?.as_bytes())?;
        write("binary", number, &graph.to_binary()?)?;
        if let Ok(plan) = CPU.build(&graph) {
            write("plan", number, &if number % 5 == 0 { plan.to_bytes() } else { plan.to_bare_bytes() }?)?;
        }
    }
    write("onnx", 0, include_bytes!("../../../examples/bag_of_words.onnx"))?;
    write("tuning", 0, include_bytes!("../../../crates/ferrodnn-cli/tests/tuning.json"))?;
    write(
        "miopen",
        0,
        b"2 MIOpenDriver convfp16 -n 2 -c 4 -H 9 -W 8 -k 6 -y 3 -x 2 -p 1 -q 0 -u 2 -v 1 -l 1 -j 2 -g 2 -F 0 -I NHWC",
    )?;
    write(
        "miopen",
        1,
        b"# 3-D\nconv -n 1 -_ 3 -! 5 -@ 3 -$ 1 -# 2 -^ 1 -H 4 -W 4 -y 3 -x 3 -p 1 -q 1 -c 16 -k 16 -F 7",
    )?;
    write("miopen", 2, b"bnormbfp16 -n 2 -c 3 -H 4 -W 4 -D 2 -L NHWC -F 2 -b 0 -m 1 -r 1")?;
    let logged = [
        "poolfp16 -M 0 --input 2x3x5x4,60x1x12x3 -y 3 -x 2 -p 1 -q 0 -v 2 -u 1 -m max -F 0 -t 1",
        "activ -n 2 -c 3 -H 4 -W 5 -m 6 -F 0 -A 0.5 -B 2 -G 3",
        "softmax -n 2 -c 3 -H 4 -W 5 -F 0 -a 2 -m 0 -A 2 -B 0.5",
        "layernormfp32 -n 2 -c 3 -W 5 -F 0 -m 1",
        "gemm -b 2 -m 3 -n 4 -k 5 -u 1 -C 1 -A 2 -B 1",
        "CBAInfer -J 0 -n 2 -c 4 -H 5 -W 5 -k 6 -y 3 -x 3 -g 2",
        "conv -n 2 -c 4 -H 5 -W 5 -k 3 -u 2 -Y 1 -m trans -g 2 -F 0 -b 1",
    ];
    for (number, command) in (3..).zip(logged) {
        write("miopen", number, format!("MIOpen(HIP): Command [Log] ./bin/MIOpenDriver {command}").as_bytes())?;
    }
    Ok(write("c_calls", 0, &[0; 64])?)
}
