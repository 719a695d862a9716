//! A model as a graph, and the inputs for which that is right.

use ferrodnn_graph::{Context, Result, ensure};

use crate::builder::{Argument, Builder, Source};
use crate::scope::Scope;
use crate::sizes::{Dim, Guards, Polynomial, Sizes};
use crate::{Dimension, Evaluator, Model, Program};

/// An axis of size 1 broadcasts, and is planned differently from any other.
const LEAST_NAMED: i64 = 2;

/// A model as a graph with named sizes.
#[derive(Debug)]
pub struct Translation {
    /// The graph, whose typical sizes are those of the arguments that it was made for.
    pub program: Program,
    inputs: Vec<Input>,
    /// For each named size, an input and an axis that have it.
    sources: Vec<(usize, usize)>,
    output_shapes: Vec<Vec<Polynomial>>,
    guards: Guards,
}

#[derive(Debug)]
struct Input {
    shape: Vec<Polynomial>,
    /// Its elements, if they have decided something.
    bytes: Option<Vec<u8>>,
}

/// A translation at the sizes of some arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// The value of each of the graph's named sizes.
    pub sizes: Vec<i64>,
    /// The shape of each of the model's outputs.
    pub output_shapes: Vec<Vec<usize>>,
}

impl Translation {
    /// `None` if the model must be translated again for these arguments.
    pub fn instance(&self, arguments: &[Argument]) -> Option<Instance> {
        let size = |&(input, axis): &(usize, usize)| Some(*arguments[input].shape.get(axis)? as i64);
        let sizes = self.sources.iter().map(size).collect::<Option<Vec<_>>>()?;
        let atoms = self.guards.admit(&sizes).filter(|_| sizes.iter().all(|&size| size >= LEAST_NAMED))?;
        let shape = |shape: &[Polynomial]| Vec::from_iter(shape.iter().map(|size| size.value(&atoms) as usize));
        let suits = |(input, argument): (&Input, &Argument)| {
            shape(&input.shape) == argument.shape
                && input.bytes.as_deref().is_none_or(|own| argument.bytes == Some(own))
        };
        let output_shapes = || self.output_shapes.iter().map(|own| shape(own)).collect();
        self.inputs.iter().zip(arguments).all(suits).then(|| Instance { output_shapes: output_shapes(), sizes })
    }
}

impl Model {
    /// Translates the model for an argument to each of its inputs.
    pub fn translate(&self, arguments: &[Argument], evaluator: &Evaluator) -> Result<Translation> {
        let sizes = Sizes::default();
        let builder = Builder::new(arguments, evaluator);
        let mut naming = Naming { sizes: &sizes, known: Vec::new() };
        let shapes =
            Vec::from_iter(self.inputs().iter().zip(arguments).enumerate().map(|(input, (port, argument))| {
                let declared = |axis: usize| port.shape.as_ref().map_or(&Dimension::Unnamed, |shape| &shape[axis]);
                let axes = argument.shape.iter().enumerate();
                Vec::from_iter(axes.map(|(axis, &size)| naming.dim(declared(axis), size as i64, (input, axis))))
            }));

        let scope = Scope::new(self, &builder);
        for (number, (port, shape)) in self.inputs().iter().zip(&shapes).enumerate() {
            scope.bind(&port.name, Some(builder.define(port.element_type, shape, Source::Input(number))));
            builder.check().at(|| format!("input {:?}", port.name))?;
        }
        let outputs = scope.run_graph(&self.graph)?;
        for (port, output) in self.outputs().iter().zip(&outputs) {
            let is_as_declared = output.ty == port.element_type && !matches!(output.source, Source::Sequence(_));
            ensure!(is_as_declared, "output {port} turns out to be {}", output.ty);
        }
        let names = Vec::from_iter(self.outputs().iter().map(|port| port.name.as_str()));
        let named = Vec::from_iter(naming.known.iter().map(|size| (size.name.clone(), size.dim.hint())));
        let mut program = builder.finish(&outputs, &names, &named)?;
        program.graph.name.clone_from(&self.graph.name);

        let polynomials = |shape: &[Dim]| Vec::from_iter(shape.iter().map(|size| size.polynomial()));
        let input = |(number, shape): (usize, &Vec<Dim>)| Input {
            shape: polynomials(shape),
            bytes: arguments[number].bytes.filter(|_| builder.deciding.borrow().contains(&number)).map(Vec::from),
        };
        Ok(Translation {
            program,
            inputs: shapes.iter().enumerate().map(input).collect(),
            sources: naming.known.iter().map(|size| size.source).collect(),
            output_shapes: outputs.iter().map(|output| polynomials(&output.shape)).collect(),
            guards: sizes.take_guards(),
        })
    }
}

/// Gives one named size to the axes that are declared alike and have the same size now. Exporters often use one name for
/// sizes that differ, so a name alone promises nothing.
struct Naming<'b> {
    sizes: &'b Sizes<'b>,
    known: Vec<NamedSize<'b>>,
}

struct NamedSize<'b> {
    declared: &'b Dimension,
    name: String,
    dim: Dim<'b>,
    source: (usize, usize),
}

impl<'b> Naming<'b> {
    fn dim(&mut self, declared: &'b Dimension, size: i64, source: (usize, usize)) -> Dim<'b> {
        if size < LEAST_NAMED || matches!(declared, Dimension::Fixed(_)) {
            return size.into();
        }
        if let Some(known) = self.known.iter().find(|known| known.declared == declared && known.dim.hint() == size) {
            return known.dim;
        }
        let name = format!("size{}", self.known.len());
        let dim = self.sizes.named(&name, size);
        self.known.push(NamedSize { declared, name, dim, source });
        dim
    }
}
