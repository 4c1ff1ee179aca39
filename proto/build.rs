use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=barrier");
    let descriptors = protox::compile(["barrier/v1/barrier.proto", "barrier/v1/supervisor.proto"], ["."])?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    tonic_prost_build::configure().codec_path("crate::SmallCodec").compile_fds(descriptors)?;
    Ok(())
}
