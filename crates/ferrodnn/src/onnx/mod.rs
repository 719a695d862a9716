//! Running ONNX models: [`Model::load`], and then [`Model::run`] on a [`Tensor`] for each input.

#[cfg(feature = "ndarray")]
mod ndarray;
pub(crate) mod runner;
mod tensor;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use ferrodnn_graph::{Context as _, ensure, error};
use ferrodnn_onnx::{Argument, Instance, Translation};
pub use ferrodnn_onnx::{Dimension, ElementType, Port};
use runner::{Runner, evaluator};
pub use tensor::Tensor;

use crate::recent::Recent;
use crate::workspaces::Workspaces;
use crate::{BuildOptions, Handle, Plan, Result};

/// An ONNX model on a device. Any number of threads may run it at once, on inputs of any sizes that it allows.
///
/// The first run translates the model and plans it. Other sizes reuse both, and the packed weights.
pub struct Model {
    source: ferrodnn_onnx::Model,
    handle: Handle,
    options: BuildOptions<'static>,
    /// One for each way in which the model's nodes have turned out.
    translations: Mutex<Recent<Arc<Translated>, 16>>,
    workspaces: Workspaces,
}

struct Translated {
    translation: Translation,
    /// There is none if no output has elements.
    runner: Option<Runner>,
    /// By the values of the named sizes.
    plans: Mutex<Recent<(Vec<i64>, Arc<Plan>), 64>>,
}

impl Model {
    /// Reads a `.onnx` file, with any external data in its folder. An error lists all that is not supported.
    ///
    /// The files are mapped into memory, so replace them by renaming and do not write to them while the model lives.
    pub fn load(handle: &Handle, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self::new(handle, ferrodnn_onnx::Model::open(path).at(|| path.display())?))
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(handle: &Handle, bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Ok(Self::new(handle, ferrodnn_onnx::Model::from_bytes(bytes.into())?))
    }

    fn new(handle: &Handle, source: ferrodnn_onnx::Model) -> Self {
        let (options, translations, workspaces) = Default::default();
        Self { source, handle: handle.clone(), options, translations, workspaces }
    }

    /// Plans with these knobs, engines and limit on the workspace.
    #[must_use]
    pub fn with_options(self, options: BuildOptions<'static>) -> Self {
        Self { options, translations: Mutex::default(), ..self }
    }

    /// What [`run`](Self::run) takes. An input that has an initializer is a weight, and is not among them.
    pub fn inputs(&self) -> &[Port] {
        self.source.inputs()
    }

    /// What [`run`](Self::run) gives.
    pub fn outputs(&self) -> &[Port] {
        self.source.outputs()
    }

    /// Runs the model on a tensor for each input, and gives every output by its name.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, Tensor<'a>)>,
    ) -> Result<BTreeMap<String, Tensor<'static>>> {
        self.run_until(inputs, &|| false)
    }

    /// The same, unless it is [interrupted](crate::Launch::interrupted_by).
    #[doc(hidden)]
    pub fn run_until<'a>(
        &self,
        inputs: impl IntoIterator<Item = (&'a str, Tensor<'a>)>,
        is_interrupted: &(dyn Fn() -> bool + Sync),
    ) -> Result<BTreeMap<String, Tensor<'static>>> {
        let inputs = self.in_order(inputs)?;
        let carried = inputs.iter().map(Tensor::carried).collect::<Result<Vec<_>>>()?;
        let (translated, Instance { sizes, output_shapes }) = self.translated(&arguments(&carried))?;
        let shaped = self.outputs().iter().zip(output_shapes);
        let room = shaped.clone().map(|(port, shape)| tensor::carrier_for(port.element_type, &shape));
        let mut outputs = room.collect::<Result<Vec<_>>>()?;
        if let Some((runner, plan)) = translated.runner.as_ref().zip(translated.plan(sizes)?) {
            self.workspaces
                .lend(&plan, |workspace| runner.run(&plan, &carried, &mut outputs, workspace, is_interrupted))?;
        }
        let tensor = |port: &Port, shape, output| {
            Ok((port.name.clone(), Tensor::from_carrier(port.element_type, shape, output)?))
        };
        shaped.zip(outputs).map(|((port, shape), output)| tensor(port, shape, output)).collect()
    }

    /// The kernels that these inputs would run, and what each has fused, for people to read.
    pub fn explain<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Tensor<'a>)>) -> Result<String> {
        let inputs = self.in_order(inputs)?;
        let carried = inputs.iter().map(Tensor::carried).collect::<Result<Vec<_>>>()?;
        let (translated, instance) = self.translated(&arguments(&carried))?;
        Ok(translated.plan(instance.sizes)?.map_or_else(|| "no kernels".into(), |plan| plan.to_string()))
    }

    fn in_order<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Tensor<'a>)>) -> Result<Vec<Tensor<'a>>> {
        let mut given = Vec::from_iter(self.inputs().iter().map(|_| None));
        for (name, tensor) in inputs {
            let names = || Vec::from_iter(self.inputs().iter().map(|port| &port.name));
            let position = self.inputs().iter().position(|port| port.name == name);
            let position =
                position.ok_or_else(|| error!(Invalid, "there is no input {name:?}; the model has {:?}", names()))?;
            self.inputs()[position].check(tensor.element_type(), tensor.shape())?;
            ensure!(given[position].replace(tensor).is_none(), "input {name:?} is given twice");
        }
        let each = given.into_iter().zip(self.inputs());
        each.map(|(tensor, port)| tensor.ok_or_else(|| error!(NotSet, "input {port} is not given"))).collect()
    }

    /// Threads that want the same translation wait for the one that makes it.
    fn translated(&self, arguments: &[Argument]) -> Result<(Arc<Translated>, Instance)> {
        let make = || {
            let translation = self.source.translate(arguments, &evaluator(&self.handle)?)?;
            let program = Some(&translation.program).filter(|program| !program.outputs.is_empty());
            let runner = program.map(|program| Runner::new(&self.handle, program, self.options.clone())).transpose()?;
            Ok(Arc::new(Translated { translation, runner, plans: Mutex::default() }))
        };
        let mut translations = self.translations.lock().unwrap_or_else(PoisonError::into_inner);
        let translated =
            translations.find_or_make(|known| known.translation.instance(arguments).is_some(), make)?.clone();
        let instance = translated.translation.instance(arguments);
        Ok((translated, instance.ok_or_else(|| error!(Invalid, "the model's arithmetic on sizes overflows"))?))
    }
}

fn arguments<'a>(carried: &'a [Tensor]) -> Vec<Argument<'a>> {
    carried.iter().map(|tensor| Argument { shape: tensor.shape(), bytes: Some(tensor.bytes()) }).collect()
}

impl Translated {
    fn plan(&self, sizes: Vec<i64>) -> Result<Option<Arc<Plan>>> {
        let Some(Runner { plan, .. }) = &self.runner else { return Ok(None) };
        let typical = self.translation.program.graph.sizes();
        if typical.iter().map(|(_, size)| size).eq(&sizes) {
            return Ok(Some(plan.clone()));
        }
        let named = Vec::from_iter(typical.iter().zip(&sizes).map(|(&(name, _), &size)| (name, size)));
        let mut plans = self.plans.lock().unwrap_or_else(PoisonError::into_inner);
        let make = || Ok((sizes.clone(), Arc::new(plan.resized(&named)?)));
        Ok(Some(plans.find_or_make(|(known, _)| *known == sizes, make)?.1.clone()))
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Model")
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
