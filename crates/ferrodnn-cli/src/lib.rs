//! The `ferrodnn` command, as a library so that the Python package can install it too.

/// `println!` that fails, where that would panic, once nobody reads the output.
macro_rules! say {
    ($($message:tt)*) => {
        std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{}\n", format_args!($($message)*)))
    };
}

mod commands;
pub mod miopen;
mod onnx;
mod profile;
mod setup;
mod source;
mod table;
mod tensors;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::Parser;
use ferrodnn_graph::abi::severity;

const GRAPHS: &str = "\
A GRAPH is a hipDNN graph file, JSON or binary; a .onnx model; a MIOpenDriver line in quotes; or a log or list of
such lines.

Examples:
  ferrodnn run examples/conv_bias_relu.json --output result.safetensors
  ferrodnn explain examples/conv_bias_relu.json
  ferrodnn bench model.onnx --size batch_size=8 --profile
  ferrodnn bench \"conv -n 8 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -F 1\"";

/// Runs, checks, times, explains and converts hipDNN graphs and ONNX models.
#[derive(Parser)]
#[command(name = "ferrodnn", bin_name = "ferrodnn", version, after_help = GRAPHS)]
enum Command {
    Run(commands::Run),
    Check(commands::Check),
    Bench(commands::Bench),
    Explain(commands::Explain),
    Tune(commands::Tune),
    Build(commands::Build),
    Convert(commands::Convert),
    Engines(commands::Engines),
    Schema(commands::Schema),
}

/// Runs a command line, the program's name first, and gives the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    ferrodnn::internal::install_log(severity::WARN);
    let outcome = match Command::try_parse_from(arguments) {
        Ok(Command::Run(command)) => command.execute(),
        Ok(Command::Check(command)) => command.execute(),
        Ok(Command::Bench(command)) => command.execute(),
        Ok(Command::Explain(command)) => command.execute(),
        Ok(Command::Tune(command)) => command.execute(),
        Ok(Command::Build(command)) => command.execute(),
        Ok(Command::Convert(command)) => command.execute(),
        Ok(Command::Engines(command)) => command.execute(),
        Ok(Command::Schema(command)) => command.execute(),
        Err(usage) => return usage.print().map_or(1, |()| usage.exit_code() as u8),
    };
    let Err(error) = outcome else { return 0 };
    if error.downcast_ref::<io::Error>().is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        complain(&error);
    }
    1
}

fn complain(error: &anyhow::Error) {
    // The exit status still tells, if the message cannot be written.
    let _ = writeln!(io::stderr(), "ferrodnn: {error:#}");
}
