//! Walks the nodes of graphs and functions, and keeps the values that their names stand for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use ferrodnn_graph::{Context, Result, ensure, error};
use ferrodnn_ir::Digest;

use crate::builder::{Builder, Constant, Value};
use crate::file::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto};
use crate::model::opset_among;
use crate::node::{Attributes, Node, Surroundings};
use crate::{ElementType, Model, limits, operators};

pub struct Scope<'b> {
    model: &'b Model,
    builder: &'b Builder<'b>,
    opset: i64,
    /// An optional input of a function that the call leaves out has no value.
    values: RefCell<HashMap<&'b str, Option<Value<'b>>>>,
    /// The scope around a subgraph. A function sees nothing of its caller's.
    outer: Option<Rc<Self>>,
    /// Those of the call that it is in.
    attributes: Attributes<'b>,
    depth: usize,
}

impl<'b> Scope<'b> {
    pub fn new(model: &'b Model, builder: &'b Builder<'b>) -> Rc<Self> {
        let (values, attributes) = Default::default();
        Rc::new(Self { model, builder, opset: model.opset, values, outer: None, attributes, depth: 0 })
    }

    pub fn bind(&self, name: &'b str, value: Option<Value<'b>>) {
        value.filter(|value| value.name.get().is_empty()).inspect(|value| value.name.set(name));
        self.values.borrow_mut().insert(name, value);
    }

    /// The outputs of a graph whose inputs are bound.
    pub fn run_graph(self: &Rc<Self>, graph: &'b GraphProto) -> Result<Vec<Value<'b>>> {
        for tensor in &graph.initializer {
            self.bind(&tensor.name, Some(self.tensor(tensor)?));
        }
        self.run_nodes(&graph.node)?;
        let output = |name| self.find(name)?.ok_or_else(|| error!(Invalid, "output {name:?} has no value"));
        graph.output.iter().map(|info| output(&info.name)).collect()
    }

    fn inner(&self, opset: i64, outer: Option<Rc<Self>>, attributes: Attributes<'b>) -> Result<Rc<Self>> {
        let (depth, limit) = (self.depth + 1, limits::NESTING);
        ensure!(depth <= limit, Unsupported, "subgraphs and functions nest deeper than the limit of {limit}");
        self.builder.check()?;
        Ok(Rc::new(Self { opset, values: RefCell::default(), outer, attributes, depth, ..*self }))
    }

    fn find(&self, name: &str) -> Result<Option<Value<'b>>> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer.as_deref());
        let found = if name.is_empty() {
            Some(None)
        } else {
            scopes.find_map(|scope| scope.values.borrow().get(name).copied())
        };
        found.ok_or_else(|| error!(Invalid, "nothing before it defines {name:?}"))
    }

    fn run_nodes(self: &Rc<Self>, nodes: &'b [NodeProto]) -> Result<()> {
        nodes.iter().try_for_each(|node| self.run_node(node).at(|| node.label()))
    }

    fn run_node(self: &Rc<Self>, proto: &'b NodeProto) -> Result<()> {
        let inputs = proto.input.iter().map(|name| self.find(name)).collect::<Result<Vec<_>>>()?;
        let attributes = self.attributes_of(proto)?;
        self.builder.node.set(proto.title());
        let outputs = match (operators::find(proto), self.model.function(proto)) {
            (Some(operator), _) => Node::new(self.clone(), proto, inputs, attributes).translate(operator.rule),
            (None, Some(function)) => self.call(function, &inputs, attributes),
            (None, None) => Err(error!(Unsupported, "the operator is not supported")),
        };
        // A mistake that the builder has kept came first, and may have caused the other.
        let outputs = self.builder.check().and(outputs)?;
        for (position, name) in proto.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let output =
                outputs.get(position).ok_or_else(|| error!(Unsupported, "its output {position} is not supported"));
            self.bind(name, Some(*output?));
        }
        Ok(())
    }

    /// With those of the enclosing call in the place of references to them.
    fn attributes_of(&self, node: &'b NodeProto) -> Result<Attributes<'b>> {
        let referent = |own: &'b AttributeProto| self.attributes.iter().find(|(name, _)| *name == own.ref_attr_name);
        let mut attributes = Attributes::new();
        for own in &node.attribute {
            if own.ref_attr_name.is_empty() {
                attributes.push((&own.name, own));
            } else if let Some(&(name, given)) = referent(own) {
                ensure!(given.g.is_none(), Unsupported, "the graph {name:?} cannot be passed to a function");
                attributes.push((&own.name, given));
            }
        }
        Ok(attributes)
    }

    fn call(
        &self,
        function: &'b FunctionProto,
        inputs: &[Option<Value<'b>>],
        mut attributes: Attributes<'b>,
    ) -> Result<Vec<Value<'b>>> {
        ensure!(inputs.len() <= function.input.len(), "its function takes {} inputs", function.input.len());
        attributes.extend(function.attribute_proto.iter().map(|default| (default.name.as_str(), default)));
        let scope = self.inner(opset_among(&function.opset_import)?.unwrap_or(self.opset), None, attributes)?;
        for (position, name) in function.input.iter().enumerate() {
            scope.bind(name, inputs.get(position).copied().flatten());
        }
        scope.run_nodes(&function.node)?;
        let output = |name| scope.find(name)?.ok_or_else(|| error!(Invalid, "output {name:?} has no value"));
        function.output.iter().map(|name| output(name)).collect()
    }
}

impl<'b> Surroundings<'b> for Scope<'b> {
    fn builder(&self) -> &'b Builder<'b> {
        self.builder
    }

    fn opset(&self) -> i64 {
        self.opset
    }

    fn run_subgraph(self: Rc<Self>, graph: &'b GraphProto, inputs: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
        let (wanted, given) = (graph.input.len(), inputs.len());
        ensure!(wanted == given, "its subgraph has {wanted} inputs, but is given {given}");
        let scope = self.inner(self.opset, Some(self.clone()), self.attributes.clone())?;
        graph.input.iter().zip(inputs).for_each(|(info, &value)| scope.bind(&info.name, Some(value)));
        let node = self.builder.node.get();
        scope.run_graph(graph).inspect(|_| self.builder.node.set(node))
    }

    fn tensor(&self, tensor: &TensorProto) -> Result<Value<'b>> {
        // Where the bytes lie tells them from all others as well as a hash would, and leaves their pages unread.
        let digest = Digest(u128::from(self.model.serial) << 64 | tensor.raw_data.as_ptr().addr() as u128);
        let constant = Constant { bytes: tensor.raw_data.clone(), digest };
        Ok(self.builder.stored(ElementType::from_code(tensor.data_type.into())?, &tensor.dims, constant))
    }
}
