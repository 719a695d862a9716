//! ONNX models from Rust. python/tests has those of the operators.

use ferrodnn::ErrorKind;
use ferrodnn::onnx::{Dimension, ElementType, Model, Tensor};

/// `relu(Σ table[id] · weights)`, where row `r` of the table is `[3r, 3r + 1, 3r + 2]` and so adds `[6r + 2, 2 − 3r]`.
fn bag_of_words() -> Model {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/bag_of_words.onnx");
    Model::load(&crate::cpu(), path).unwrap()
}

#[test]
fn a_model_runs_by_name_at_any_size_from_any_thread() {
    let model = bag_of_words();
    assert_eq!(model.inputs()[0].to_string(), r#""ids": int64 [batch, tokens]"#);
    assert_eq!(model.outputs()[0].shape, Some(vec![Dimension::Named("batch".into()), Dimension::Fixed(2)]));
    let check = |shape: [usize; 2], ids: &[i64], expected: &[f32]| {
        let scores = &model.run([("ids", Tensor::new(shape, ids).unwrap())]).unwrap()["scores"];
        assert_eq!((scores.shape(), scores.as_slice().unwrap()), (&[shape[0], 2][..], expected));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check([2, 2], &[0, 1, 2, 3], &[10.0, 1.0, 34.0, 0.0]));
        scope.spawn(|| check([1, 3], &[0, 0, -4], &[6.0, 6.0]));
        scope.spawn(|| check([1, 0], &[], &[0.0, 0.0]));
    });
}

#[test]
fn tensors_check_their_lengths_and_types() {
    assert!(Tensor::new([2, 2], &[1.0_f32; 3]).is_err());
    assert!(Tensor::from_bytes(ElementType::Bool, [usize::MAX, 2, 0], &[]).is_err());
    let scalar = Tensor::new([], &[7_i32]).unwrap().into_owned().unwrap();
    assert!(scalar.as_slice::<f32>().is_err() && scalar.view().as_slice::<i32>() == Ok(&[7]));

    let run = |ids| bag_of_words().run([("ids", ids)]).unwrap_err().kind();
    assert_eq!(run(Tensor::new([1, 1], &[1_i32]).unwrap()), ErrorKind::Invalid);
    assert_eq!(run(Tensor::new([1, 2], &[1_i64, 4]).unwrap()), ErrorKind::BadIndex);
}

#[cfg(feature = "ndarray")]
#[test]
fn arrays_of_any_layout_convert() {
    let ids = ndarray::array![[0_i64, 2], [1, 3]];
    let outputs = bag_of_words().run([("ids", ids.t().try_into().unwrap())]).unwrap();
    assert_eq!(outputs["scores"].as_array::<f32>().unwrap(), ndarray::array![[10.0, 1.0], [34.0, 0.0]].into_dyn());
}
