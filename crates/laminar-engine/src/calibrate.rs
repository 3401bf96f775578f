//! Measures this machine as a card, by running the real kernels on weights of zero.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use laminar_check::{Backend, Row, certify};
use laminar_compile::compile;
use laminar_cost::{Card, Fact, MatrixFormat, Provenance};
use laminar_cpu::{CpuBackend, Image, Isa};
use laminar_formats::{Format, FormatError, Metadata, TensorInfo, WeightSource};
use laminar_ir::{EngineNumerics, Graphs, Layout, Packing, Target, Work, author};
use laminar_model::{Care, ModelSpec};
use serde_json::{Value, json};

use crate::Error;
use crate::fit::memory_bytes;

/// Bytes that a pass reads when memory is timed: far more than any processor's caches.
const STREAMED: u64 = 1 << 30;
/// Weights in a layer of the model that is timed.
const LAYER: u64 = 61_000_000;
/// Rows of a pass when arithmetic is timed.
const ROWS: usize = 128;

/// Times `threads` threads of this machine for about `time`, and gives the card [`Card::LOCAL`].
pub fn calibrate(threads: usize, time: Duration) -> Result<Card, Error> {
    let capacity = memory_bytes();
    let streamed = STREAMED.min(capacity / 4);
    let dense = |layers: u64| {
        json!({ "model_type": "llama", "num_hidden_layers": layers.max(1), "hidden_size": 2048, "vocab_size": 256,
            "num_attention_heads": 16, "num_key_value_heads": 4, "intermediate_size": 8192 })
    };
    // Three of its layers each keep 2 MiB of recurrent state for a sequence.
    let recurrent = json!({ "model_type": "qwen3_5", "num_hidden_layers": 4, "hidden_size": 64, "vocab_size": 256,
        "intermediate_size": 64 });
    let probe = |config, format, sequences| Probe::new(config, format, threads, sequences);

    let reads = probe(dense(streamed / LAYER), Format::Q8_0, 1)?.rate(1, time / 2, |work| work.weight_bytes)?;
    let sequences = (streamed >> 24).max(1) as usize;
    let rewrites = probe(recurrent, Format::Q8_0, sequences)?.rate(1, time / 10, |work| work.rewrite_bytes)?;
    let products = |format| {
        let macs = |work: &Work| if work.state_bytes == 0.0 { work.macs } else { 0.0 };
        Ok::<_, Error>(probe(dense(1), format, 1)?.rate(ROWS, time / 10, macs)?.peak)
    };
    let int8 = products(Format::Q8_0)?.max(products(Format::Q4_0)?);
    // Q6_K has a scale for every 16 weights, and the others for every 32.
    let scales = (products(Format::Q6_K)? / 16.0).max(int8 / 32.0);
    let bandwidth = reads.peak.max(rewrites.peak);

    let fact = |value: f64, how: &str| {
        let value = format!("{value:.3e}").parse().unwrap_or(value);
        Fact::new(value, Provenance::Measured, format!("{how}; {threads} threads, {}", Isa::best()))
    };
    let mut card = Card::new(
        Card::LOCAL,
        Fact::new(
            capacity as f64 / f64::from(1 << 30),
            Provenance::Measured,
            "the system's memory, or its container's",
        ),
        fact(bandwidth / 1e9, "the fastest pass of one row"),
        [reads, rewrites].map(|rate| fact(rate.mean / bandwidth, "the mean pass, against the fastest")),
        fact(2.0 * products(Format::Bf16)? / 1e12, "the fastest pass of bf16 products"),
        fact(scales / 1e12, "the fastest pass of Q8_0, Q4_0 or Q6_K products"),
    );
    card.matrix_tops.insert(MatrixFormat::Int8, fact(2.0 * int8 / 1e12, "the fastest pass of Q8_0 or Q4_0 products"));
    Ok(card)
}

/// An amount of work a second.
#[derive(Clone, Copy)]
struct Rate {
    peak: f64,
    mean: f64,
}

/// A model of zeros, which kernels run as fast as any other.
struct Probe(CpuBackend);

impl Probe {
    fn new(config: Value, format: Format, threads: usize, sequences: usize) -> Result<Self, Error> {
        let spec = ModelSpec::read(&Metadata::Folder { path: "".into(), config }, &Zeros::default())?;
        let source = Zeros::of(&spec, format);
        let graphs = Graphs::lift(&author(&spec)?, &|name| spec.storage(name))?;
        let (numerics, format) = (EngineNumerics::FAST, |name: &str| Ok(spec.format_of(name, &source, None)?));
        let program = compile(&graphs, &format, Target::Cpu(threads), Packing::new(None, numerics.activations), ROWS)?;
        let layout = Layout::of(&spec, numerics, &program, &source, sequences, ROWS)?;
        let certified = certify(&graphs, program, layout)?;
        let image = Image::pack(&certified, &source)?;
        Ok(Self(CpuBackend::new(certified, image, Isa::best())?))
    }

    /// The rate of the `counted` work, in the stages that do any, over passes of `rows` rows of each sequence.
    fn rate(&mut self, rows: usize, time: Duration, counted: impl Fn(&Work) -> f64) -> Result<Rate, Error> {
        let (backend, began) = (&mut self.0, Instant::now());
        let (sites, sequences) = (backend.program().target.sites() as f64, backend.layout().sequences);
        let (mut peak, mut amount, mut seconds) = (0.0f64, 0.0, 0.0);
        backend.record(true);
        for start in (0..ROWS).step_by(rows).cycle() {
            let own = |sequence| (start..start + rows).map(move |position| Row::new(sequence, position, 0));
            backend.pass(&Vec::from_iter((0..sequences).flat_map(own)))?;
            // A site with no tile left still waits for those of the others.
            let mut stages = BTreeMap::new();
            for activity in backend.take_activity() {
                let (done, spent) = stages.entry(activity.stage).or_insert((0.0, 0.0));
                *done += counted(&activity.work);
                *spent += (activity.ended - activity.arrived).as_secs_f64() / sites;
            }
            let (done, spent) =
                stages.values().filter(|stage| stage.0 > 0.0).fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
            (peak, amount, seconds) = (peak.max(done / spent), amount + done, seconds + spent);
            if began.elapsed() >= time {
                break;
            }
        }
        Ok(Rate { peak, mean: amount / seconds })
    }
}

/// A checkpoint whose every byte is zero.
#[derive(Default)]
struct Zeros {
    tensors: BTreeMap<String, TensorInfo>,
    zeros: Vec<u8>,
}

impl Zeros {
    fn of(spec: &ModelSpec, format: Format) -> Self {
        let info = |weight: &laminar_model::Weight| {
            let format = if weight.care == Care::Keep { Format::F32 } else { format };
            (weight.view.tensors[0].clone(), TensorInfo { format, shape: weight.view.shape.clone() })
        };
        let tensors: BTreeMap<_, _> = spec.weights.values().map(info).collect();
        Self { zeros: vec![0; tensors.values().map(size).max().unwrap_or(0)], tensors }
    }
}

fn size(info: &TensorInfo) -> usize {
    info.format.bytes(info.shape.iter().product::<usize>() as u64) as usize
}

impl WeightSource for Zeros {
    fn names(&self) -> Vec<&str> {
        self.tensors.keys().map(String::as_str).collect()
    }

    fn info(&self, name: &str) -> Option<&TensorInfo> {
        self.tensors.get(name)
    }

    fn bytes(&self, name: &str) -> Result<&[u8], FormatError> {
        Ok(&self.zeros[..size(self.info(name).ok_or_else(|| FormatError::MissingTensor { name: name.into() })?)])
    }
}
