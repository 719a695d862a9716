//! How alike sentences are, by their embeddings:
//!
//!     hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx tokenizer.json --local-dir minilm
//!     cargo run --release --bin embed_sentences minilm "A cat sleeps." "The kitten is napping." "Rates rose."

use std::error::Error;

use ferrodnn::onnx::{Model, Tensor};
use ferrodnn::{Device, Handle};
use ndarray::{Array1, Axis};
use tokenizers::Tokenizer;

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [folder, first, others @ ..] = &arguments[..] else { return Err("give a folder and some sentences".into()) };
    let model = Model::load(&Handle::new(Device::Cpu)?, format!("{folder}/onnx/model.onnx"))?;
    let mut tokenizer = Tokenizer::from_file(format!("{folder}/tokenizer.json"))?;
    tokenizer.with_padding(None);

    let embed = |sentence: &str| -> Result<Array1<f32>, Box<dyn Error + Send + Sync>> {
        let ids = Vec::from_iter(tokenizer.encode(sentence, true)?.get_ids().iter().map(|&id| i64::from(id)));
        let (shape, ones, zeros) = ([1, ids.len()], vec![1_i64; ids.len()], vec![0_i64; ids.len()]);
        let outputs = model.run([
            ("input_ids", Tensor::new(shape, &ids)?),
            ("attention_mask", Tensor::new(shape, &ones)?),
            ("token_type_ids", Tensor::new(shape, &zeros)?),
        ])?;
        let sum = Array1::from_iter(outputs["last_hidden_state"].as_array::<f32>()?.sum_axis(Axis(1)));
        Ok(&sum / sum.dot(&sum).sqrt())
    };
    let query = embed(first)?;
    for sentence in others {
        println!("{:5.2}  {sentence}", query.dot(&embed(sentence)?));
    }
    Ok(())
}
