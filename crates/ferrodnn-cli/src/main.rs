//! The `ferrodnn` command.

fn main() -> std::process::ExitCode {
    ferrodnn_cli::main(std::env::args_os()).into()
}
