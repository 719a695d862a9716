//! Named sizes, and the numbers of a graph that follow from them.

mod formula;

use std::collections::BTreeMap;

use formula::{Formula, is_in_word};

use crate::schema::Value;
use crate::{Graph, Result, Scalar, TensorId, ensure, error};

/// A number in a graph that can [follow from named sizes](Graph::vary).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Place {
    /// A tensor's size along an axis.
    Dim(TensorId, usize),
    /// A tensor's stride along an axis.
    Stride(TensorId, usize),
    /// The value of a constant scalar.
    Value(TensorId),
    /// Of the node at this place in [`Graph::nodes`], the integer attribute with this name, and which of its entries.
    Attribute(usize, &'static str, usize),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sizes {
    pub names: Vec<String>,
    /// Those that the graph is planned for first.
    pub values: Vec<i64>,
    formulas: BTreeMap<Place, Formula>,
}

impl Graph {
    /// Names a size that a plan can be given anew by `Plan::resized`, with a typical value.
    pub fn name_size(&mut self, name: &str, typical: i64) -> Result<()> {
        let is_word = name.chars().all(is_in_word) && name.starts_with(|first: char| !first.is_numeric());
        ensure!(is_word, "{name:?} cannot name a size: use letters, digits and _, and start with no digit");
        ensure!(!self.sizes.names.iter().any(|known| known == name), "there is a size {name:?} already");
        self.sizes.names.push(name.into());
        self.sizes.values.push(typical);
        Ok(())
    }

    /// The named sizes with their typical values.
    pub fn sizes(&self) -> Vec<(&str, i64)> {
        self.sizes.names.iter().map(String::as_str).zip(self.sizes.values.iter().copied()).collect()
    }

    /// Makes a number follow a formula of named sizes, such as `2 * batch + 1`. It may have `+`, `-`, `*`, `//`, `%`,
    /// `min` and `max`, which mean what they do in Python. Dims and strides that the graph leaves open follow by themselves.
    pub fn vary(&mut self, place: Place, formula: &str) -> Result<()> {
        let formula = Formula::parse(formula, &self.sizes.names)?;
        self.put(place, formula.value(&self.sizes.values))?;
        self.sizes.formulas.insert(place, formula);
        Ok(())
    }

    /// Keeps the number at a place as it is now.
    #[doc(hidden)]
    pub fn fix(&mut self, place: Place) {
        self.sizes.formulas.remove(&place);
    }

    /// Whether the same numbers follow the same formulas in both.
    #[doc(hidden)]
    pub fn varies_like(&self, other: &Self) -> bool {
        self.sizes.formulas == other.sizes.formulas
    }

    /// For each size, whether every formula is a polynomial of it.
    #[doc(hidden)]
    pub fn polynomial_sizes(&self) -> Vec<bool> {
        let mut is_polynomial = vec![true; self.sizes.names.len()];
        self.sizes.formulas.values().for_each(|formula| formula.rule_out(&mut is_polynomial, false));
        is_polynomial
    }

    /// The plain graph for these sizes. Those that are not given have their typical values.
    pub fn with_sizes(&self, sizes: &[(&str, i64)]) -> Result<Self> {
        self.at(&self.sizes.overridden(&self.sizes.values, sizes)?)
    }

    /// The same, for a value of each size.
    pub(crate) fn at(&self, values: &[i64]) -> Result<Self> {
        let (tensors, nodes, name) = (self.tensors.clone(), self.nodes.clone(), self.name.clone());
        let reduced_axes = self.reduced_axes.clone();
        let mut graph = Self { name, tensors, nodes, reduced_axes, sizes: Sizes::default(), ..*self };
        self.sizes.formulas.iter().try_for_each(|(&place, formula)| graph.put(place, formula.value(values)))?;
        Ok(graph)
    }

    fn put(&mut self, place: Place, number: Option<i64>) -> Result<()> {
        let number = number.ok_or_else(|| error!(Invalid, "the formula of {place:?} overflows or divides by zero"))?;
        let has = |graph: &Self, id| graph.get(id).is_some();
        let is_there = match place {
            Place::Dim(id, axis) => has(self, id) && self[id].dims.get_mut(axis).map(|it| *it = number).is_some(),
            Place::Stride(id, axis) => has(self, id) && self[id].strides.get_mut(axis).map(|it| *it = number).is_some(),
            Place::Value(id) => has(self, id) && self[id].value.replace(Scalar::Int(number)).is_some(),
            Place::Attribute(node, name, entry) => self.put_attribute(node, name, entry, number).is_some(),
        };
        ensure!(is_there, "the graph has no number at {place:?}");
        Ok(())
    }

    fn put_attribute(&mut self, node: usize, name: &str, entry: usize, number: i64) -> Option<()> {
        let op = &mut self.nodes.get_mut(node)?.op;
        let (mut values, at) = (op.values(), op.schema().fields().position(|field| field.name == name)?);
        *match &mut values[at] {
            Value::Int(own) if entry == 0 => own,
            Value::Ints(list) => list.get_mut(entry)?,
            _ => return None,
        } = number;
        *op = op.with_values(values.clone());
        // An attribute of 32 bits may not hold it.
        (op.values()[at] == values[at]).then_some(())
    }
}

impl Sizes {
    /// A value for each size: the one that is given by name, or else the one in `values`.
    pub fn overridden(&self, values: &[i64], given: &[(&str, i64)]) -> Result<Vec<i64>> {
        let mut values = values.to_vec();
        for &(name, value) in given {
            let at = self.names.iter().position(|known| known == name);
            values[at.ok_or_else(|| error!(Invalid, "there is no size {name:?}; the graph has {:?}", self.names))?] =
                value;
        }
        Ok(values)
    }
}
