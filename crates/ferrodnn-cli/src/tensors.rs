//! A graph's inputs and outputs in safetensors files, in logical dimension order.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use ferrodnn::{Array, DataType, Layout, Plan, TensorId, ValidGraph};
use ferrodnn_graph::Domain;
use ferrodnn_onnx::Constant;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::source::Source;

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

pub fn open(bytes: &[u8]) -> Result<SafeTensors<'_>> {
    SafeTensors::deserialize(bytes).context("it is no safetensors file")
}

/// Every input that is no constant. Other entries are left alone, so one file may serve many graphs.
pub fn read(plan: &Plan, file: &SafeTensors) -> Result<BTreeMap<TensorId, Array>> {
    let (graph, mut inputs) = (plan.graph()?, BTreeMap::new());
    for &id in graph.inputs().iter().filter(|&&id| !plan.is_constant(graph.uid(id))) {
        let (tensor, uid) = (&graph[id], graph.uid(id).to_string());
        match (find(graph, id, file)?, unique_name(graph, id)) {
            (Some(array), _) => _ = inputs.insert(id, array),
            (None, _) if tensor.value.is_some() => {}
            (None, None) => bail!("{} has no unique name, and no entry {uid:?}", tensor.label()),
            (None, Some(_)) => bail!("{} has no entry under its uid or its name", tensor.label()),
        }
    }
    Ok(inputs)
}

/// The entry under an input's uid or its unique name.
pub fn find(graph: &ValidGraph, id: TensorId, file: &SafeTensors) -> Result<Option<Array>> {
    let [by_uid, by_name] =
        [Some(&*graph.uid(id).to_string()), unique_name(graph, id)].map(|key| file.tensor(key?).ok());
    ensure!(by_uid.is_none() || by_name.is_none(), "{} is given twice, by uid and by name", graph[id].label());
    let array = by_uid.or(by_name).map(|view| array_of(&view, graph.layout(id).packed()));
    array.transpose().with_context(|| graph[id].label())
}

/// Seeded values for every input that is no constant.
pub fn random(plan: &Plan, source: &Source, seed: u64) -> Result<BTreeMap<TensorId, Array>> {
    let graph = plan.graph()?;
    random_except(graph, source, seed, |id| plan.is_constant(graph.uid(id)))
}

pub fn random_except(
    graph: &ValidGraph,
    source: &Source,
    seed: u64,
    is_left_out: impl Fn(TensorId) -> bool,
) -> Result<BTreeMap<TensorId, Array>> {
    let mut domains = graph.domains();
    domains.retain(|&id, _| !is_left_out(id));
    // The integers of a whole model are tokens, masks and positions, all of which may be 0 and 1.
    for (&id, domain) in domains.iter_mut().filter(|_| !source.constants.is_empty()) {
        if matches!(graph.layout(id).data_type, DataType::Int32 | DataType::Int64)
            && matches!(domain, Domain::Between(..))
        {
            *domain = Domain::Between(0.0, 1.0);
        }
    }
    Ok(ferrodnn::internal::random_arrays(graph, domains, seed)?)
}

/// The constants of a source, whose graph this is.
pub fn constants(graph: &ValidGraph, source: &Source) -> Result<BTreeMap<TensorId, Array>> {
    let array = |(&id, constant): (&TensorId, &Constant)| {
        let mut array = Array::zeros(graph.layout(id))?;
        let bytes =
            constant.bytes.get(..array.bytes().len()).with_context(|| format!("{} is cut off", graph[id].label()))?;
        array.bytes_mut().copy_from_slice(bytes);
        Ok((id, array))
    };
    source.constants.iter().map(array).collect()
}

pub fn type_of(view: &TensorView) -> Result<DataType> {
    let known = TYPES.iter().find(|(_, stored)| *stored == view.dtype());
    Ok(known.with_context(|| format!("type {} cannot be read: store it as F32", view.dtype()))?.0)
}

fn array_of(view: &TensorView, mut layout: Layout) -> Result<Array> {
    let is_scalar = view.shape().iter().chain(&layout.dims).all(|&size| size == 1);
    ensure!(is_scalar || view.shape() == layout.dims, "its dims are {:?}, not {:?}", layout.dims, view.shape());
    layout.data_type = type_of(view)?;
    let mut array = Array::zeros(layout)?;
    array.bytes_mut().copy_from_slice(view.data());
    Ok(array)
}

/// Each array under its unique name, or else its uid. A type that the format lacks becomes F32, which holds it exactly.
pub fn write(graph: &ValidGraph, arrays: &BTreeMap<TensorId, Array>) -> Result<Vec<u8>> {
    let mut entries = Vec::new();
    for (&id, array) in arrays {
        let (mut layout, stored) = (array.layout().packed(), TYPES.iter().find(|it| it.0 == array.layout().data_type));
        let &(data_type, stored) = stored.unwrap_or(&(DataType::Float, Dtype::F32));
        layout.data_type = data_type;
        let key = unique_name(graph, id).map_or_else(|| graph.uid(id).to_string(), String::from);
        entries.push((
            key,
            stored,
            if *array.layout() == layout { Cow::Borrowed(array) } else { Cow::Owned(array.converted(layout)?) },
        ));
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
