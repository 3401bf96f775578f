//! `laminar doctor`: what Laminar finds on this machine, and the remedy for what it does not.

use std::env::consts::{ARCH, OS};
use std::io::Write;
use std::thread::available_parallelism;

use indicatif::BinaryBytes;
use laminar_cuda::Survey;
use laminar_engine::{Isa, available_bytes, memory_bytes};
use laminar_formats::{cached_models, hub_cache};
use laminar_wgpu::AdapterFacts;

use crate::cli::failure::Failure;
use crate::cli::terminal::{count, escaped};
use crate::{Card, FormatError, Options};

/// A subject, and what was found of it.
type Finding = (&'static str, String);

pub fn execute(out: &mut dyn Write) -> Result<(), Failure> {
    let mut findings = vec![("Laminar", format!("{} for {ARCH} {OS}", env!("CARGO_PKG_VERSION")))];
    findings.extend(processor());
    findings.extend(nvidia());
    findings.extend(adapters());
    let mpi = if cfg!(feature = "mpi") {
        "built in"
    } else {
        "not built in; for several machines, build with --features mpi"
    };
    findings.push(("MPI", mpi.into()));
    findings.push(("Models", models().unwrap_or_else(|error| error.to_string())));
    findings.push(("Calibration", calibration()));
    for (subject, found) in findings {
        writeln!(out, "{subject:<13}{}", escaped(&found))?;
    }
    Ok(())
}

fn processor() -> [Finding; 4] {
    let kernels = match Isa::best().short_name() {
        "portable" => "portable, which are slow; in a virtual machine, pass the host's CPU features through",
        name => name,
    };
    let logical = count(available_parallelism().map_or(1, usize::from), "logical core");
    let free = available_bytes().map(|free| format!(", of which {} is free", BinaryBytes(free.min(memory_bytes()))));
    [
        ("Machine", Card::this_machine().into()),
        ("Kernels", kernels.into()),
        ("Threads", format!("{} by default, of {logical} that this process may use", Options::default().threads)),
        ("Memory", format!("{}{}", BinaryBytes(memory_bytes()), free.unwrap_or_default())),
    ]
}

fn nvidia() -> Vec<Finding> {
    let survey = match Survey::of_this_machine() {
        Ok(survey) => survey,
        Err(error) => {
            return vec![("CUDA", format!("none: {error}. It needs NVIDIA's driver, and NVRTC"))];
        }
    };
    let mut findings = vec![("Driver", format!("NVIDIA's, for CUDA {}", survey.cuda))];
    for gpu in survey.gpus {
        findings.push((
            "GPU",
            gpu.map_or_else(|error| error.to_string(), |gpu| format!("{}, {}", gpu.name, BinaryBytes(gpu.memory))),
        ));
    }
    findings.push((
        "NVRTC",
        survey.nvrtc.map_or_else(|error| error.to_string(), |(major, minor)| format!("{major}.{minor}")),
    ));
    let optional = |is_found: bool, need: &str, remedy: &str| {
        if is_found { "found".into() } else { format!("missing, which matters only to {need}; {remedy}") }
    };
    let wheel = format!("`pip install nvidia-nccl-cu{}`", survey.cuda);
    findings.push(("NCCL", optional(survey.has_nccl, "--tp over several GPUs", &wheel)));
    findings.push(("cuBLAS", optional(survey.has_cublas, "`calibrate` and `Dispatcher`", "install a CUDA toolkit")));
    findings
}

fn adapters() -> Vec<Finding> {
    let describe = |adapter: AdapterFacts| {
        let about = match adapter.memory {
            _ if adapter.is_software => ", which runs on the CPU, and only with --device wgpu".into(),
            Some(bytes) => {
                format!(", {}{}", BinaryBytes(bytes), if adapter.shares_memory { " of the host's" } else { "" })
            }
            None => String::new(),
        };
        ("wgpu", format!("{}{about}; {}", adapter.name, adapter.driver).trim_end_matches([';', ' ']).into())
    };
    let findings = Vec::from_iter(laminar_wgpu::survey().into_iter().map(describe));
    let none = "none: no GPU has a driver for Metal, Vulkan or DirectX 12";
    if findings.is_empty() { vec![("wgpu", none.into())] } else { findings }
}

fn models() -> Result<String, FormatError> {
    let (folder, is_offline) = hub_cache()?;
    let offline = if is_offline { "; none can be downloaded until HF_HUB_OFFLINE is unset" } else { "" };
    Ok(format!("{} in {}{offline}", cached_models()?.len(), folder.display()))
}

fn calibration() -> String {
    match Card::find(Card::LOCAL) {
        Ok(card) if card.machine.as_ref().is_none_or(|machine| machine == Card::this_machine()) => "saved".into(),
        Ok(_) => "of another machine; run `laminar calibrate`".into(),
        Err(error) => Failure::from(error).to_string(),
    }
}
