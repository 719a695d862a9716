//! Lets a plain `cargo build` link the extension on macOS, whose linker must be told to leave Python's symbols open.

fn main() {
    pyo3_build_config::add_extension_module_link_args();
}
