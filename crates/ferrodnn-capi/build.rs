//! Gives the library hipDNN's soname, so that programs find it by name and not by the path that they were linked with.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhipdnn_backend.so");
    }
}
