//! ONNX models.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use ferrodnn::BuildOptions;
use ferrodnn::onnx::{self, Dimension, ElementType, Port, Tensor};
use ferrodnn_graph::error;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::error::OrRaise;
use crate::handle::{Handle, Setting};
use crate::signals::Signals;

#[pyclass(frozen, module = "ferrodnn._native")]
pub struct Model(onnx::Model);

/// A name, NumPy's name for a type, a shape, and the address and the length of an array that the caller holds.
type Input = (String, String, Vec<usize>, usize, usize);

#[derive(IntoPyObject)]
enum Size {
    Fixed(usize),
    Named(String),
}

/// A name, a type and a shape.
type Described = (String, &'static str, Option<Vec<Option<Size>>>);

#[pymethods]
impl Model {
    /// `source` is a path, or the bytes of a file.
    #[new]
    fn new(
        handle: &Handle,
        source: &Bound<'_, PyAny>,
        engine: Option<String>,
        knobs: HashMap<String, Setting>,
    ) -> PyResult<Self> {
        let model = match source.cast::<PyBytes>() {
            Ok(bytes) => onnx::Model::from_bytes(&handle.0, bytes.as_bytes()),
            Err(_) => onnx::Model::load(&handle.0, source.extract::<PathBuf>()?),
        };
        let options = engine.into_iter().fold(BuildOptions::default(), BuildOptions::engine);
        let options = knobs.into_iter().fold(options, |options, (name, setting)| options.knob(name, setting));
        Ok(Self(model.or_raise()?.with_options(options)))
    }

    /// The inputs, and the outputs.
    fn ports(&self) -> [Vec<Described>; 2] {
        let size = |size: &Dimension| match size {
            Dimension::Fixed(size) => Some(Size::Fixed(*size)),
            Dimension::Named(name) => Some(Size::Named(name.clone())),
            _ => None,
        };
        let described = |port: &Port| {
            (
                port.name.clone(),
                port.element_type.name(),
                port.shape.as_ref().map(|shape| shape.iter().map(size).collect()),
            )
        };
        [self.0.inputs(), self.0.outputs()].map(|ports| ports.iter().map(described).collect())
    }

    fn run(&self, py: Python<'_>, inputs: Vec<Input>) -> PyResult<BTreeMap<String, Output>> {
        let (inputs, signals) = (borrowed(&inputs).or_raise()?, Signals::new());
        let outputs = py.detach(|| self.0.run_until(inputs, &|| signals.have_raised()));
        signals.into_result()?;
        Ok(outputs.or_raise()?.into_iter().map(|(name, tensor)| (name, Output(tensor))).collect())
    }

    fn explain(&self, py: Python<'_>, inputs: Vec<Input>) -> PyResult<String> {
        py.detach(|| self.0.explain(borrowed(&inputs)?)).or_raise()
    }
}

fn borrowed(inputs: &[Input]) -> ferrodnn::Result<Vec<(&str, Tensor<'_>)>> {
    let mut tensors = Vec::new();
    for (name, type_name, shape, address, length) in inputs {
        let element_type = ElementType::ALL.iter().find(|known| known.name() == type_name);
        let element_type = element_type.ok_or_else(|| error!(Invalid, "input {name:?} is given {type_name}"))?;
        // SAFETY: `ferrodnn.onnx` gives the memory of a contiguous NumPy array, which is never null, and holds it meanwhile.
        let bytes = unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(*address), *length) };
        tensors.push((name.as_str(), Tensor::from_bytes(*element_type, &shape[..], bytes)?));
    }
    Ok(tensors)
}

/// Keeps an output's bytes alive for NumPy, which alone uses them from then on.
#[pyclass(frozen, module = "ferrodnn._native")]
pub struct Output(Tensor<'static>);

#[pymethods]
impl Output {
    fn describe(&self) -> (&'static str, &[usize]) {
        (self.0.element_type().name(), self.0.shape())
    }

    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (interface, bytes) = (PyDict::new(py), self.0.bytes());
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", (bytes.len(),))?;
        interface.set_item("data", (bytes.as_ptr().expose_provenance(), false))?;
        Ok(interface)
    }
}
