//! Computing values during translation. An engine does the work, so no operator has a second implementation.

use std::collections::BTreeMap;

use ferrodnn_graph::{Op, Result, Scalar, ensure, error};

use super::emit::Emitter;
use super::{Builder, Constant, Dependence, Program, Source, Value};
use crate::limits;
use crate::sizes::Dim;

/// Runs a program that has no inputs but its constants, and gives each output.
pub type Evaluator<'a> = dyn Fn(&Program) -> Result<Vec<Constant>> + 'a;

impl<'b> Value<'b> {
    /// Its elements, to which the translation is then tied, whether they come from sizes or from an input.
    pub fn elements(self) -> Result<Vec<Scalar>> {
        let (count, limit) = (self.volume().get(), limits::DECIDING_ELEMENTS);
        ensure!(count <= limit, Unsupported, "a list has {count} entries; the limit is {limit}");
        self.content_of(count as usize)
    }

    /// The same as integers, which keep their formulas if they come from shape arithmetic.
    pub fn integers(self) -> Result<Vec<Dim<'b>>> {
        match self.integers_at_hand() {
            Some(integers) => Ok(integers.to_vec()),
            None => Ok(self.elements()?.into_iter().map(|element| (element.as_i64()).into()).collect()),
        }
    }

    pub fn floats(self) -> Result<Vec<f64>> {
        Ok(self.elements()?.into_iter().map(Scalar::as_f64).collect())
    }

    /// Its only element.
    pub fn integer(self) -> Result<Dim<'b>> {
        Ok(self.single()?.integers()?[0])
    }

    /// Itself as a scalar, if it has one element.
    pub fn single(self) -> Result<Self> {
        ensure!(self.volume() == 1, "a tensor has shape {:?}, but needs one element", self.shape);
        Ok(self.reshape(&[]))
    }

    /// Its only element, if it has just one and that never changes.
    pub fn constant(self) -> Option<f64> {
        let is_one_constant = self.dependence == Dependence::Nothing && self.volume().is_always(1);
        is_one_constant.then(|| Some(self.content_of(1).ok()?[0].as_f64()))?
    }

    /// Whether it is known to be all zeros, whatever the inputs.
    pub fn is_zero(self) -> bool {
        let elements = || self.content_of(self.volume().hint() as usize);
        self.dependence == Dependence::Nothing && elements().is_ok_and(|all| all.iter().all(|it| it.as_f64() == 0.0))
    }

    /// The same elements without their quantization, so that constant ones are dequantized once and for all.
    pub fn dequantized_early(self) -> Result<Self> {
        if self.dependence == Dependence::Nothing && self.quantized.get().is_some() {
            self.builder.evaluate(&[self])?;
        }
        Ok(self)
    }

    fn content_of(self, count: usize) -> Result<Vec<Scalar>> {
        match &self.source {
            Source::Integers(integers) => return Ok(integers.iter().map(|it| Scalar::Int(it.get())).collect()),
            &Source::Number(number) => return Ok(vec![Scalar::Float(number); count]),
            Source::Sequence(_) => return Err(error!(Invalid, "a sequence is no tensor")),
            Source::Input(_) | Source::Stored(_) | Source::Step(..) => self.builder.evaluate(&[self])?,
        }
        let bytes = &self.known().expect("it has been evaluated").bytes;
        Ok((0..count).map(|index| Scalar::read(self.ty.carrier(), bytes, index)).collect())
    }

    pub(super) fn known(self) -> Option<&'b Constant> {
        if let Source::Stored(constant) = &self.0.source { Some(constant) } else { self.0.content.get() }
    }

    fn is_small_enough(self) -> bool {
        self.volume().hint() <= limits::FOLDED_ELEMENTS.max(self.largest_source.saturating_mul(8))
    }

    /// Whether computing it once saves work, at little cost in memory.
    fn is_worth_folding(self) -> bool {
        let Source::Step(step, _) = self.source else { return false };
        let is_of_weights = |x: Self| matches!(x.source, Source::Stored(_));
        let stays_quantized = |x: Self| x.quantized.get().is_some() && x.rank() > 1;
        let is_free = match &step.op {
            // Strides express these. A reshape of a permutation may take a copy.
            Op::View(view) if view.shape.is_empty() => is_of_weights(step.inputs[0]) || stays_quantized(step.inputs[0]),
            Op::View(_) => is_of_weights(step.inputs[0]),
            _ => self.before_expand().is_some(),
        };
        self.dependence == Dependence::Nothing && !is_free && !stays_quantized(self) && self.is_small_enough()
    }
}

impl<'b> Builder<'b> {
    /// The values that the roots come from, in the order of their creation. It looks behind those that `opens` accepts.
    pub(super) fn behind(&self, roots: &[Value<'b>], mut opens: impl FnMut(Value<'b>) -> bool) -> Vec<Value<'b>> {
        let (mut found, mut open) = (BTreeMap::new(), roots.to_vec());
        while let Some(value) = open.pop() {
            if found.insert(value.id, value).is_none()
                && let Source::Step(step, _) = value.source
                && value.known().is_none()
                && opens(value)
            {
                open.extend(&step.inputs);
            }
        }
        found.into_values().collect()
    }

    /// Computes what the roots need that never changes.
    pub(super) fn fold_constants(&'b self, roots: &[Value<'b>]) -> Result<()> {
        // The steps between the codes of a weight and its dequantized form stay too.
        let (mut folded, mut kept) = (Vec::new(), std::collections::HashSet::new());
        self.behind(roots, |value| {
            let is_folded = !kept.contains(&value.id) && value.is_worth_folding();
            if is_folded {
                folded.push(value);
            } else if let Some(quantized) = value.quantized.get().filter(|_| value.dependence == Dependence::Nothing) {
                let is_on_the_way = |x: Value<'b>| x.id > quantized.codes.id && x.volume().is_always(value.volume());
                kept.extend(
                    self.behind(&[value], is_on_the_way).into_iter().filter(|&x| is_on_the_way(x)).map(|x| x.id),
                );
            }
            !is_folded
        });
        self.evaluate(&folded)
    }

    fn evaluate(&'b self, roots: &[Value<'b>]) -> Result<()> {
        self.check()?;
        for value in self.behind(roots, |_| true).into_iter().filter(|value| value.known().is_none()) {
            self.work.update(|work| work + 1);
            value.shape.iter().for_each(|size| _ = size.get());
            match value.source {
                Source::Input(number) => _ = value.content.set(self.deciding_input(number, value)?),
                _ => ensure!(
                    value.is_small_enough(),
                    Unsupported,
                    "a tensor of {:?} would have to be computed before the model runs; the limit is {} elements",
                    value.shape,
                    limits::FOLDED_ELEMENTS
                ),
            }
        }
        let unknown = Vec::from_iter(roots.iter().copied().filter(|root| root.known().is_none()));
        if !unknown.is_empty() {
            let results = (self.evaluator)(&Emitter::at_present_sizes().emit(self, &unknown, &[])?)?;
            unknown.iter().zip(results).for_each(|(root, result)| _ = root.content.set(result));
        }
        Ok(())
    }

    fn deciding_input(&self, number: usize, input: Value<'b>) -> Result<Constant> {
        let (name, limit) = (input.name.get(), limits::DECIDING_ELEMENTS);
        let cause = format!("a shape or a branch depends on the values of input {name:?}");
        ensure!(input.volume().hint() <= limit, Unsupported, "{cause}, which has more than the limit of {limit}");
        let bytes = self.arguments[number].bytes.ok_or_else(|| error!(NotSet, "{cause}, so they must be given"))?;
        self.deciding.borrow_mut().insert(number);
        Ok(Constant::new(bytes.to_vec()))
    }
}
