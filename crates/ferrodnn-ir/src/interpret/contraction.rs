//! Products, by their definitions. Tensors are row-major arrays here.

use super::{Cells, flatten, loops};
use crate::{Contraction, Convolution, Direction, Form, Operand, Routing, for_each_index};

pub(super) fn run(contraction: &Contraction, cells: &Cells) {
    let results = contraction.pairs.iter().map(|product| {
        let (a, b) = (Array::of(&product.a, cells), Array::of(&product.b, cells));
        let mut result = Array { dims: &contraction.dims, values: vec![0.0; contraction.dims.iter().product()] };
        multiply(&contraction.form, &a, &b, &mut result, cells);
        result.values
    });
    loops::run(&contraction.epilogue_loop(), &Vec::from_iter(results), cells);
}

struct Array<'a> {
    dims: &'a [usize],
    values: Vec<f64>,
}

impl<'a> Array<'a> {
    fn of(operand: &'a Operand, cells: &Cells) -> Self {
        let (mut values, mut scratch) = (Vec::with_capacity(operand.view.volume()), Vec::new());
        for_each_index(&operand.view.dims, |index| match &operand.prologue {
            Some(body) => {
                loops::evaluate(body, index, |_| unreachable!("a prologue has no sums"), cells, &mut scratch);
                values.push(scratch[body.stores[0].value].as_f64());
            }
            None => values.push(cells.float(&operand.view, index)),
        });
        Self { dims: &operand.view.dims, values }
    }

    fn width(&self) -> usize {
        self.dims[self.dims.len() - 1]
    }

    /// A run along the last axis, numbered across all the others.
    fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.width()..][..self.width()]
    }

    fn add_to_row(&mut self, row: usize, operand: f64, terms: &[f64]) {
        let start = row * self.width();
        self.values[start..].iter_mut().zip(terms).for_each(|(sum, term)| *sum += operand * term);
    }

    /// Adds the product of a row and one of the matrices in `b`.
    fn add_row_product(&mut self, row: usize, a: &[f64], b: &Array, matrix: usize) {
        a.iter().enumerate().for_each(|(k, &operand)| self.add_to_row(row, operand, b.row(matrix * a.len() + k)));
    }
}

fn multiply(form: &Form, a: &Array, b: &Array, result: &mut Array, cells: &Cells) {
    match form {
        Form::Matmul => {
            let rows_per_matrix = a.dims[a.dims.len() - 2];
            cells.for_each_index(&[a.values.len() / a.width()], |index| {
                result.add_row_product(index[0], a.row(index[0]), b, index[0] / rows_per_matrix);
            });
        }
        Form::Convolution(convolution) => convolve(convolution, a, b, result, cells),
        Form::Routed(routing) => {
            let rows = result.dims[0];
            for segment in 0..routing.starts.dims[0] {
                for row in Routing::segment(segment, &routing.starts, rows, cells.integers()) {
                    if let Some((source, destination)) = routing.route(row, a.dims[0], rows, cells.integers()) {
                        result.values[destination * b.width()..][..b.width()].fill(0.0);
                        result.add_row_product(destination, a.row(source), b, segment % b.dims[0]);
                    }
                }
            }
        }
        Form::Segmented(starts) => {
            for segment in 0..result.dims[0] {
                for row in Routing::segment(segment, starts, a.dims[0], cells.integers()) {
                    for (k, &operand) in a.row(row).iter().enumerate() {
                        result.add_to_row(segment * a.width() + k, operand, b.row(row));
                    }
                }
            }
        }
    }
}

/// Every direction sums over the same triples of an `x`, a `w` and a `y`.
fn convolve(convolution: &Convolution, a: &Array, b: &Array, result: &mut Array, cells: &Cells) {
    let [x, w, y] = convolution.direction.as_xwy(a.dims, b.dims, result.dims);
    let [x_plane, w_plane, y_plane] = [x, w, y].map(|dims| dims[2..].iter().product::<usize>());

    let mut add = |meetings: &[[usize; 3]]| {
        cells.for_each_index(&[x[0], w[0], w[1]], |index| {
            let (n, k, c) = (index[0], index[1], index[2]);
            let group = k / (w[0] / convolution.groups);
            let planes = [(n * x[1] + group * w[1] + c) * x_plane, (k * w[1] + c) * w_plane, (n * y[1] + k) * y_plane];
            for meeting in meetings {
                let [x, w, y] = [0, 1, 2].map(|tensor| planes[tensor] + meeting[tensor]);
                match convolution.direction {
                    Direction::Fprop => result.values[y] += a.values[x] * b.values[w],
                    Direction::Dgrad => result.values[x] += a.values[y] * b.values[w],
                    Direction::Wgrad => result.values[w] += a.values[x] * b.values[y],
                }
            }
        });
    };

    // The triples within a plane are the same for all planes, so they are listed, a batch at a time.
    const BATCH: usize = 1 << 16;
    let mut meetings = Vec::new();
    cells.for_each_index(&y[2..], |output| {
        for_each_index(&w[2..], |tap| {
            let input =
                convolution.slides.iter().enumerate().map(|(i, slide)| slide.input(output[i], tap[i], x[2 + i]));
            if let Some(input) = input.collect::<Option<Vec<_>>>() {
                let tap = flatten(tap.iter().copied(), &w[2..]);
                let tap = if convolution.flipped { w_plane - 1 - tap } else { tap };
                meetings.push([flatten(input, &x[2..]), tap, flatten(output.iter().copied(), &y[2..])]);
            }
            if meetings.len() == BATCH {
                add(&std::mem::take(&mut meetings));
            }
        });
    });
    add(&meetings);
}
