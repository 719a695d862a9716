//! A body over a vector of neighbouring points.
//!
//! A thread's loads go into a struct of packed operands first, so that a template can have many in flight, and a loop
//! over the vector then computes the values and stores the results. A gather needs a value first, so it loads in that loop.

use ferrodnn_ir::{Body, Op, Precision, Store, Type, Unary, ValueId, View};

use super::expression::real_type;
use super::expression::{binary, constant, exact_values, is_only_a_term, unary, value_type};
use crate::buffers::Buffers;
use crate::kernel::{FieldValue, KernelBuilder, append, codec};
use crate::target::ACCESS_BYTES;

const MOST_VECTOR: usize = 8;

/// The parameters that generated functions start with.
pub(super) const POINT: &str = "const Params& p, const Index* at";

/// A body whose points are taken `vector` at a time along `axis`.
#[derive(Clone, Copy)]
pub(crate) struct Vectorized<'a> {
    pub body: &'a Body,
    pub axis: usize,
    pub vector: usize,
    /// Starts the names of its fields, so that one kernel can have several bodies.
    prefix: &'a str,
    /// Whether reductions combine the points of a vector.
    pub(super) is_along_rows: bool,
    buffers: &'a Buffers,
}

impl<'a> Vectorized<'a> {
    /// With the longest vector that divides `run` and suits every access along the axis.
    pub fn new(body: &'a Body, axis: usize, run: usize, buffers: &'a Buffers) -> Self {
        let loads = body.ops.iter().filter(|op| !matches!(op, Op::LoadBlock(..))).filter_map(Op::view);
        let accesses = loads.chain(body.stores.iter().map(|store| &store.view));
        let contiguous: Vec<_> = accesses.filter(|view| view.strides[axis] == 1).collect();
        let filling = contiguous.iter().map(|view| 8 * ACCESS_BYTES / view.data_type.bits()).max().unwrap_or(1);
        let most = filling.min(if body.precision() == Precision::Single { MOST_VECTOR } else { MOST_VECTOR / 2 });
        let suits = |vector: usize| {
            let cuts_block = |op: &Op| matches!(op, Op::LoadBlock(_, block) if block[axis] > 1 && !block[axis].is_multiple_of(vector));
            run.is_multiple_of(vector)
                && !body.ops.iter().any(cuts_block)
                && contiguous.iter().all(|view| buffers.is_aligned(view, axis, vector))
        };
        Self { body, axis, vector: longest_run(most, suits), prefix: "", is_along_rows: false, buffers }
    }

    pub(super) fn along_rows(self, is_along_rows: bool) -> Self {
        Self { is_along_rows, ..self }
    }

    pub fn prefixed(self, prefix: &'a str) -> Self {
        Self { prefix, ..self }
    }

    /// The registers that one vector's operands take, for the loads that are `chosen`.
    pub fn operand_registers(&self, chosen: impl Fn(ValueId) -> bool) -> usize {
        let loads = self.loads().filter(|&(value, _)| chosen(value));
        loads.map(|(value, view)| view.data_type.bytes(self.count(value)).div_ceil(4)).sum()
    }

    /// Defines `Operands`, `fetch` and `finish` for a body without reductions.
    pub fn define_map(&self, kernel: &mut KernelBuilder) {
        self.declare(kernel);
        let stores: Vec<_> = self.body.stores.iter().collect();
        let statements = self.statements(&stores, &[], &|_| "operands");
        kernel.code(&self.fetch("Operands", "fetch", |_| true)).code(&format!(
            "DEVICE void finish({POINT}, const Operands& operands, const Real (*accumulators)[VECTOR]) {{\n{statements}}}\n"
        ));
    }

    /// The calls that prefetch the loads which have a different element at every point.
    pub fn prefetches(&self) -> String {
        let whole = self.loads().filter(|(_, view)| view.strides[self.axis] == 1 && view.distinct() == view.volume());
        whole.map(|(value, _)| format!("  p.{}.prefetch(at);\n", self.input_name(value))).collect()
    }

    /// Defines a struct with `Operands`, `fetch` and `compute`, which gives what the body's one store would write.
    pub fn define_formula(&self, kernel: &mut KernelBuilder, name: &str) {
        self.declare_inputs(kernel);
        let result = self.body.stores[0].value;
        let statements = self.statements(&[], &[(result, format!("values[i] = v{result};"))], &|_| "operands");
        let (fetch, vector) = (self.fetch("Operands", "fetch", |_| true), self.vector);
        kernel.code(&format!(
            "struct {name} {{\n{fetch}static DEVICE void compute({POINT}, const Operands& operands,\n\
             const Real (*accumulators)[{vector}], Real* values) {{\n{statements}}}\n}};\n"
        ));
    }

    pub(super) fn declare(&self, kernel: &mut KernelBuilder) {
        kernel.alias("Real", real_type(self.body.precision()));
        kernel.constant("RANK", self.body.stores[0].view.dims.len()).constant("VECTOR", self.vector);
        self.declare_inputs(kernel);
        for store in self.body.stores.iter().filter(|store| !store.across_rows) {
            kernel.field(&self.output_name(store), &store.view);
        }
    }

    pub(super) fn declare_inputs(&self, kernel: &mut KernelBuilder) {
        for (value, op) in self.body.ops.iter().enumerate() {
            let field = match op {
                Op::Load(view) | Op::LoadBlock(view, _) => Some(view.into()),
                Op::Gather { view, reach, .. } => {
                    kernel.field(&format!("{}_reach", self.input_name(value)), *reach);
                    Some(view.into())
                }
                Op::Index(weights) => {
                    Some(FieldValue::array(weights.iter().map(|&weight| FieldValue::Long(weight as i64))))
                }
                &Op::Constant(own, scalar) => Some(constant(own, scalar)),
                _ => None,
            };
            if let Some(field) = field {
                kernel.field(&self.input_name(value), field);
            }
        }
    }

    fn input_name(&self, value: ValueId) -> String {
        format!("{}in{value}", self.prefix)
    }

    fn output_name(&self, store: &Store) -> String {
        format!("out{}", self.body.stores.iter().position(|own| own == store).expect("the store is the body's"))
    }

    fn loads(&self) -> impl Iterator<Item = (ValueId, &'a View)> + use<'a> {
        let fetched = self.body.ops.iter().enumerate().filter(|(_, op)| !matches!(op, Op::Gather { .. }));
        fetched.filter_map(|(value, op)| Some((value, op.view()?)))
    }

    /// How many different elements a load gives one vector.
    fn count(&self, value: ValueId) -> usize {
        match &self.body.ops[value] {
            Op::LoadBlock(_, block) if block[self.axis] > 1 => 1,
            op if op.strides().is_some_and(|strides| strides[self.axis] == 0) => 1,
            _ => self.vector,
        }
    }

    /// A call of a view's `read` or `write`, up to its first argument.
    /// Axes of stride 0 are left out of the position, so that the compiler sees which loads repeat.
    fn access(&self, field: &str, method: &str, view: &View, count: usize, block: Option<&[usize]>) -> String {
        let (mut call, contiguous) = (text(), self.buffers.is_aligned(view, self.axis, count));
        append!(call, "p.{field}.{method}<{count}, {}, {contiguous}>(p.{field}.offset", self.axis);
        for axis in (0..view.dims.len()).filter(|&axis| view.strides[axis] != 0) {
            append!(call, " + at[{axis}]");
            if let Some(size) = block.map(|block| block[axis]).filter(|&size| size > 1) {
                append!(call, " / {size}");
            }
            if axis != self.axis || view.strides[axis] != 1 {
                append!(call, " * p.{field}.strides[{axis}]");
            }
        }
        call
    }

    /// A struct of the `chosen` loads, and the function that fills it.
    pub(super) fn fetch(&self, struct_name: &str, function: &str, chosen: impl Fn(ValueId) -> bool) -> String {
        let (mut members, mut reads) = (text(), text());
        for (value, view) in self.loads().filter(|&(value, _)| chosen(value)) {
            let block = if let Op::LoadBlock(_, block) = &self.body.ops[value] { Some(&block[..]) } else { None };
            append!(members, "  Packed<{}, {}> v{value};\n", codec(view.data_type), self.count(value));
            append!(reads, "    {}),\n", self.access(&self.input_name(value), "read", view, self.count(value), block));
        }
        format!(
            "struct {struct_name} {{\n{members}}};\n\
             static DEVICE {struct_name} {function}({POINT}) {{\n  return {{\n{reads}  }};\n}}\n"
        )
    }

    /// The call that gathers `count` elements from point `i` of the vector on.
    fn gather(&self, value: ValueId, count: usize) -> String {
        let Op::Gather { view, offset, .. } = &self.body.ops[value] else { unreachable!("the value is a gather") };
        let field = self.input_name(value);
        let along = if view.strides[self.axis] == 0 {
            String::new()
        } else {
            format!(" + i * p.{field}.strides[{}]", self.axis)
        };
        format!("{}{along}, v{offset}, p.{field}_reach)", self.access(&field, "read_at", view, count, None))
    }

    /// A value at point `i` of the vector. A load finds its operand in `holder`.
    fn formula(&self, value: ValueId, exact: bool, holder: &str) -> String {
        let (kind, field) = (self.body.kind(value), || format!("p.{}in{value}", self.prefix));
        match self.body.ops[value] {
            Op::Constant(..) => field(),
            Op::Load(_) | Op::LoadBlock(..) => format!("{holder}.v{value}[i % {}]", self.count(value)),
            Op::Gather { .. } => format!("{}.at[0]", self.gather(value, 1)),
            Op::Index(ref weights) => {
                let field = field();
                let offsets = (0..weights.len()).map(|axis| format!(" + at[{axis}] * {field}[{axis}]"));
                format!("i * {field}[{}]{}", self.axis, offsets.collect::<String>())
            }
            Op::Accumulator(_, number) => format!("accumulators[{number}][i]"),
            Op::Unary(Unary::Erf, x) if !exact && is_only_a_term(self.body, value) => {
                format!("approximate_erf_term(v{x})")
            }
            Op::Unary(function, x) => format!("{}(v{x})", unary(function, kind, exact)),
            Op::Binary(function, x, y) => binary(function, self.body.kind(x), exact, x, y),
            Op::Select(condition, x, y) => format!("v{condition} ? v{x} : v{y}"),
            Op::MulAdd(x, y, z) => format!("fma(v{x}, v{y}, v{z})"),
            Op::Cast(Type::Bool, x) => format!("v{x} != 0"),
            Op::Cast(Type::I64, x) => format!("rounded<Int64>(v{x})"),
            Op::Cast(Type::F32 | Type::F64, x) => format!("v{x}"),
            Op::Wrap(data_type, x) => format!("{}::decode(v{x})", codec(data_type)),
            Op::Round(data_type, x) => format!("rounded<{}>(v{x})", codec(data_type)),
            Op::RoundUp(data_type, x) => format!("{}::round_up(v{x})", codec(data_type)),
            Op::Uniform(seed, offset, counter) => format!("uniform(v{seed}, v{offset}, v{counter})"),
            Op::Reduce(..) => format!("reducers.v{value}[i % SLOTS].value()"),
        }
    }

    /// Computes a vector, makes the `stores`, and runs each of `uses`, a statement about a value, at every point.
    /// `holder` names the struct that has a load's operand.
    pub(super) fn statements(
        &self,
        stores: &[&Store],
        uses: &[(ValueId, String)],
        holder: &dyn Fn(ValueId) -> &'a str,
    ) -> String {
        let body = self.body;
        let roots = stores.iter().map(|store| store.value).chain(uses.iter().map(|(value, _)| *value));
        let needed = body.needs(roots, |value| matches!(body.ops[value], Op::Reduce(..)));
        let exact = exact_values(body);

        // What is the same at every point is computed once, at the first.
        let varies = body.propagate(|op, varies| match op {
            Op::Reduce(..) => !self.is_along_rows,
            Op::LoadBlock(view, block) => view.strides[self.axis] != 0 && block[self.axis] == 1,
            Op::Accumulator(..) => true,
            _ => op.strides().is_some_and(|strides| strides[self.axis] != 0) || op.operands().any(|x| varies[x]),
        });

        let (mut before, mut inside, mut after) = (text() + "  const int i = 0;\n", text(), text());
        for value in (0..body.ops.len()).filter(|&value| needed[value]) {
            let formula = match body.ops[value] {
                Op::Gather { offset, .. } if varies[value] && !varies[offset] => {
                    append!(before, "    const auto run{value} = {};\n", self.gather(value, self.vector));
                    format!("run{value}.at[i]")
                }
                _ => self.formula(value, exact[value], holder(value)),
            };
            append!(
                *if varies[value] { &mut inside } else { &mut before },
                "    const {} v{value} = {formula};\n",
                value_type(body.type_of(value))
            );
        }
        for store in stores {
            let name = self.output_name(store);
            let count = if store.view.strides[self.axis] == 0 { 1 } else { self.vector };
            append!(before, "  {} {name}[{}];\n", value_type(body.type_of(store.value)), self.vector);
            append!(inside, "    {name}[i] = v{};\n", store.value);
            append!(after, "  {}, {name});\n", self.access(&name, "write", &store.view, count, None));
        }
        inside.extend(uses.iter().map(|(_, statement)| format!("    {statement}\n")));
        format!("{before}  UNROLL for (int i = 0; i < {}; i++) {{\n{inside}  }}\n{after}", self.vector)
    }
}

/// An empty string that seldom has to grow.
fn text() -> String {
    String::with_capacity(1000)
}

/// The greatest power of two up to `most` that `suits`, or else 1.
pub(crate) fn longest_run(most: usize, suits: impl Fn(usize) -> bool) -> usize {
    (1..=most.max(1).ilog2()).rev().map(|bits| 1 << bits).find(|&run| suits(run)).unwrap_or(1)
}
