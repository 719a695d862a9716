//! A node as its operator's rule sees it.

use std::cell::Cell;
use std::rc::Rc;

use ferrodnn_graph::{Error, Result, axes_among, ensure, error};

use crate::builder::{Builder, Source, Value};
use crate::file::proto::{AttributeProto, AttributeType, GraphProto, NodeProto, TensorProto};
use crate::sizes::{Dim, fixed};
use crate::{ElementType, limits};

/// By name. The first of a name counts.
pub type Attributes<'b> = Vec<(&'b str, &'b AttributeProto)>;

/// What gives the outputs of an operator's node.
#[derive(Clone, Copy)]
pub enum Rule {
    /// It is given the first input, to whose type its one output is cast.
    Like(for<'b> fn(&Node<'b>, Value<'b>) -> Result<Value<'b>>),
    /// It has one output.
    One(for<'b> fn(&Node<'b>) -> Result<Value<'b>>),
    Many(for<'b> fn(&Node<'b>) -> Result<Vec<Value<'b>>>),
}

/// The graph or the function that a node is in.
pub trait Surroundings<'b> {
    fn builder(&self) -> &'b Builder<'b>;

    fn opset(&self) -> i64;

    fn tensor(&self, tensor: &TensorProto) -> Result<Value<'b>>;

    /// The outputs of a graph that sees the names around the node.
    fn run_subgraph(self: Rc<Self>, graph: &'b GraphProto, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>>;
}

/// It notes which inputs the rule reads. Any other might change the result, so the node is then refused.
pub struct Node<'b> {
    pub builder: &'b Builder<'b>,
    pub opset: i64,
    scope: Rc<dyn Surroundings<'b> + 'b>,
    proto: &'b NodeProto,
    inputs: Vec<(Option<Value<'b>>, Cell<bool>)>,
    attributes: Attributes<'b>,
}

impl<'b> Node<'b> {
    pub fn new(
        scope: Rc<dyn Surroundings<'b> + 'b>,
        proto: &'b NodeProto,
        inputs: Vec<Option<Value<'b>>>,
        attributes: Attributes<'b>,
    ) -> Self {
        Self {
            builder: scope.builder(),
            opset: scope.opset(),
            scope,
            proto,
            inputs: inputs.into_iter().map(|input| (input, Cell::new(input.is_none()))).collect(),
            attributes,
        }
    }

    pub fn translate(&self, rule: Rule) -> Result<Vec<Value<'b>>> {
        let outputs = match rule {
            Rule::Like(rule) => self.input(0).and_then(|x| Ok(vec![rule(self, x)?.cast(x.ty)])),
            Rule::One(rule) => rule(self).map(|output| vec![output]),
            Rule::Many(rule) => rule(self),
        }?;
        match self.inputs.iter().position(|(_, is_read)| !is_read.get()) {
            Some(position) => Err(error!(Unsupported, "its input {position} is not supported")),
            None => Ok(outputs),
        }
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    pub fn wants(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    /// A tensor or a sequence, if one is connected.
    pub fn any(&self, position: usize) -> Option<Value<'b>> {
        self.inputs.get(position).and_then(|(input, is_read)| {
            is_read.set(true);
            *input
        })
    }

    pub fn optional(&self, position: usize) -> Result<Option<Value<'b>>> {
        let input = self.any(position);
        let is_sequence = input.is_some_and(|input| matches!(input.source, Source::Sequence(_)));
        ensure!(!is_sequence, "its input {position} is a sequence, but must be a tensor");
        Ok(input)
    }

    /// An optional input for which exporters also write a tensor without elements.
    pub fn filled(&self, position: usize) -> Result<Option<Value<'b>>> {
        Ok(self.optional(position)?.filter(|input| !input.is_empty()))
    }

    pub fn input(&self, position: usize) -> Result<Value<'b>> {
        self.optional(position)?.ok_or_else(|| error!(Invalid, "its input {position} is missing"))
    }

    /// An input that must have the type of the first.
    pub fn alike(&self, position: usize) -> Result<Value<'b>> {
        let (first, input) = (self.input(0)?, self.input(position)?);
        ensure!(first.ty == input.ty, "its input 0 is {}, but its input {position} is {}", first.ty, input.ty);
        Ok(input)
    }

    /// One or more tensors of one type.
    pub fn all_alike(&self) -> Result<Vec<Value<'b>>> {
        (0..self.inputs.len().max(1)).map(|position| self.alike(position)).collect()
    }

    /// Tensors or sequences, from a position on.
    pub fn rest(&self, first: usize) -> Result<Vec<Value<'b>>> {
        let input = |position| self.any(position).ok_or_else(|| error!(Invalid, "its input {position} is missing"));
        (first..self.inputs.len()).map(input).collect()
    }

    pub fn sequence(&self, position: usize) -> Result<Vec<Value<'b>>> {
        match self.any(position).as_ref().map(|input| &input.source) {
            Some(Source::Sequence(tensors)) => Ok(tensors.clone()),
            _ => Err(error!(Invalid, "its input {position} must be a sequence")),
        }
    }

    /// Integers that were an attribute in earlier opsets, and are an input in later ones.
    pub fn list(&self, name: &str, position: usize) -> Result<Option<Vec<Dim<'b>>>> {
        match self.ints(name)? {
            Some(list) => Ok(Some(list.iter().map(|&entry| entry.into()).collect())),
            None => self.optional(position)?.map(Value::integers).transpose(),
        }
    }

    /// The same for axes, of which there may be `rank`.
    pub fn axes(&self, position: usize, rank: usize) -> Result<Option<Vec<usize>>> {
        let among = |axes: Vec<Dim>| axes_among(&fixed(&axes), rank);
        self.list("axes", position)?.map(among).transpose()
    }

    /// The attribute `axis`, as one of those of `x`.
    pub fn axis(&self, x: Value<'b>, default: i64) -> Result<usize> {
        x.axis(self.int("axis", default)?)
    }

    fn attribute(&self, name: &str, kind: AttributeType) -> Result<Option<&'b AttributeProto>> {
        let found = self.attributes.iter().find(|(own, _)| *own == name).map(|&(_, attribute)| attribute);
        ensure!(found.is_none_or(|found| found.kind == kind as i32), "its attribute {name:?} must be of type {kind:?}");
        Ok(found)
    }

    pub fn optional_int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.attribute(name, AttributeType::Int)?.map(|attribute| attribute.i))
    }

    pub fn int(&self, name: &str, default: i64) -> Result<i64> {
        Ok(self.optional_int(name)?.unwrap_or(default))
    }

    pub fn required_int(&self, name: &str) -> Result<i64> {
        self.optional_int(name)?.ok_or_else(|| missing(name))
    }

    /// A count that must be given.
    pub fn positive(&self, name: &str) -> Result<i64> {
        let (count, most) = (self.required_int(name)?, ferrodnn_graph::limits::GEOMETRY);
        ensure!((1..=most).contains(&count), "its attribute {name:?} is {count}, but must be from 1 to {most}");
        Ok(count)
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.int(name, default.into())? != 0)
    }

    pub fn optional_float(&self, name: &str) -> Result<Option<f64>> {
        Ok(self.attribute(name, AttributeType::Float)?.map(|attribute| attribute.f.into()))
    }

    pub fn float(&self, name: &str, default: f32) -> Result<f64> {
        Ok(self.optional_float(name)?.unwrap_or(default.into()))
    }

    pub fn ints(&self, name: &str) -> Result<Option<&'b [i64]>> {
        Ok(self.attribute(name, AttributeType::Ints)?.map(|attribute| &attribute.ints[..]))
    }

    pub fn floats(&self, name: &str) -> Result<Option<&'b [f32]>> {
        Ok(self.attribute(name, AttributeType::Floats)?.map(|attribute| &attribute.floats[..]))
    }

    pub fn text(&self, name: &str, default: &'static str) -> Result<&'b str> {
        self.attribute(name, AttributeType::String)?.map_or(Ok(default), |attribute| utf8(&attribute.s))
    }

    pub fn texts(&self, name: &str) -> Result<Option<Vec<&'b str>>> {
        let texts = |attribute: &'b AttributeProto| attribute.strings.iter().map(|text| utf8(text)).collect();
        self.attribute(name, AttributeType::Strings)?.map(texts).transpose()
    }

    /// What the text of an attribute stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&'static str, T)]) -> Result<T> {
        let text = self.text(name, choices[0].0)?;
        let chosen = choices.iter().find(|(known, _)| *known == text).map(|&(_, choice)| choice);
        chosen.ok_or_else(|| error!(Unsupported, "its {name} {text:?} is not supported"))
    }

    /// Zero means none, too.
    pub fn element_type(&self, name: &str) -> Result<Option<ElementType>> {
        self.optional_int(name)?.filter(|&code| code != 0).map(ElementType::from_code).transpose()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Value<'b>>> {
        let tensor = self.attribute(name, AttributeType::Tensor)?.and_then(|attribute| attribute.t.as_deref());
        tensor.map(|tensor| self.scope.tensor(tensor)).transpose()
    }

    pub fn optional_graph(&self, name: &str) -> Result<Option<&'b GraphProto>> {
        Ok(self.attribute(name, AttributeType::Graph)?.and_then(|attribute| attribute.g.as_deref()))
    }

    pub fn graph(&self, name: &str) -> Result<&'b GraphProto> {
        self.optional_graph(name)?.ok_or_else(|| missing(name))
    }

    pub fn run(&self, graph: &'b GraphProto, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
        self.scope.clone().run_subgraph(graph, inputs)
    }
}

/// A number of steps to unroll, to which the translation is then tied.
pub fn unrolled(steps: Dim) -> Result<i64> {
    ensure!(steps.get() <= limits::STEPS, Unsupported, "it takes {steps:?} steps; the limit is {}", limits::STEPS);
    Ok(steps.get())
}

pub fn missing(name: &str) -> Error {
    error!(Invalid, "its {name} is missing")
}

fn utf8(text: &[u8]) -> Result<&str> {
    str::from_utf8(text).map_err(|_| error!(Invalid, "an attribute is not UTF-8"))
}
