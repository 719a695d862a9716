//! Attention, by its definition, one query at a time.

use std::collections::HashMap;

use super::Cells;
use crate::{Attention, AttentionPass, Dropout, Number, Scalar, ScoreDraws, Sequence, for_each_index};

/// A batch, a head and a row.
type Row = [usize; 3];

pub(super) fn run(attention: &Attention, cells: &Cells) {
    let context = Context { attention, cells };
    let (q, v) = (&attention.q.view.dims, &attention.v.view.dims);
    let scale = context.number(&attention.scale);
    let (mut dk_sums, mut dv_sums, mut d_mask_sums) = (Sums::default(), Sums::default(), HashMap::new());

    cells.for_each_index(&q[..3], |index| {
        let row @ [batch, head, query] = [index[0], index[1], index[2]];
        let (queries, keys) = attention.lengths_of(batch, cells.integers());
        let visible = attention.band.keys(query, queries, keys);
        let shared = |sequence: &Sequence, key| [batch, head / (q[1] / sequence.view.dims[1]), key];
        let key_row = |key| context.read(&attention.k, shared(&attention.k, key));
        let value_row = |key| context.read(&attention.v, shared(&attention.v, key));
        let q_row = if query < queries { context.read(&attention.q, row) } else { Vec::new() };
        let score = |key| scale * dot(&q_row, &key_row(key)) + context.bias(row, key);
        let write = |sequence: &Sequence, values: &[f64]| context.write(sequence, row, queries, values);

        match &attention.pass {
            AttentionPass::Forward { o, stats, max, sum_exp } => {
                let sink = attention.sink.as_ref().filter(|_| query < queries).map(|sink| cells.float(sink, &[head]));
                let scores: Vec<f64> = visible.clone().map(score).chain(sink).collect();
                let greatest = scores.iter().fold(f64::NEG_INFINITY, |a, &b| if b > a || b.is_nan() { b } else { a });
                let sum: f64 = scores.iter().map(|&score| power(score, greatest)).sum();
                let mut output = vec![0.0; v[3]];
                for (key, &score) in visible.zip(&scores).filter(|_| sum != 0.0) {
                    add_scaled(&mut output, power(score, greatest) / sum * context.dropout(row, key), &value_row(key));
                }
                write(o, &output);
                for (sequence, value) in [(stats, greatest + sum.ln()), (max, greatest), (sum_exp, sum)] {
                    sequence.iter().for_each(|sequence| write(sequence, &[value]));
                }
            }
            AttentionPass::Backward { o, d_o, stats, dq, d_mask, .. } => {
                let mut dq_row = vec![0.0; q[3]];
                if !visible.is_empty() {
                    let (d_o, stats) = (context.read(d_o, row), context.read(stats, row)[0]);
                    let delta = dot(&d_o, &context.read(o, row));
                    for key in visible {
                        let (probability, kept) = (power(score(key), stats), context.dropout(row, key));
                        let d_score = probability * (dot(&d_o, &value_row(key)) * kept - delta);
                        add_scaled(&mut dq_row, scale * d_score, &key_row(key));
                        dk_sums.add(shared(&attention.k, key), scale * d_score, &q_row);
                        dv_sums.add(shared(&attention.v, key), probability * kept, &d_o);
                        if let Some(view) = d_mask {
                            *d_mask_sums.entry(view.position(&[batch, head, query, key])).or_insert(0.0) += d_score;
                        }
                    }
                }
                write(dq, &dq_row);
            }
        }
    });

    if let AttentionPass::Backward { dk, dv, d_mask, .. } = &attention.pass {
        for (sequence, sums) in [(dk, dk_sums), (dv, dv_sums)] {
            let zeros = vec![0.0; sequence.view.dims[3]];
            for_each_index(&sequence.view.dims[..3], |index| {
                let (row, keys) = ([index[0], index[1], index[2]], attention.lengths_of(index[0], cells.integers()).1);
                context.write(sequence, row, keys, sums.0.get(&row).unwrap_or(&zeros));
            });
        }
        if let Some(view) = d_mask {
            for_each_index(&view.dims, |index| {
                let position = view.position(index);
                cells.write(view, position, Scalar::Float(d_mask_sums.get(&position).copied().unwrap_or(0.0)));
            });
        }
    }
}

struct Context<'a> {
    attention: &'a Attention,
    cells: &'a Cells<'a>,
}

impl Context<'_> {
    fn number(&self, number: &Number) -> f64 {
        match number {
            Number::Constant(value) => *value,
            Number::Stored(view) => self.cells.float(view, &[]),
        }
    }

    fn read(&self, sequence: &Sequence, [batch, head, row]: Row) -> Vec<f64> {
        let (view, start) = (&sequence.view, sequence.row(batch, head, row, self.cells.integers()));
        (0..view.dims[3])
            .map(|i| start.map_or(0.0, |at| self.cells.read(view, at + i * view.strides[3]).as_f64()))
            .collect()
    }

    /// Writes a row of a batch in which `counted` rows count.
    fn write(&self, sequence: &Sequence, [batch, head, row]: Row, counted: usize, values: &[f64]) {
        let start = sequence.row(batch, head, row, self.cells.integers());
        if let Some(start) = start.filter(|_| row < sequence.written_rows(counted)) {
            for (i, &value) in values.iter().enumerate() {
                self.cells.write(&sequence.view, start + i * sequence.view.strides[3], Scalar::Float(value));
            }
        }
    }

    fn bias(&self, [batch, head, query]: Row, key: usize) -> f64 {
        let mask = self.attention.mask.as_ref().map_or(0.0, |mask| self.cells.float(mask, &[batch, head, query, key]));
        let slope = self.attention.slopes.as_ref().map_or(0.0, |slopes| self.cells.float(slopes, &[head]));
        mask + slope * (key as f64 - query as f64)
    }

    fn dropout(&self, [batch, head, query]: Row, key: usize) -> f64 {
        let (index, q) = ([batch, head, query, key], &self.attention.q.view.dims);
        match &self.attention.dropout {
            None => 1.0,
            Some(Dropout::Given { mask, scale }) => self.cells.float(mask, &index) * self.number(scale),
            Some(Dropout::Random { probability, seed, offset }) => {
                let [seed, offset] = [seed, offset].map(|view| self.cells.read(view, view.offset).as_i64());
                let draw = ScoreDraws::new(seed, offset, [q[0], q[1], q[2], self.attention.keys]).at(index);
                if draw >= *probability { 1.0 / (1.0 - f64::from(*probability)) } else { 0.0 }
            }
        }
    }
}

/// Rows that are being summed.
#[derive(Default)]
struct Sums(HashMap<Row, Vec<f64>>);

impl Sums {
    fn add(&mut self, row: Row, factor: f64, terms: &[f64]) {
        add_scaled(self.0.entry(row).or_insert_with(|| vec![0.0; terms.len()]), factor, terms);
    }
}

/// `exp(score − shift)`, but 0 in a row that is all masked.
fn power(score: f64, shift: f64) -> f64 {
    if shift == f64::NEG_INFINITY { 0.0 } else { (score - shift).exp() }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(sums: &mut [f64], factor: f64, terms: &[f64]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}
