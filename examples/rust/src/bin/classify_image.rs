//! The five likeliest ImageNet classes of a picture, by any classifier of 224×224 images:
//!
//!     cargo run --release --bin classify_image resnet18.onnx cat.jpg

use std::error::Error;

use ferrodnn::onnx::Model;
use ferrodnn::{Device, Handle};
use image::imageops::FilterType;
use ndarray::Array4;

const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

fn main() -> Result<(), Box<dyn Error>> {
    let [_, model, picture] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a model and a picture".into());
    };
    let model = Model::load(&Handle::new(Device::Cpu)?, model)?;
    let picture = image::open(picture)?.resize_to_fill(224, 224, FilterType::Triangle).to_rgb32f();
    let pixels = Array4::from_shape_fn([1, 3, 224, 224], |(_, channel, y, x)| {
        (picture[(x as u32, y as u32)][channel] - MEAN[channel]) / DEVIATION[channel]
    });

    let outputs = model.run([(model.inputs()[0].name.as_str(), pixels.view().try_into()?)])?;
    let logits: &[f32] = outputs[&model.outputs()[0].name].as_slice()?;

    let mut ranked = Vec::from_iter(logits.iter().copied().enumerate());
    ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
    let total: f32 = logits.iter().map(|logit| (logit - ranked[0].1).exp()).sum();
    for (class, logit) in ranked.iter().take(5) {
        println!("{:5.1}%  class {class}", 100.0 * (logit - ranked[0].1).exp() / total);
    }
    Ok(())
}
