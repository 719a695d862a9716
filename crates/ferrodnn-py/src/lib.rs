//! `ferrodnn._native`: what the Python package cannot do in Python. `python/ferrodnn/_native.pyi` describes it.

mod dlpack;
mod error;
mod graph;
mod handle;
mod onnx;
mod openmp;
mod plan;
mod signals;

use pyo3::pymodule;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::error::{DeviceError, Error, InvalidError, UnsupportedError};
    #[pymodule_export]
    use crate::{graph::Graph, handle::Handle, onnx::Model, onnx::Output, plan::Plan, plan::describe};

    #[pymodule_export]
    const VERSION: &str = ferrodnn::VERSION;

    #[pymodule_init]
    fn start(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        ferrodnn::internal::install_log(ferrodnn_graph::abi::severity::WARN);
        Ok(())
    }

    #[pyfunction]
    fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| ferrodnn_cli::main(arguments))
    }

    /// For the PyTorch backend, which vouches for the memory.
    #[pyfunction]
    fn digest(py: Python<'_>, address: usize, len: usize) -> u128 {
        // SAFETY: the backend gives the host memory of a storage that it holds.
        let bytes = unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address), len) };
        py.detach(|| ferrodnn::internal::Digest::of(bytes).0)
    }

    #[pyfunction]
    fn sample(function: &str, seed: u64) -> PyResult<Graph> {
        Ok(crate::graph::schema(function)?.sample(seed).into())
    }
}
