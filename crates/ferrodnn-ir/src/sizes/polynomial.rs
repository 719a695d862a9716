//! Polynomials with whole values, from their values on a grid: Newton's forward differences, in exact arithmetic.

use std::collections::HashMap;

use crate::for_each_index;

/// Consecutive points along each variable: one more than its degree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    /// The least point.
    pub origin: Vec<i64>,
    /// The points along each variable.
    pub counts: Vec<usize>,
}

impl Grid {
    /// All of them, in row-major order.
    pub fn points(&self) -> Vec<Vec<i64>> {
        let mut points = Vec::new();
        for_each_index(&self.counts, |index| {
            points.push(self.origin.iter().zip(index).map(|(origin, &step)| origin + step as i64).collect())
        });
        points
    }

    /// Turns values at the points into coefficients of the [basis](Self::basis).
    fn differences(&self, values: &mut [i128]) {
        let mut stride = values.len();
        for &count in &self.counts {
            stride /= count;
            for order in 1..count {
                for at in (0..values.len()).rev().filter(|at| at / stride % count >= order) {
                    values[at] -= values[at - stride];
                }
            }
        }
    }

    /// For each point of the grid, a product of one binomial coefficient for each variable.
    fn basis(&self, point: &[i64]) -> Option<Vec<i128>> {
        let mut basis = vec![1_i128];
        for ((&value, &origin), &count) in point.iter().zip(&self.origin).zip(&self.counts) {
            let mut longer = Vec::with_capacity(basis.len() * count);
            for mut term in basis {
                for order in 0..count as i128 {
                    longer.push(term);
                    term = term.checked_mul(i128::from(value) - i128::from(origin) - order)? / (order + 1);
                }
            }
            basis = longer;
        }
        Some(basis)
    }
}

/// A list of polynomials, most of which are alike.
#[derive(Clone, Debug)]
pub struct Polynomials {
    grid: Grid,
    /// The coefficients of each distinct one.
    distinct: Vec<Vec<i128>>,
    /// The list, as places in `distinct`.
    entries: Vec<usize>,
}

impl Polynomials {
    /// Those that go through a list of values at each of the grid's points, if the lists are equally long.
    pub fn through(grid: &Grid, samples: &[Vec<i64>]) -> Option<Self> {
        let len = samples.first().map(Vec::len).filter(|&len| samples.iter().all(|sample| sample.len() == len))?;
        let (mut distinct, mut known) = (Vec::new(), HashMap::new());
        let entry = |at: usize| {
            let values = Vec::from_iter(samples.iter().map(|sample| i128::from(sample[at])));
            *known.entry(values).or_insert_with_key(|values| {
                let mut coefficients = values.clone();
                grid.differences(&mut coefficients);
                distinct.push(coefficients);
                distinct.len() - 1
            })
        };
        let entries = (0..len).map(entry).collect();
        Some(Self { grid: grid.clone(), distinct, entries })
    }

    /// The value of each, unless one overflows.
    pub fn at(&self, point: &[i64]) -> Option<Vec<i64>> {
        let basis = self.grid.basis(point)?;
        let value = |coefficients: &Vec<i128>| {
            let mut terms = coefficients.iter().zip(&basis);
            terms.try_fold(0_i128, |sum, (a, b)| sum.checked_add(a.checked_mul(*b)?))?.try_into().ok()
        };
        let values: Vec<i64> = self.distinct.iter().map(value).collect::<Option<_>>()?;
        Some(self.entries.iter().map(|&entry| values[entry]).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn polynomials_are_recovered_far_from_their_grid() {
        let values = |point: &[i64]| {
            let &[b, s] = point else { unreachable!() };
            vec![7, b, 384 * b * s, (b * s - 1) * s + 5, s * (s + 1) / 2, 7]
        };
        let grid = Grid { origin: vec![9, 41], counts: vec![2, 3] };
        let samples = Vec::from_iter(grid.points().iter().map(|point| values(point)));
        let polynomials = Polynomials::through(&grid, &samples).unwrap();
        for point in [[1, 1], [9, 41], [2, 100_000], [4096, 3]] {
            assert_eq!(polynomials.at(&point), Some(values(&point)));
        }
        assert_eq!(polynomials.at(&[1 << 40, 1 << 40]), None);
    }
}
