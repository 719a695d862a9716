//! An ONNX model as a graph of plain sizes, with its weights.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ferrodnn::{Graph, Scalar, TensorId};
use ferrodnn_onnx::{Argument, Constant, Dimension, Model, Port, Program};
use safetensors::SafeTensors;

use crate::tensors;

#[derive(clap::Args, Default)]
pub struct Sizing {
    /// Set a model's named size, as in batch=8, or an input's whole shape, as in pixels=8x3x224x224. Others are 1
    #[arg(long, value_name = "NAME=SIZE", value_parser = parse_size)]
    size: Vec<(String, Vec<usize>)>,
}

fn parse_size(setting: &str) -> Result<(String, Vec<usize>)> {
    let (name, sizes) = setting.rsplit_once('=').context("write it as NAME=SIZE")?;
    let sizes = sizes.split('x').map(|size| size.parse::<u32>().map(|size| size as usize));
    Ok((name.into(), sizes.collect::<Result<_, _>>()?))
}

pub fn is_model(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

/// The graph for the tensors in `inputs`, or else for the sizes of the flags.
pub fn load(
    path: &Path,
    sizing: &Sizing,
    inputs: Option<&SafeTensors>,
) -> Result<(Graph, BTreeMap<TensorId, Constant>)> {
    let model = Model::open(path)?;
    for (name, _) in &sizing.size {
        let has = |port: &Port| port.name == *name || port.shape.iter().flatten().any(|size| is_named(size, name));
        let ports = || Vec::from_iter(model.inputs().iter().map(Port::to_string)).join(", ");
        ensure!(model.inputs().iter().any(has), "it has no size or input {name:?}; its inputs are {}", ports());
    }
    let given = model.inputs().iter().map(|port| match inputs {
        Some(file) => stored(port, file).with_context(|| format!("input {:?}", port.name)),
        None => Ok((sizing.shape_of(port)?, None)),
    });
    let (given, mut arguments) = (given.collect::<Result<Vec<_>>>()?, Vec::new());
    for (port, (shape, bytes)) in model.inputs().iter().zip(&given) {
        port.check(port.element_type, shape)?;
        arguments.push(Argument { shape, bytes: bytes.as_deref() });
    }
    let cpu = ferrodnn::Handle::with_plugins(ferrodnn::Device::Cpu, &Default::default())?;
    let Program { graph, constants, .. } = model.translate(&arguments, &ferrodnn::internal::evaluator(&cpu)?)?.program;
    let mut graph = graph.with_sizes(&[])?;
    // In tensor files a number is a uid, and older exporters name tensors with numbers.
    for id in graph.tensors() {
        let is_port = model.inputs().iter().chain(model.outputs()).any(|port| port.name == graph[id].name);
        graph[id].uid =
            graph[id].name.parse().ok().filter(|_| is_port && graph.tensor_by_name(&graph[id].name) == Some(id));
    }
    Ok((graph, constants.into_iter().collect()))
}

fn is_named(size: &Dimension, name: &str) -> bool {
    matches!(size, Dimension::Named(own) if own == name)
}

/// An input's shape, and its elements if they are few enough to decide anything.
fn stored(port: &Port, file: &SafeTensors) -> Result<(Vec<usize>, Option<Vec<u8>>)> {
    let view = file.tensor(&port.name).ok().context("the file of inputs has no entry for it")?;
    let (stored, carrier, count) =
        (tensors::type_of(&view)?, port.element_type.carrier(), view.shape().iter().product());
    let bytes = (count as i64 <= ferrodnn_onnx::limits::DECIDING_ELEMENTS).then(|| {
        let mut bytes = vec![0; carrier.bytes(count)];
        (0..count).for_each(|index| Scalar::read(stored, view.data(), index).write(carrier, &mut bytes, index));
        bytes
    });
    Ok((view.shape().into(), bytes))
}

impl Sizing {
    fn find(&self, name: &str) -> Option<&[usize]> {
        self.size.iter().rfind(|(own, _)| own == name).map(|(_, sizes)| &sizes[..])
    }

    fn shape_of(&self, port: &Port) -> Result<Vec<usize>> {
        if let Some(shape) = self.find(&port.name) {
            return Ok(shape.into());
        }
        let Some(declared) = &port.shape else { bail!("input {port} has no shape: give it one with --size") };
        let size = |size: &Dimension| match size {
            Dimension::Fixed(size) => Some(*size),
            Dimension::Named(name) => self.find(name).filter(|sizes| sizes.len() == 1).map(|sizes| sizes[0]),
            _ => None,
        };
        let shape = Vec::from_iter(declared.iter().map(|own| size(own).unwrap_or(1)));
        if declared.iter().any(|own| size(own).is_none()) {
            crate::complain(&anyhow::anyhow!("input {port} is taken to be {shape:?}; --size sets it"));
        }
        Ok(shape)
    }
}
