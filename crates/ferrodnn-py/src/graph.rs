//! A graph whose operations and tensors are read and written by the names of their fields.

use std::collections::HashMap;

use ferrodnn::ops::SCHEMAS;
use ferrodnn::{DataType, Op, Place, Scalar, Tensor, TensorId};
use ferrodnn_graph::Widening;
use ferrodnn_graph::schema::{Field, FieldType, Kind, Mode, OpSchema, Record, Value};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::error::OrRaise;

type Object<'py> = Bound<'py, PyAny>;
/// The inputs, the outputs and the attributes of a node, by name.
type Fields<'py> = [Bound<'py, PyDict>; 3];

/// Python knows a tensor by its number in the graph, and asks for a new one with -1.
#[pyclass(module = "ferrodnn._native")]
pub struct Graph {
    pub inner: ferrodnn::Graph,
}

impl From<ferrodnn::Graph> for Graph {
    fn from(inner: ferrodnn::Graph) -> Self {
        Self { inner }
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(name: String, types: [String; 3], is_override_shape_enabled: bool) -> PyResult<Self> {
        let mut graph = ferrodnn::Graph::default();
        let [io, intermediate, compute] = types.map(|name| data_type(&name).map(Some));
        (graph.io_data_type, graph.intermediate_data_type, graph.compute_data_type) = (io?, intermediate?, compute?);
        (graph.name, graph.is_override_shape_enabled) = (name, is_override_shape_enabled);
        Ok(graph.into())
    }

    fn name(&self) -> &str {
        &self.inner.name
    }

    fn widening(&self) -> (bool, bool) {
        (self.inner.widening.outputs, self.inner.widening.intermediates)
    }

    fn set_widening(&mut self, outputs: bool, intermediates: bool) {
        self.inner.widening = Widening { outputs, intermediates };
    }

    #[staticmethod]
    fn from_json(text: &str) -> PyResult<Self> {
        ferrodnn::Graph::from_json(text).map(Self::from).or_raise()
    }

    #[staticmethod]
    fn from_binary(bytes: &[u8]) -> PyResult<Self> {
        ferrodnn::Graph::from_binary(bytes).map(Self::from).or_raise()
    }

    fn to_json(&self) -> PyResult<String> {
        self.inner.to_json_pretty().or_raise()
    }

    fn to_binary(&self) -> PyResult<Vec<u8>> {
        self.inner.to_binary().or_raise()
    }

    fn resolved(&self) -> PyResult<Self> {
        self.inner.with_sizes(&[]).and_then(|graph| graph.resolved()).map(Self::from).or_raise()
    }

    fn validate(&self) -> PyResult<()> {
        self.inner.validate().map(drop).or_raise()
    }

    fn sizes(&self) -> Vec<(&str, i64)> {
        self.inner.sizes()
    }

    fn name_size(&mut self, name: &str, typical: i64) -> PyResult<()> {
        self.inner.name_size(name, typical).or_raise()
    }

    fn with_sizes(&self, sizes: HashMap<String, i64>) -> PyResult<Self> {
        self.inner.with_sizes(&borrowed(&sizes)).map(Self::from).or_raise()
    }

    /// Makes an entry of a tensor's property follow a formula or, with no tensor, one of the last node's attribute.
    fn vary(&mut self, tensor: Option<isize>, name: &str, entry: usize, formula: &str) -> PyResult<()> {
        let attribute = || {
            let (nodes, last) = (self.inner.nodes().len(), self.inner.nodes().last()?);
            Some(Place::Attribute(nodes - 1, last.op.schema().fields().find(|field| field.name == name)?.name, entry))
        };
        let place = match tensor {
            Some(tensor) => place(self.id(tensor)?, name, entry),
            None => attribute(),
        };
        let place = place.ok_or_else(|| PyTypeError::new_err(format!("{name} cannot follow a named size")))?;
        self.inner.vary(place, formula).or_raise()
    }

    fn reduce_along(&mut self, result: isize, axes: &Object) -> PyResult<()> {
        self.inner.reduce_along(self.id(result)?, listed(axes)?);
        Ok(())
    }

    fn new_tensor(&mut self) -> usize {
        self.inner.tensor(Tensor::default()).index()
    }

    fn tensors(&self) -> Vec<usize> {
        self.inner.tensors().into_iter().map(TensorId::index).collect()
    }

    fn get<'py>(&self, py: Python<'py>, tensor: isize, property: &str) -> PyResult<Object<'py>> {
        let tensor = &self.inner[self.id(tensor)?];
        match (property, tensor.value) {
            ("value", Some(Scalar::Int(number))) => number.into_bound_py_any(py),
            ("value", value) => value.map(Scalar::as_f64).into_bound_py_any(py),
            _ => to_python(py, tensor_field(property)?.1, tensor.values().swap_remove(tensor_field(property)?.0)),
        }
    }

    fn set(&mut self, tensor: isize, property: &str, new: &Object) -> PyResult<()> {
        let id = self.id(tensor)?;
        (0..self.inner[id].dims.len().max(1))
            .filter_map(|axis| place(id, property, axis))
            .for_each(|own| self.inner.fix(own));
        if property == "value" {
            let number = || new.extract().map(Scalar::Int).or_else(|_| new.extract().map(Scalar::Float));
            self.inner[id].value = (!new.is_none()).then(number).transpose()?;
            return Ok(());
        }
        let ((position, field), mut values) = (tensor_field(property)?, self.inner[id].values());
        values[position] = self.read(field, new)?;
        let value = self.inner[id].value;
        self.inner[id] = Tensor::from_values(&mut values.into_iter());
        self.inner[id].value = value;
        Ok(())
    }

    /// Adds a node, and gives its outputs.
    fn add<'py>(
        &mut self,
        function: &str,
        fields: &Bound<'py, PyDict>,
        name: Option<String>,
        compute_data_type: Option<&str>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let (schema, compute_data_type) = (schema(function)?, compute_data_type.map(data_type).transpose()?);
        let mut values = schema.default_op().values();
        for (field, value) in schema.fields().zip(&mut values) {
            if let Some(given) = fields.get_item(field.name)?.filter(|given| !given.is_none()) {
                *value = self.read(field, &given)?;
            }
        }
        let op = self.inner.add(schema.default_op().with_values(values));
        if let Some(node) = self.inner.nodes_mut().last_mut() {
            node.compute_data_type = compute_data_type;
            name.into_iter().for_each(|name| node.name = name);
        }
        fields_of(fields.py(), &op).map(|[_, outputs, _]| outputs)
    }

    /// Each node's name, function and fields.
    fn nodes<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, &str, Fields<'py>)>> {
        let nodes = self.inner.nodes().iter();
        nodes.map(|node| Ok((&node.name[..], node.op.schema().function, fields_of(py, &node.op)?))).collect()
    }
}

impl Graph {
    pub fn id(&self, number: isize) -> PyResult<TensorId> {
        self.inner.tensor_at(number as usize).ok_or_else(|| PyKeyError::new_err(number))
    }

    fn read(&self, field: &Field, given: &Object) -> PyResult<Value> {
        let port = |number| if number == -1 { Ok(TensorId::NEW) } else { self.id(number) };
        let value = || -> PyResult<Value> {
            Ok(match field.kind {
                _ if given.is_none() => Value::Absent,
                Kind::Tensor => Value::Tensor(port(given.extract()?)?),
                Kind::Tensors => {
                    Value::Tensors(given.extract::<Vec<_>>()?.into_iter().map(port).collect::<PyResult<_>>()?)
                }
                Kind::Bool => Value::Bool(given.extract()?),
                Kind::I32 => given.extract::<i32>()?.to_value(),
                Kind::I64 => Value::Int(given.extract()?),
                Kind::F32 => given.extract::<f32>()?.to_value(),
                Kind::I32s => listed::<i32>(given)?.to_value(),
                Kind::I64s => Value::Ints(listed(given)?),
                Kind::Text => Value::Text(given.extract()?),
                Kind::Bytes => Value::Bytes(given.extract()?),
                Kind::Mode(mode) => {
                    let name: String = given.extract()?;
                    mode.by_name(&format!("{name}_fwd")).or_else(|_| mode.by_name(&name)).or_raise()?
                }
            })
        };
        value().map_err(|cause| match cause.is_instance_of::<crate::error::Error>(given.py()) {
            true => cause,
            false => PyTypeError::new_err(format!("{}: {}", field.name, cause.value(given.py()))),
        })
    }
}

/// An integer is a list of one.
fn listed<'py, T: FromPyObjectOwned<'py>>(given: &Object<'py>) -> PyResult<Vec<T>> {
    given.extract().map(|only| vec![only]).or_else(|_| given.extract())
}

fn place(tensor: TensorId, property: &str, axis: usize) -> Option<Place> {
    match property {
        "dims" => Some(Place::Dim(tensor, axis)),
        "strides" => Some(Place::Stride(tensor, axis)),
        "value" => Some(Place::Value(tensor)),
        _ => None,
    }
}

pub fn borrowed(sizes: &HashMap<String, i64>) -> Vec<(&str, i64)> {
    sizes.iter().map(|(name, &value)| (&name[..], value)).collect()
}

fn fields_of<'py>(py: Python<'py>, op: &Op) -> PyResult<Fields<'py>> {
    let fields = [(); 3].map(|()| PyDict::new(py));
    for (field, value) in op.schema().fields().zip(op.values()) {
        fields[field.role as usize].set_item(field.name, to_python(py, field, value)?)?;
    }
    Ok(fields)
}

fn to_python<'py>(py: Python<'py>, field: &Field, value: Value) -> PyResult<Object<'py>> {
    match (value.map(TensorId::index), field.kind) {
        (Value::Tensor(number), _) => number.into_bound_py_any(py),
        (Value::Tensors(numbers), _) => numbers.into_bound_py_any(py),
        (Value::Bool(value), _) => value.into_bound_py_any(py),
        (Value::Int(number), _) => number.into_bound_py_any(py),
        (Value::Float(bits), _) => f32::from_bits(bits).into_bound_py_any(py),
        (Value::Ints(numbers), _) => numbers.into_bound_py_any(py),
        (Value::Text(text), _) => text.into_bound_py_any(py),
        (Value::Bytes(bytes), _) => Ok(PyBytes::new(py, &bytes).into_any()),
        (Value::Member(member), Kind::Mode(mode)) => mode.members[member].json.to_lowercase().into_bound_py_any(py),
        (Value::Absent | Value::Member(_), _) => Ok(py.None().into_bound(py)),
    }
}

fn tensor_field(name: &str) -> PyResult<(usize, &'static Field)> {
    Tensor::FIELDS
        .iter()
        .enumerate()
        .find(|(_, field)| field.name == name)
        .ok_or_else(|| PyKeyError::new_err(name.to_owned()))
}

pub fn schema(function: &str) -> PyResult<&'static OpSchema> {
    SCHEMAS
        .iter()
        .copied()
        .find(|schema| schema.function == function)
        .ok_or_else(|| PyKeyError::new_err(function.to_owned()))
}

fn data_type(name: &str) -> PyResult<DataType> {
    let member = DataType::from_value(DataType::SCHEMA.by_name(name).or_raise()?);
    member.ok_or_else(|| crate::error::InvalidError::new_err("a data type is needed"))
}
