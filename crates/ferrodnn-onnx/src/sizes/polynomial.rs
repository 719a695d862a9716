//! Polynomials of atoms, in a normal form. Their arithmetic wraps around, as that of a model's integers does.

use std::collections::BTreeMap;

/// The coefficient of each monomial, which is a sorted list of the numbers of atoms.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Polynomial(BTreeMap<Vec<usize>, i64>);

impl Polynomial {
    pub fn constant(value: i64) -> Self {
        Self::sum_of([(Vec::new(), value)])
    }

    pub fn atom(number: usize) -> Self {
        Self::sum_of([(vec![number], 1)])
    }

    fn sum_of(terms: impl IntoIterator<Item = (Vec<usize>, i64)>) -> Self {
        let mut sum = BTreeMap::<_, i64>::new();
        for (monomial, coefficient) in terms {
            let total = sum.entry(monomial).or_default();
            *total = total.wrapping_add(coefficient);
        }
        sum.retain(|_, coefficient| *coefficient != 0);
        Self(sum)
    }

    pub fn is_constant(&self) -> bool {
        self.0.keys().all(Vec::is_empty)
    }

    pub fn plus(&self, other: &Self) -> Self {
        Self::sum_of(self.0.clone().into_iter().chain(other.0.clone()))
    }

    pub fn times(&self, other: &Self) -> Self {
        let pairs = self.0.iter().flat_map(|left| other.0.iter().map(move |right| (left, right)));
        Self::sum_of(pairs.map(|((left, a), (right, &b))| {
            let mut monomial = [&left[..], right].concat();
            monomial.sort_unstable();
            (monomial, a.wrapping_mul(b))
        }))
    }

    /// The quotient by a single term that divides each of its own.
    pub fn over(&self, divisor: &Self) -> Option<Self> {
        let (factors, &scale) = divisor.0.first_key_value().filter(|_| divisor.0.len() == 1)?;
        let divide = |(monomial, &coefficient): (&Vec<usize>, &i64)| {
            let mut rest = monomial.clone();
            for factor in factors {
                rest.remove(rest.binary_search(factor).ok()?);
            }
            (coefficient.checked_rem(scale)? == 0).then(|| (rest, coefficient / scale))
        };
        self.0.iter().map(divide).collect::<Option<Vec<_>>>().map(Self::sum_of)
    }

    pub fn value(&self, atoms: &[i64]) -> i64 {
        let term = |(monomial, &coefficient): (&Vec<usize>, &i64)| {
            monomial.iter().fold(coefficient, |product, &atom| product.wrapping_mul(atoms[atom]))
        };
        self.0.iter().map(term).fold(0, i64::wrapping_add)
    }

    /// As a graph's named sizes are written, from the same for each atom.
    pub fn formula(&self, atoms: &[String]) -> String {
        let term = |(monomial, coefficient): (&Vec<usize>, &i64)| {
            monomial.iter().fold(coefficient.to_string(), |product, &atom| product + "*" + &atoms[atom])
        };
        if self.0.is_empty() { "0".into() } else { Vec::from_iter(self.0.iter().map(term)).join("+") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_exact_quotients_cancel() {
        let [x, y, six, four] =
            [Polynomial::atom(0), Polynomial::atom(1), Polynomial::constant(6), Polynomial::constant(4)];
        let product = x.times(&six).times(&y.plus(&four));
        assert_eq!(product.value(&[5, 3]), 5 * 6 * (3 + 4));
        assert_eq!(product.over(&six.times(&x)), Some(four.plus(&y)));
        assert_eq!([product.over(&y), product.over(&four), product.over(&Polynomial::constant(0))], [None, None, None]);
    }
}
