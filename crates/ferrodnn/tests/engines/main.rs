//! What every engine must do. The tests run on `FERRODNN_DEVICE`, and on the CPU with each instruction set.

/// Says that a test cannot run here, past the capture of its output.
macro_rules! skip {
    ($why:expr) => {
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("skipped in {}: {}\n", module_path!(), $why).as_bytes(),
        )
        .unwrap()
    };
}

mod bad_data;
mod edge_cases;
mod fusion;
mod harness;
mod in_place;
mod indexing;
mod locality;
mod memory;
mod named_sizes;
mod random;
mod replay;
mod resizing;
mod samples;
mod sequences;
#[path = "../../../ferrodnn-graph/tests/common/shrink.rs"]
mod shrink;
mod timing;
mod types;
