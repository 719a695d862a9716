//! Recurrent layers, unrolled. The products with the inputs are done for all steps at once.

use std::ops::Range;

use ferrodnn_graph::{Result, ensure, error};

use super::Rule::Many;
use super::activation::{elu, hard_sigmoid, leaky_relu, softplus, softsign};
use super::{Rules, attention::split_heads};
use crate::builder::Value;
use crate::node::{Node, missing, unrolled};
use crate::sizes::Dim;

pub const RULES: Rules = &[
    (
        "RNN",
        "activation_alpha activation_beta activations clip direction hidden_size layout",
        Many(|n| layer(n, &["Tanh"], 1, |cell, x, state| Ok(vec![cell.activate(0, x + cell.recur(state[0], 0..1)?)]))),
    ),
    (
        "GRU",
        "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
        Many(|n| layer(n, &["Sigmoid", "Tanh"], 1, gru)),
    ),
    (
        "LSTM",
        "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
        Many(|n| layer(n, &["Sigmoid", "Tanh", "Tanh"], 2, lstm)),
    ),
    ("LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", Many(linear_attention)),
];

type Activation = Box<dyn for<'b> Fn(Value<'b>) -> Value<'b>>;

/// One direction of a layer.
struct Cell<'a, 'b> {
    n: &'a Node<'b>,
    direction: i64,
    hidden: Dim<'b>,
    /// `[gates · hidden, hidden]`.
    weights: Value<'b>,
    bias: Option<Value<'b>>,
    activations: &'a [Activation],
    clip: Option<f64>,
}

impl<'b> Cell<'_, 'b> {
    /// What a state adds to some of the gates.
    fn recur(&self, state: Value<'b>, gates: Range<i64>) -> Result<Value<'b>> {
        let (start, count) = (self.hidden * gates.start, self.hidden * (gates.end - gates.start));
        let y = state.matmul(self.weights.narrow(0, start, count).transposed())?;
        Ok(self.bias.map_or(y, |bias| y + bias.narrow(0, start, count)))
    }

    fn activate(&self, which: usize, x: Value<'b>) -> Value<'b> {
        self.activations[which](self.clip.map_or(x, |clip| x.clamp(-clip, clip)))
    }
}

fn gru<'b>(cell: &Cell<'_, 'b>, x: Value<'b>, state: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
    let (h, [update, reset, candidate]) = (state[0], x.chunks(1));
    let [own_update, own_reset] = cell.recur(h, 0..2)?.chunks(1);
    let (update, reset) = (cell.activate(0, update + own_update), cell.activate(0, reset + own_reset));
    let remembered = match cell.n.flag("linear_before_reset", false)? {
        true => reset * cell.recur(h, 2..3)?,
        false => cell.recur(reset * h, 2..3)?,
    };
    Ok(vec![(-update + 1.0) * cell.activate(1, candidate + remembered) + update * h])
}

fn lstm<'b>(cell: &Cell<'_, 'b>, x: Value<'b>, state: &[Value<'b>]) -> Result<Vec<Value<'b>>> {
    let [input, output, forget, candidate] = (x + cell.recur(state[0], 0..4)?).chunks(1);
    let peepholes = cell.n.optional(7)?.map(|all| all.with_rank(2).at(0, cell.direction).flatten().chunks::<3>(0));
    let gate =
        |x: Value<'b>, which: usize, memory| cell.activate(0, peepholes.map_or(x, |all| x + all[which] * memory));
    let input = gate(input, 0, state[1]);
    let forget = if cell.n.flag("input_forget", false)? { -input + 1.0 } else { gate(forget, 2, state[1]) };
    let memory = forget * state[1] + input * cell.activate(1, candidate);
    Ok(vec![gate(output, 1, memory) * cell.activations[2](memory), memory])
}

fn activations(n: &Node, names: &[&str]) -> Result<Vec<Activation>> {
    let [alphas, betas] = [n.floats("activation_alpha")?, n.floats("activation_beta")?];
    let [mut alphas, mut betas] =
        [alphas, betas].map(|list| list.unwrap_or(&[]).iter().map(|&number| f64::from(number)));
    let mut activation = |name: &str| -> Result<Activation> {
        let (mut alpha, mut beta) =
            (|default| alphas.next().unwrap_or(default), |default| betas.next().unwrap_or(default));
        let with = |function: for<'b> fn(Value<'b>, f64, f64) -> Value<'b>, alpha, beta| -> Activation {
            Box::new(move |x| function(x, alpha, beta))
        };
        Ok(match &*name.to_ascii_lowercase() {
            "relu" => Box::new(|x| x.max(0.0)),
            "tanh" => Box::new(|x| x.tanh()),
            "sigmoid" => Box::new(|x| x.sigmoid()),
            "softsign" => Box::new(softsign),
            "softplus" => Box::new(softplus),
            "affine" => with(|x, alpha, beta| x * alpha + beta, alpha(1.0), beta(0.0)),
            "scaledtanh" => with(|x, alpha, beta| (x * beta).tanh() * alpha, alpha(1.0), beta(1.0)),
            "hardsigmoid" => with(hard_sigmoid, alpha(0.2), beta(0.5)),
            "leakyrelu" => with(|x, alpha, _| leaky_relu(x, alpha), alpha(0.01), 0.0),
            "thresholdedrelu" => with(|x, alpha, _| x.greater(alpha).select(x, 0.0), alpha(1.0), 0.0),
            "elu" => with(|x, alpha, _| elu(x, alpha), alpha(1.0), 0.0),
            _ => return Err(error!(Unsupported, "its activation {name:?} is not supported")),
        })
    };
    names.iter().map(|name| activation(name)).collect()
}

/// `step` gives the next state, whose first part is the output, from the inputs' share of the gates and the last state.
/// The weights tell `hidden_size`.
fn layer<'b>(
    n: &Node<'b>,
    default_activations: &[&'static str],
    state_parts: usize,
    step: fn(&Cell<'_, 'b>, Value<'b>, &[Value<'b>]) -> Result<Vec<Value<'b>>>,
) -> Result<Vec<Value<'b>>> {
    let (b, is_batch_first) = (n.builder, n.flag("layout", false)?);
    let swapped = |x: Value<'b>| x.dims::<3>().map(|_| if is_batch_first { x.move_axis(0, 1) } else { x });
    let (x, w, r) = (swapped(n.input(0)?)?, n.alike(1)?, n.alike(2)?);
    let ([steps, batch, _], _, [_, _, hidden]) = (x.dims()?, w.dims::<3>()?, r.dims()?);
    let steps = unrolled(steps)?;
    ensure!(steps > 0, Unsupported, "its sequences are empty");
    let are_reversed: &[bool] =
        n.choice("direction", &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])])?;
    let activations = activations(n, &n.texts("activations")?.unwrap_or_else(|| default_activations.repeat(2)))?;
    ensure!(activations.len() >= default_activations.len() * are_reversed.len(), "it has too few activations");
    let lengths = n.optional(4)?.map(|lengths| lengths.along(0, 2));

    let mut results = vec![Vec::new(); 1 + state_parts];
    for ((direction, &is_reversed), activations) in
        (0..).zip(are_reversed).zip(activations.chunks(default_activations.len()))
    {
        let biases = n.optional(3)?.map(|both| both.with_rank(2).at(0, direction).flatten().chunks::<2>(0));
        let (weights, bias) = (r.at(0, direction), biases.map(|[_, bias]| bias));
        let cell = Cell { n, direction, hidden, weights, bias, activations, clip: n.optional_float("clip")? };
        let shares = x.matmul(w.at(0, direction).transposed())?;
        let shares = biases.map_or(shares, |[bias, _]| shares + bias);
        let initial = |part: usize| match n.optional(5 + part)? {
            Some(given) => Ok(swapped(given)?.at(0, direction).expand(&[batch, hidden])),
            None => Ok(b.full(x.ty, &[batch, hidden], 0.0)),
        };
        let (mut state, mut outputs) = ((0..state_parts).map(initial).collect::<Result<Vec<_>>>()?, Vec::new());
        for time in (0..steps).map(|count| if is_reversed { steps - 1 - count } else { count }) {
            let next = step(&cell, shares.at(0, time), &state)?;
            let is_running = lengths.map(|lengths| lengths.greater(time));
            outputs.push(is_running.map_or(next[0], |it| it.select(next[0], 0.0)));
            state = next
                .into_iter()
                .zip(state)
                .map(|(new, old)| is_running.map_or(new, |it| it.select(new, old)))
                .collect();
            b.check()?;
        }
        if is_reversed {
            outputs.reverse();
        }
        results
            .iter_mut()
            .zip([b.stack(&outputs, 0)].into_iter().chain(state))
            .for_each(|(each, result)| each.push(result));
    }
    let y = b.stack(&results[0], 1);
    let states = results[1..].iter().map(|each| b.stack(each, usize::from(is_batch_first)));
    Ok([if is_batch_first { y.move_axis(2, 0) } else { y }].into_iter().chain(states).map(|it| it.cast(x.ty)).collect())
}

/// Its state is a matrix for each head, which decays, and to which each step adds the outer product of a key and a value.
/// `chunk_size` is only a hint for speed.
fn linear_attention<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let rules =
        [("gated_delta", (true, true)), ("linear", (false, false)), ("gated", (true, false)), ("delta", (false, true))];
    let (b, (is_gated, corrects), key_heads) =
        (n.builder, n.choice("update_rule", &rules)?, n.positive("kv_num_heads")?);
    let heads = Some(n.int("v_num_heads", 0)?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    let q = split_heads(n.input(0)?, n.positive("q_num_heads")?)?;
    let (k, v) = (split_heads(n.alike(1)?, key_heads)?, split_heads(n.alike(2)?, heads)?);
    let [q, k] = [q, k].map(|x| x.repeat_each(1, Dim::Fixed(heads / key_heads)));
    let ([batch, query_heads, steps, depth], width) = (q.dims()?, v.shape[3]);
    let per_head = |position: usize, name| {
        let x = n.optional(position)?.ok_or_else(|| missing(name))?;
        split_heads(x, if x.dims::<3>()?[2] == 1 { 1 } else { heads })
    };
    let decay = is_gated.then(|| per_head(4, "decay")).transpose()?.map(Value::exp);
    let beta = corrects.then(|| per_head(5, "beta")).transpose()?;
    let scale =
        Some(n.float("scale", 0.0)?).filter(|&scale| scale != 0.0).unwrap_or((depth.get() as f64).sqrt().recip());

    let shape = dims![batch, heads, depth, width];
    let past = n.optional(3)?.map_or_else(|| b.full(q.ty, &shape, 0.0), |past| past.expand(&shape));
    let mut state = past.cast(past.ty.widened());
    let mut outputs = vec![b.full(q.ty, &dims![batch, 0, query_heads * width], 0.0)];
    let mut states = vec![b.full(past.ty, &dims![batch, 0, heads, depth, width], 0.0)];
    for time in 0..unrolled(steps)? {
        let now = |x: Value<'b>| x.narrow(2, time, 1);
        state = decay.map_or(state, |decay| state * now(decay).transposed());
        let value =
            beta.map_or(Ok(now(v)), |beta| now(k).matmul(state).map(|recalled| now(beta) * (now(v) - recalled)))?;
        state = state + now(k).transposed() * value;
        let read = now(q).reshape(&dims![batch, heads, query_heads / heads, depth]).matmul(state)? * scale;
        outputs.push(read.cast(q.ty).merge(1..4).unsqueeze(1));
        states.push(state.cast(past.ty).unsqueeze(1));
        b.check()?;
    }
    Ok(vec![b.concat(&outputs, 1), state.cast(past.ty), b.concat(&states, 1)])
}
