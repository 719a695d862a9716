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
    Ok(write("c_calls", 0, &[0; 64])?)
}
