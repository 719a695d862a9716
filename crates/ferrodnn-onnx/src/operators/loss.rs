//! Losses.

use ferrodnn_graph::Result;

use super::Rule::{Like, Many};
use super::Rules;
use super::activation::log_softmax;
use crate::ElementType::Int64;
use crate::builder::Value;
use crate::node::Node;

pub const RULES: Rules = &[
    ("NegativeLogLikelihoodLoss", "ignore_index reduction", Like(negative_log_likelihood)),
    ("SoftmaxCrossEntropyLoss", "ignore_index reduction", Many(cross_entropy)),
];

#[derive(Clone, Copy)]
enum Reduction {
    Mean,
    Sum,
    None,
}

fn negative_log_likelihood<'b>(n: &Node<'b>, log_probabilities: Value<'b>) -> Result<Value<'b>> {
    let (class, labels) = (log_probabilities.axis(1)?, n.input(1)?.cast(Int64));
    let counts =
        n.optional_int("ignore_index")?.map_or_else(|| labels.equals(labels), |ignored| labels.differs(ignored));
    let labels = counts.select(labels, 0);
    let picked = log_probabilities.take(&[(class, labels.unsqueeze(class.min(labels.rank())))])?.squeeze(class);
    let weights = match n.optional(2)? {
        Some(weights) => counts.select(weights.flatten().gather(0, labels)?, 0.0),
        None => counts.cast(picked.ty),
    };
    let losses = counts.select(-picked * weights, 0.0);
    let total = |x: Value<'b>| x.flatten().sum(&[0]).reshape(&[]);
    Ok(
        match n.choice("reduction", &[("mean", Reduction::Mean), ("sum", Reduction::Sum), ("none", Reduction::None)])? {
            Reduction::Mean => total(losses) / total(weights),
            Reduction::Sum => total(losses),
            Reduction::None => losses,
        },
    )
}

fn cross_entropy<'b>(n: &Node<'b>) -> Result<Vec<Value<'b>>> {
    let scores = n.input(0)?;
    let log_probabilities = log_softmax(scores, scores.axis(1)?);
    Ok(vec![negative_log_likelihood(n, log_probabilities)?.cast(scores.ty), log_probabilities.cast(scores.ty)])
}
