//! The command on NVRTC's real PTX, through a stand-in for NVIDIA's driver and NCCL. `cargo test --workspace` builds that.

use std::path::Path;

use crate::command::{Outcome, command};
use crate::fixtures::{compile, golden, path};
use crate::rounding::{BF16, F16, assert_explained, gain};

/// Runs `logits` on the golden tokens of the Llama fixture, on the stand-in's GPUs.
fn logits(flags: &[&str], variables: &[(&str, &str)]) -> Outcome {
    let stand_in = Path::new(env!("CARGO_BIN_EXE_laminar")).with_file_name("examples/libstand_in.so");
    assert!(stand_in.exists(), "{} has not been built", stand_in.display());
    let folder = tempfile::tempdir().unwrap();
    // A toolkit's stub and an old NVRTC must not hide the real ones.
    for name in ["libcuda.so", "libnvrtc.so"] {
        std::fs::write(folder.path().join(name), "no library").unwrap();
    }
    for name in ["libcuda.so.1", "libnccl.so.2"] {
        std::os::unix::fs::symlink(&stand_in, folder.path().join(name)).unwrap();
    }
    let inherited = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    let tokens = Vec::from_iter(golden("llama").tokens.iter().map(u32::to_string)).join(",");
    let model = path("llama");
    let mut command = command(&[&["logits", &model, "--device", "cuda", "--tokens", &tokens], flags].concat());
    command
        .env("LD_LIBRARY_PATH", format!("{}:{inherited}", folder.path().display()))
        .env("XDG_CACHE_HOME", folder.path());
    command.envs(variables.iter().copied()).output().unwrap().into()
}

#[test]
#[ignore = "needs NVRTC"]
fn one_gpu_and_three_give_the_golden_logits_through_the_driver_s_calls() {
    let compiled = compile(&path("llama"), &laminar::Options::default());
    for flags in [&["--chunk", "20"][..], &["--tp", "3"]] {
        let found: Vec<Vec<f32>> = serde_json::from_value(logits(flags, &[]).json()["logits"].take()).unwrap();
        assert_explained(&compiled, gain("llama"), &[F16, BF16, BF16], &found, &golden("llama").logits, flags[0]);
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn a_lost_link_ends_the_job_with_a_message() {
    let outcome = logits(&["--tp", "2", "--numerics", "exact"], &[("STAND_IN_LOSES_LINK", "1")]);
    assert_eq!(outcome.code, Some(1), "{}", outcome.stderr);
    assert!(outcome.stderr.contains("the link to another GPU is lost"), "{}", outcome.stderr);
}
