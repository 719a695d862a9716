//! A model that has been read and found to be supported.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use ferrodnn_graph::{Context, ErrorKind, Result, ensure, error};

use crate::file::proto::{FunctionProto, GraphProto, NodeProto, OperatorSetId, ValueInfoProto};
use crate::{ElementType, file, limits, operators};

/// An input or an output of a model, as its file declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub element_type: ElementType,
    /// Its size along each axis, unless the file leaves even the rank open.
    pub shape: Option<Vec<Dimension>>,
}

/// The size of a [`Port`] along one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dimension {
    /// Always this.
    Fixed(usize),
    /// Any size, under a name such as `batch_size`.
    Named(String),
    /// Any size.
    Unnamed,
}

/// An ONNX model, with its weights mapped.
pub struct Model {
    pub(crate) graph: GraphProto,
    pub(crate) opset: i64,
    /// By domain, name and overload.
    functions: BTreeMap<[String; 3], FunctionProto>,
    /// What tells its weights from those of every other model of this process.
    pub(crate) serial: u64,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

impl Model {
    /// Maps a file and its external data. Nobody may write to those files while the model or a translation of it lives.
    pub fn open(path: &Path) -> Result<Self> {
        file::map(path).and_then(|bytes| Self::read(bytes, Some(path)))
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self> {
        Self::read(bytes.into(), None)
    }

    /// The inputs, without those that have an initializer.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The function that a node calls, if the file defines one.
    pub(crate) fn function(&self, node: &NodeProto) -> Option<&FunctionProto> {
        self.functions.get(&[&node.domain, &node.op_type, &node.overload].map(String::clone))
    }

    fn read(bytes: Bytes, path: Option<&Path>) -> Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let proto = file::decode(bytes, path)?;
        let graph = proto.graph.ok_or_else(|| error!(Invalid, "it is cut off or no ONNX model: it has no graph"))?;
        ensure!(!proto.opset_import.is_empty(), "it is cut off or no ONNX model: it imports no opset");
        let key = |function: &FunctionProto| [&function.domain, &function.name, &function.overload].map(String::clone);
        let mut model = Self {
            graph,
            opset: opset_among(&proto.opset_import)?.unwrap_or(limits::NEWEST_OPSET),
            functions: proto.functions.into_iter().map(|function| (key(&function), function)).collect(),
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        let mut survey = Survey::default();
        survey.graph(&model, &model.graph);
        let weights: HashSet<_> = model.graph.initializer.iter().map(|tensor| &tensor.name).collect();
        let inputs = survey.ports(model.graph.input.iter().filter(|input| !weights.contains(&input.name)), "input")?;
        let outputs = survey.ports(model.graph.output.iter(), "output")?;
        survey.verdict()?;
        (model.inputs, model.outputs) = (inputs, outputs);
        Ok(model)
    }
}

/// The version of ONNX's own operators, if they are imported.
pub(crate) fn opset_among(imports: &[OperatorSetId]) -> Result<Option<i64>> {
    let opset = imports.iter().find(|import| file::is_default_domain(&import.domain)).map(|import| import.version);
    let (oldest, newest) = (limits::OLDEST_OPSET, limits::NEWEST_OPSET);
    match opset {
        Some(opset) if !(oldest..=newest).contains(&opset) => {
            Err(error!(Unsupported, "it uses opset {opset}, and only {oldest} to {newest} are supported"))
        }
        _ => Ok(opset),
    }
}

/// All in a model that is not supported.
#[derive(Default)]
struct Survey<'m> {
    operators: BTreeSet<String>,
    others: BTreeSet<String>,
    called: HashSet<[&'m str; 3]>,
}

impl<'m> Survey<'m> {
    fn graph(&mut self, model: &'m Model, graph: &'m GraphProto) {
        let mut bodies = vec![self.body_of(graph)];
        while let Some(nodes) = bodies.pop() {
            for node in nodes {
                for attribute in &node.attribute {
                    attribute.t.iter().for_each(|tensor| self.element_type(tensor.data_type));
                    bodies.extend(attribute.g.as_deref().map(|graph| self.body_of(graph)));
                }
                if let Some(operator) = operators::find(node) {
                    let unknown = node.attribute.iter().map(|it| &it.name).filter(|name| !operator.knows(name));
                    let refusal = |name| format!("the attribute {name:?} of {} is not supported", node.op_type);
                    self.others.extend(unknown.map(refusal));
                    continue;
                }
                match model.function(node) {
                    Some(function) if self.called.insert([&node.domain, &node.op_type, &node.overload]) => {
                        bodies.push(&function.node)
                    }
                    Some(_) => {}
                    None if file::is_default_domain(&node.domain) => _ = self.operators.insert(node.op_type.clone()),
                    None => _ = self.operators.insert(format!("{}.{}", node.domain, node.op_type)),
                }
            }
        }
    }

    fn body_of(&mut self, graph: &'m GraphProto) -> &'m [NodeProto] {
        graph.initializer.iter().for_each(|tensor| self.element_type(tensor.data_type));
        self.others.extend(graph.sparse_initializer.first().map(|_| "sparse initializers are not supported".into()));
        &graph.node
    }

    fn element_type(&mut self, code: i32) {
        self.others.extend(ElementType::from_code(code.into()).err().map(|why| why.to_string()));
    }

    fn ports(&mut self, declared: impl Iterator<Item = &'m ValueInfoProto>, role: &str) -> Result<Vec<Port>> {
        let mut ports = Vec::new();
        for info in declared {
            match Port::declared_by(info).at(|| format!("{role} {:?}", info.name)) {
                Ok(port) => ports.push(port),
                Err(why) if why.kind() == ErrorKind::Unsupported => _ = self.others.insert(why.to_string()),
                Err(why) => return Err(why),
            }
        }
        Ok(ports)
    }

    fn verdict(self) -> Result<()> {
        let names = Vec::from_iter(self.operators.iter().map(|name| name.escape_debug().to_string()));
        let operators = (!names.is_empty()).then(|| format!("these operators are not supported: {}", names.join(", ")));
        let reasons = Vec::from_iter(operators.into_iter().chain(self.others));
        ensure!(reasons.is_empty(), Unsupported, "{}", reasons.join("; "));
        Ok(())
    }
}

impl Port {
    fn declared_by(info: &ValueInfoProto) -> Result<Self> {
        let declared = info.r#type.as_ref().ok_or_else(|| error!(Invalid, "it has no type"))?.tensor_type.as_ref();
        let declared =
            declared.ok_or_else(|| error!(Unsupported, "sequences, maps and optionals are not supported"))?;
        let dimension = |dim: &file::proto::DimensionProto| match dim.dim_value.map(usize::try_from) {
            Some(Ok(size)) => Dimension::Fixed(size),
            _ if dim.dim_param.is_empty() => Dimension::Unnamed,
            _ => Dimension::Named(dim.dim_param.clone()),
        };
        Ok(Self {
            name: info.name.clone(),
            element_type: ElementType::from_code(declared.elem_type.into())?,
            shape: declared.shape.as_ref().map(|shape| shape.dim.iter().map(dimension).collect()),
        })
    }

    /// Checks the type and the shape of a tensor that is given for it.
    #[doc(hidden)]
    pub fn check(&self, element_type: ElementType, shape: &[usize]) -> Result<()> {
        let allows = |(own, &size): (&Dimension, &usize)| !matches!(own, &Dimension::Fixed(fixed) if fixed != size);
        let fits = self.shape.as_ref().is_none_or(|own| own.len() == shape.len() && own.iter().zip(shape).all(allows));
        ensure!(fits && element_type == self.element_type, "input {self} is given {element_type} {shape:?}");
        Ok(())
    }
}

/// As in `"pixels": float32 [batch, 3, ?, ?]`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = |size: &Dimension| match size {
            Dimension::Fixed(size) => size.to_string(),
            Dimension::Named(name) => name.escape_debug().to_string(),
            Dimension::Unnamed => "?".into(),
        };
        write!(f, "{:?}: {}", self.name, self.element_type)?;
        self.shape.iter().try_for_each(|shape| write!(f, " [{}]", Vec::from_iter(shape.iter().map(size)).join(", ")))
    }
}
