//! What NVIDIA's compilers make of the kernels.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use laminar::{Format, Options, Quant, Target};
use laminar_cuda::source_of;

use super::lowering::{SHAPES, on_an_h100};
use crate::fixtures::{compile, families, path};

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_family_and_kind_of_format() {
    let mut sources = BTreeSet::new();
    let quantised = [Quant::Q4_0, Quant::Q4_K_M].map(|quant| ("gpt_oss", Options::default().quant(quant)));
    for (family, options) in families().into_iter().map(|family| (family, Options::default())).chain(quantised) {
        let certified = compile(&path(family), &options).certify_for(Target::Cuda(1), 0).unwrap();
        sources.insert(source_of(&certified).unwrap());
    }
    // Each format that is decoded by words has a decoder of its own.
    let formats = [Format::IQ1_M, Format::IQ3_S, Format::TQ1_0, Format::Nvfp4, Format::Q8_K, Format::F16, Format::F32];
    let mixed = crate::formats::model(1, 256, |n| formats[n % formats.len()]);
    let packaged = ["awq", "fp8_blocks"].map(|name| path(&format!("quantised/{name}")));
    for model in packaged.iter().map(String::as_str).chain(mixed.path().to_str()) {
        sources
            .insert(source_of(&compile(model, &Options::default()).certify_for(Target::Cuda(1), 0).unwrap()).unwrap());
    }
    // The test below has every capability.
    for (source, capability) in sources.iter().zip([(8, 0), (9, 0)].into_iter().cycle()) {
        assert!(laminar_cuda::compile(source, capability, 256).unwrap().starts_with(b"\x7fELF"));
    }
}

/// What a tool writes to its two streams.
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// The functions that loop over weights or over the KV cache, each with `ptxas`'s report and its instructions.
fn hot_functions(source: &str, architecture: u32) -> BTreeMap<String, (String, String)> {
    let folder = tempfile::tempdir().unwrap();
    let ptx = folder.path().join("kernels.ptx");
    let cubin = folder.path().join("kernels.cubin");
    // No GPU has these capabilities, so NVRTC stops at the PTX of the nearest below.
    let capability = if architecture == 120 { (11, 9) } else { (architecture / 10, 1) };
    std::fs::write(&ptx, laminar_cuda::compile(source, capability, 256).unwrap().strip_suffix(b"\0").unwrap()).unwrap();
    let report =
        output_of(Command::new("ptxas").args(["-v", &format!("-arch=sm_{architecture}"), "-o"]).args([&cubin, &ptx]));
    let listing = output_of(Command::new("nvdisasm").arg(&cubin));
    let functions = report.split("Function properties for ").skip(1).filter_map(|part| part.split_once('\n'));
    let hot = functions.filter(|(name, _)| ["multiply_by", "attend_by", "sweep"].iter().any(|it| name.contains(it)));
    hot.map(|(name, report)| {
        let (_, code) = listing.split_once(&format!("${name}:\n")).unwrap();
        (name.into(), (report.lines().next().unwrap().into(), code.split(".type").next().unwrap().into()))
    })
    .collect()
}

#[test]
#[ignore = "needs NVRTC, ptxas and nvdisasm"]
fn hot_kernels_have_no_spills_and_have_wide_loads_and_tensor_cores() {
    for (shape, architecture) in SHAPES.into_iter().flat_map(|shape| [80, 90, 120].map(|it| (shape, it))) {
        let functions = hot_functions(&source_of(&on_an_h100(shape, Options::default())).unwrap(), architecture);
        for kernel in ["multiply_by_slice", "multiply_by_panel", "attend_by_page", "attend_by_query"] {
            assert!(functions.keys().any(|name| name.contains(kernel)), "{shape:?} has no {kernel}");
        }
        for (name, (report, code)) in &functions {
            let what = format!("{shape:?} on sm_{architecture}: {name}");
            let has = |start: &str, end: &str| {
                code.split_whitespace().any(|word| word.starts_with(start) && word.contains(end))
            };
            assert!(report.contains(" 0 bytes spill stores, 0 bytes spill loads"), "{what}: {report}");
            assert!(!has("LDL", "") && !has("STL", ""), "{what} has an array in local memory");
            assert!(has("LDG", ".128"), "{what} has no load of 16 bytes");
            assert_eq!(has("LDGSTS", ".128"), name.contains("by_panel"), "{what}: asynchronous copies");
            // Only a router is multiplied in f32.
            let is_router = name.contains("sweep");
            assert_eq!(has("IMMA", "16832"), !is_router && name.contains("Coded"), "{what}");
            assert_eq!(has("HMMA", "16816"), !is_router && !name.contains("Coded"), "{what}");
            assert!(!is_router || shape.0.contains("A3B"), "{what}");
        }
    }
}
