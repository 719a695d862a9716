//! A graph's inputs and outputs in safetensors files, in logical dimension order.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use ferrodnn::{Array, DataType, Layout, TensorId, ValidGraph};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

const TYPES: [(DataType, Dtype); 12] = [
    (DataType::Double, Dtype::F64),
    (DataType::Float, Dtype::F32),
    (DataType::Half, Dtype::F16),
    (DataType::BFloat16, Dtype::BF16),
    (DataType::Fp8E4M3, Dtype::F8_E4M3),
    (DataType::Fp8E5M2, Dtype::F8_E5M2),
    (DataType::Fp8E8M0, Dtype::F8_E8M0),
    (DataType::Int64, Dtype::I64),
    (DataType::Int32, Dtype::I32),
    (DataType::Int8, Dtype::I8),
    (DataType::Uint8, Dtype::U8),
    (DataType::Boolean, Dtype::BOOL),
];

/// Every input, found by its uid or its unique name. Other entries are left alone, so one file may serve many graphs.
pub fn read(graph: &ValidGraph, bytes: &[u8]) -> Result<BTreeMap<TensorId, Array>> {
    let file = SafeTensors::deserialize(bytes).context("it is no safetensors file")?;
    let mut inputs = BTreeMap::new();
    for &id in graph.inputs() {
        let (tensor, uid) = (&graph[id], graph.uid(id).to_string());
        let name = unique_name(graph, id);
        let view = match (file.tensor(&uid).ok(), name.and_then(|name| file.tensor(name).ok())) {
            (Some(view), None) | (None, Some(view)) => view,
            (Some(_), Some(_)) => bail!("{} is given twice, by uid and by name", tensor.label()),
            (None, None) if tensor.value.is_some() => continue,
            (None, None) if name.is_none() => bail!("{} has no unique name, and no entry {uid:?}", tensor.label()),
            (None, None) => bail!("{} has no entry under its uid or its name", tensor.label()),
        };
        inputs.insert(id, array_of(&view, graph.layout(id).packed()).with_context(|| tensor.label())?);
    }
    Ok(inputs)
}

fn array_of(view: &TensorView, mut layout: Layout) -> Result<Array> {
    let is_scalar = view.shape().iter().chain(&layout.dims).all(|&size| size == 1);
    ensure!(is_scalar || view.shape() == layout.dims, "its dims are {:?}, not {:?}", layout.dims, view.shape());
    let known = TYPES.iter().find(|(_, stored)| *stored == view.dtype());
    layout.data_type = known.with_context(|| format!("type {} cannot be read: store it as F32", view.dtype()))?.0;
    let mut array = Array::zeros(layout)?;
    array.bytes_mut().copy_from_slice(view.data());
    Ok(array)
}

/// Each output under its unique name, or else its uid. A type that the format lacks becomes F32, which holds it exactly.
pub fn write(graph: &ValidGraph, outputs: &BTreeMap<TensorId, Array>) -> Result<Vec<u8>> {
    let mut entries = Vec::new();
    for (&id, array) in outputs {
        let (mut layout, stored) = (array.layout().packed(), TYPES.iter().find(|it| it.0 == array.layout().data_type));
        let &(data_type, stored) = stored.unwrap_or(&(DataType::Float, Dtype::F32));
        layout.data_type = data_type;
        let key = unique_name(graph, id).map_or_else(|| graph.uid(id).to_string(), String::from);
        entries.push((key, stored, array.converted(layout)?));
    }
    let mut views = Vec::new();
    for (key, stored, array) in &entries {
        views.push((key, TensorView::new(*stored, array.layout().dims.clone(), array.bytes())?));
    }
    Ok(safetensors::serialize(views, None)?)
}

/// Unless it could be taken for another tensor's name, for a uid, or for the format's own key.
fn unique_name(graph: &ValidGraph, id: TensorId) -> Option<&str> {
    let name = graph[id].name.as_str();
    let is_plain = !name.is_empty() && name != "__metadata__" && name.parse::<i64>().is_err();
    (is_plain && graph.tensor_by_name(name) == Some(id)).then_some(name)
}
