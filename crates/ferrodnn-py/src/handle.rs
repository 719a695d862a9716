//! A handle, and Python functions as custom operations.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use ferrodnn::custom::{Call, CustomOperation, Signature};
use ferrodnn::internal::Digest;
use ferrodnn::plugin::Plugins;
use ferrodnn::{Array, BuildOptions, Device, ErrorKind, KnobValue, Layout, TensorId, ValidGraph};
use ferrodnn_cpu::Cpu;
use ferrodnn_graph::error;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::OrRaise;
use crate::graph::Graph;
use crate::openmp::Team;
use crate::plan::Plan;

#[pyclass(frozen, module = "ferrodnn._native")]
pub struct Handle(pub ferrodnn::Handle);

/// A knob's value.
#[derive(FromPyObject, IntoPyObject)]
pub enum Setting {
    Int(i64),
    Float(f64),
    Text(String),
}

impl From<Setting> for KnobValue {
    fn from(setting: Setting) -> Self {
        match setting {
            Setting::Int(number) => Self::Int(number),
            Setting::Float(number) => Self::Float(number),
            Setting::Text(text) => Self::Text(text),
        }
    }
}

impl From<KnobValue> for Setting {
    fn from(value: KnobValue) -> Self {
        match value {
            KnobValue::Int(number) => Self::Int(number),
            KnobValue::Float(number) => Self::Float(number),
            KnobValue::Text(text) => Self::Text(text),
        }
    }
}

/// The keyword arguments of `Graph.build`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Choices {
    engine: Option<String>,
    deselect: Vec<String>,
    knobs: HashMap<String, Setting>,
    max_workspace: Option<usize>,
    /// Inputs, each with the output that takes its memory.
    in_place: Vec<(isize, isize)>,
    /// Inputs, each with the digest of its bytes.
    unchanging: Vec<(isize, u128)>,
    /// If the graph is to be tuned, what gives the bytes of an input.
    tune_on: Option<Py<PyAny>>,
}

#[pymethods]
impl Handle {
    /// `openmp` is a library that is loaded, and how many threads of its OpenMP runtime the CPU is to work on.
    #[new]
    fn new(device: &str, plugins: Vec<PathBuf>, openmp: Option<(PathBuf, usize)>) -> PyResult<Self> {
        let device = device.parse().or_raise()?;
        // SAFETY: the program has asked for these files to be run.
        let plugins = unsafe { Plugins::demand(&plugins) }.or_raise()?;
        // SAFETY: the library is loaded already.
        let team = openmp.and_then(|(library, size)| unsafe { Team::of(&library, size) });
        let handle = match (device, team) {
            (Device::Cpu, Some(team)) => {
                let cpu = Cpu::from_env().map_err(|why| error!(Invalid, "{why}")).or_raise()?;
                ferrodnn::Handle::with_compiler(device, Arc::new(cpu.with_threads(Arc::new(team))), &plugins)
            }
            _ => ferrodnn::Handle::with_plugins(device, &plugins),
        };
        handle.map(Self).or_raise()
    }

    fn device(&self) -> String {
        self.0.device().to_string()
    }

    fn engines(&self) -> Vec<String> {
        self.0.engines().iter().map(|engine| engine.name().to_owned()).collect()
    }

    /// Each knob's name, description and default, for an engine and a graph.
    fn knobs(&self, graph: &Graph, engine: &str) -> PyResult<Vec<(String, String, Setting)>> {
        let details = self.0.engine(engine).and_then(|engine| engine.details(&graph.inner.validate()?)).or_raise()?;
        Ok(details.knobs.into_iter().map(|knob| (knob.name, knob.description, knob.default.into())).collect())
    }

    fn register(&self, id: String, function: Py<PyAny>) {
        self.0.register(id, Function(function));
    }

    fn build(
        &self,
        py: Python<'_>,
        graph: &Graph,
        choices: Choices,
        constants: Vec<(isize, Bound<'_, PyAny>)>,
    ) -> PyResult<Plan> {
        let mut options = choices.engine.into_iter().fold(BuildOptions::default(), BuildOptions::engine);
        options = choices.deselect.into_iter().fold(options, BuildOptions::deselect_engine);
        options = choices.max_workspace.into_iter().fold(options, BuildOptions::max_workspace);
        options = choices.knobs.into_iter().fold(options, |options, (name, setting)| options.knob(name, setting));
        for (input, output) in choices.in_place {
            options = options.in_place(graph.id(input)?, graph.id(output)?);
        }
        for (input, digest) in choices.unchanging {
            options = options.unchanging(graph.id(input)?, Digest(digest));
        }
        if let Some(bytes_of) = choices.tune_on {
            let input = |valid: &ValidGraph, id: TensorId| {
                let (mut array, failed) = (Array::zeros(valid.layout(id))?, |why| error!(Device, "{why}"));
                let bytes: Vec<u8> = bytes_of.call1(py, (id.index(),)).and_then(|it| it.extract(py)).map_err(failed)?;
                array.bytes_mut().iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
                Ok((id, array))
            };
            let inputs = |valid: &ValidGraph| valid.inputs().iter().map(|&id| input(valid, id)).collect();
            options = self.0.tuned_on(&graph.inner, options, inputs).or_raise()?;
        }
        let constants = crate::plan::borrow_constants(graph, constants)?;
        for constant in &constants {
            options = options.constant(constant.id, constant.bytes());
        }
        Plan::new(py.detach(|| self.0.build_with(&graph.inner, &options)).or_raise()?)
    }

    fn autotune(&self, py: Python<'_>, graph: &Graph, progress: Option<Py<PyAny>>) -> PyResult<Plan> {
        let mut outcome = Ok(());
        let report = |done, total| {
            if let (Some(progress), Ok(())) = (&progress, &outcome) {
                outcome = Python::attach(|py| progress.call1(py, (done, total)).map(drop));
            }
        };
        let tuning = py.detach(|| self.0.autotune(&graph.inner, report)).or_raise()?;
        outcome.and_then(|()| Plan::new(tuning.plan))
    }

    fn restore(&self, bytes: &[u8]) -> PyResult<Plan> {
        // SAFETY: the program has asked for the plan in these bytes to be run.
        Plan::new(unsafe { self.0.restore(bytes) }.or_raise()?)
    }
}

/// Takes each operand's address, type, dims and strides, the payload, and the stream.
struct Function(Py<PyAny>);

impl CustomOperation for Function {
    fn prepare(&self, _: &Signature) -> ferrodnn::Result<usize> {
        Ok(0)
    }

    fn run(&self, call: &Call) -> ferrodnn::Result<()> {
        let Signature { payload, inputs, outputs, .. } = call.signature();
        let describe = |layouts: &[Layout], address: &dyn Fn(usize) -> *mut u8| -> Vec<_> {
            let operand = |(number, it): (usize, &Layout)| {
                (address(number).expose_provenance(), it.data_type.name(), it.dims.clone(), it.strides.clone())
            };
            layouts.iter().enumerate().map(operand).collect()
        };
        let inputs = describe(inputs, &|number| call.input_address(number));
        let outputs = describe(outputs, &|number| call.output_address(number));
        Python::attach(|py| {
            let arguments = (inputs, outputs, PyBytes::new(py, payload), call.stream().expose_provenance());
            self.0.call1(py, arguments).map(drop).map_err(|exception| {
                let error = ferrodnn::Error::new(ErrorKind::Device, &exception);
                crate::plan::RAISED.set(Some(exception));
                error
            })
        })
    }
}
