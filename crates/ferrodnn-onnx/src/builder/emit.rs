//! From values to a graph.

use std::collections::HashMap;
use std::ptr;

use ferrodnn_graph::ops::{self, PointwiseMode};
use ferrodnn_graph::{DataType, Graph, Op, Place, Result, Scalar, Tensor, TensorId, error};

use super::{Builder, Constant, Source, Step, Value};
use crate::ElementType;
use crate::sizes::{Dim, fixed, hints, volume};

/// A graph, and what its inputs and outputs stand for. All of those are row-major, and a scalar has dims `[1]`.
#[derive(Clone, Debug)]
pub struct Program {
    /// It has no nodes if no output has elements.
    pub graph: Graph,
    /// The inputs that never change.
    pub constants: Vec<(TensorId, Constant)>,
    /// The other inputs, each with its number among the model's.
    pub inputs: Vec<(TensorId, usize)>,
    /// The outputs that have elements, each with its number.
    pub outputs: Vec<(TensorId, usize)>,
}

pub(super) struct Emitter<'b> {
    program: Program,
    keeps_formulas: bool,
    /// By the id of each value.
    tensors: HashMap<TensorId, TensorId>,
    results: HashMap<*const Step<'b>, Vec<TensorId>>,
}

impl<'b> Builder<'b> {
    /// The program that computes these outputs, whose formulas use these named sizes.
    pub fn finish(&'b self, outputs: &[Value<'b>], names: &[&str], sizes: &[(String, i64)]) -> Result<Program> {
        self.fold_constants(outputs)?;
        let mut emitter = Emitter { keeps_formulas: true, ..Emitter::at_present_sizes() };
        sizes.iter().try_for_each(|(name, value)| emitter.program.graph.name_size(name, *value))?;
        emitter.emit(self, outputs, names)
    }
}

impl<'b> Emitter<'b> {
    pub fn at_present_sizes() -> Self {
        let graph = Graph::new(DataType::Float);
        let program = Program { graph, constants: Vec::new(), inputs: Vec::new(), outputs: Vec::new() };
        Self { program, keeps_formulas: false, tensors: HashMap::new(), results: HashMap::new() }
    }

    /// `names` are those of the outputs, if they have any.
    pub fn emit(mut self, builder: &'b Builder<'b>, outputs: &[Value<'b>], names: &[&str]) -> Result<Program> {
        let filled = Vec::from_iter(outputs.iter().copied().filter(|output| !output.is_empty()));
        for value in builder.behind(&filled, |_| true) {
            let (id, name) = (self.tensor(value)?, value.name.get());
            if !name.is_empty() && (!names.contains(&name) || matches!(value.source, Source::Input(_))) {
                self.program.graph[id].name = name.into();
            }
            self.tensors.insert(value.id, id);
        }
        for (number, output) in outputs.iter().enumerate().filter(|(_, output)| !output.is_empty()) {
            let mut id = self.tensors[&output.id];
            // A view keeps the strides of what it shows, which later nodes may rely on.
            if !self.program.graph[id].is_virtual || matches!(output.producer(), Some((Op::View(_), _))) {
                id = self.program.graph.pointwise(PointwiseMode::Identity, [id]);
            }
            let tensor = self.program.graph.output(id);
            tensor.data_type = Some(output.ty.carrier());
            names.get(number).into_iter().for_each(|&name| tensor.name = name.into());
            self.set_dims(id, &output.shape)?;
            let strides = Vec::from_iter(
                (0..output.rank().max(1)).map(|axis| volume(output.shape.get(axis + 1..).unwrap_or(&[]))),
            );
            self.program.graph[id].strides = hints(&strides);
            self.vary(&strides, |axis| Place::Stride(id, axis))?;
            self.program.outputs.push((id, number));
        }
        Ok(self.program)
    }

    fn tensor(&mut self, value: Value<'b>) -> Result<TensorId> {
        if let Some(constant) = value.known() {
            return Ok(self.constant(value, constant.clone()));
        }
        match &value.source {
            &Source::Input(number) => {
                let id = self.program.graph.tensor(Tensor::default().data_type(value.ty.carrier()));
                self.program.inputs.push((id, number));
                self.set_dims(id, &value.shape).map(|()| id)
            }
            &Source::Number(number) => Ok(self.scalar(value.ty, value.rank(), Scalar::Float(number))),
            Source::Integers(integers) => self.integers(value, integers),
            &Source::Step(step, position) => {
                if !self.results.contains_key(&ptr::from_ref(step)) {
                    let results = self.node(step)?;
                    self.results.insert(step, results);
                }
                Ok(self.results[&ptr::from_ref(step)][position])
            }
            Source::Stored(_) | Source::Sequence(_) => Err(error!(Invalid, "a sequence is no tensor")),
        }
    }

    fn constant(&mut self, value: Value<'b>, constant: Constant) -> TensorId {
        let carrier = value.ty.carrier();
        if value.volume().hint() == 1 {
            return self.scalar(value.ty, value.rank(), Scalar::read(carrier, &constant.bytes, 0));
        }
        let id = self.program.graph.tensor(Tensor::new(fixed(&value.shape)).data_type(carrier));
        self.program.constants.push((id, constant));
        id
    }

    fn scalar(&mut self, ty: ElementType, rank: usize, value: Scalar) -> TensorId {
        let is_exact = value.rounded(ty.carrier()) == value || value.as_f64().is_nan();
        let carrier = if is_exact && ty != ElementType::Float8E8M0 { ty.carrier() } else { DataType::Double };
        let mut tensor = Tensor::new(vec![1; rank.max(1)]).data_type(carrier);
        tensor.value = Some(value);
        self.program.graph.tensor(tensor)
    }

    fn integers(&mut self, value: Value<'b>, integers: &[Dim<'b>]) -> Result<TensorId> {
        if integers.iter().all(|integer| integer.formula().is_none()) {
            let bytes = value.ty.carrying(integers.iter().map(|integer| Scalar::Int(integer.hint())));
            return Ok(self.constant(value, Constant::new(bytes)));
        }
        let mut scalars = Vec::new();
        for &integer in integers {
            let id = self.scalar(value.ty, value.rank(), Scalar::Int(integer.hint()));
            self.vary(&[integer], |_| Place::Value(id))?;
            scalars.push(id);
        }
        if let [only] = scalars[..] {
            return Ok(only);
        }
        let joined = self.program.graph.add(ops::concat(scalars, 0)).y;
        Ok(self.program.graph.add(ops::view(joined).shape(fixed(&value.shape))).y)
    }

    fn node(&mut self, step: &Step<'b>) -> Result<Vec<TensorId>> {
        let connected = step.op.values().into_iter().map(|field| field.map(|id| *self.tensors.get(&id).unwrap_or(&id)));
        let graph = &mut self.program.graph;
        let (position, op) = (graph.nodes().len(), graph.add(step.op.with_values(connected.collect())));
        let mut types = step.inputs.iter().map(|input| input.ty).chain(step.results.iter().map(|result| result.0));
        let node = &mut graph.nodes_mut()[position];
        node.name = step.node.into();
        node.compute_data_type = types.any(|ty| ty == ElementType::Double).then_some(DataType::Double);
        for (name, dims) in &step.attributes {
            self.vary(dims, |entry| Place::Attribute(position, name, entry))?;
        }
        let needs_dims = match &op {
            Op::Pointwise(op) => op.mode == PointwiseMode::Identity,
            _ => matches!(op, Op::Reduction(_) | Op::Arange(_) | Op::ConvDgrad(_) | Op::Resize(_)),
        };
        for (id, (ty, shape)) in op.outputs().into_iter().zip(&step.results) {
            self.program.graph[id].data_type = Some(ty.carrier());
            if needs_dims {
                self.set_dims(id, shape)?;
            }
        }
        Ok(op.outputs())
    }

    fn set_dims(&mut self, id: TensorId, shape: &[Dim<'b>]) -> Result<()> {
        self.program.graph[id].dims = if shape.is_empty() { vec![1] } else { hints(shape) };
        self.vary(shape, |axis| Place::Dim(id, axis))
    }

    /// Gives numbers their formulas, or else ties the translation to their values.
    fn vary(&mut self, numbers: &[Dim<'b>], place: impl Fn(usize) -> Place) -> Result<()> {
        for (entry, number) in numbers.iter().enumerate() {
            match number.formula() {
                Some(formula) if self.keeps_formulas => self.program.graph.vary(place(entry), formula)?,
                _ => _ = number.get(),
            }
        }
        Ok(())
    }
}
