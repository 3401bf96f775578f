//! Tokens that are picked on the GPU, so that logits need not be downloaded.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use laminar::{Backend, Device, GpuSettings, Model, Prompt, Request, Row, Sampling};
use laminar_cuda::Gpu;

use super::emulator;
use crate::backends::{full_size_gpu, gpu, on_gpu};
use crate::fixtures::{assert_close, compile, exact, golden, path, tokens};

#[test]
fn the_device_picks_the_likeliest_token() {
    let golden = golden("gemma3");
    let mut backend = on_gpu(gpu(3), &path("gemma3"), &exact(), &GpuSettings::default());
    let row = |(at, token): (usize, &u32)| Row::new(0, at, *token).logits(true).greedy(at % 3 > 0);
    backend.pass(&golden.tokens.iter().enumerate().map(row).collect::<Vec<_>>()).unwrap();
    for (n, expected) in golden.logits.iter().enumerate() {
        let best = (0..).zip(expected).max_by(|a, b| a.1.total_cmp(b.1)).map(|(token, _)| token);
        match backend.logits(n) {
            Some(found) if n % 3 == 0 => assert_close(&[found.to_vec()], &golden.logits[n..=n], "a row between"),
            _ => assert_eq!((backend.best(n), n % 3 > 0), (best, true)),
        }
    }
}

/// The logits are a table's rows: past every block's share of a row, with the likeliest tokens together, apart, tied or not finite.
#[test]
fn candidates_are_the_likeliest_tokens_or_the_logits_come_whole() {
    const VOCAB: usize = 5003;
    let scattered = Vec::from_iter(tokens(1, VOCAB, 4000).into_iter().map(|value| value as f32 / 8.0 - 400.0));
    let falling = Vec::from_iter((0..VOCAB).map(|token| -(token as f32)));
    let rising = Vec::from_iter((0..VOCAB).map(|token| (token / 3) as f32));
    let mut overflowing = falling.clone();
    overflowing[4001] = 1e38;
    let table = [scattered, falling, rising, vec![1.0; VOCAB], overflowing];
    let program = format!(
        "laminar 1
        embedding {{
            input tokens[1]
            const table[5, {VOCAB}] = {:?}
            x[{VOCAB}] = embed(tokens, table)
        }}
        head {{
            input x[{VOCAB}]
            logits[{VOCAB}] = scale(x, by=4.0)
        }}",
        table.concat()
    );
    let options = exact().ctx(8).max_rows(8).program(program);
    let mut backend = on_gpu(full_size_gpu(12), &path("llama"), &options, &GpuSettings::default());
    for k in [1, 20, 50] {
        let rows = Vec::from_iter((0..5).map(|n| Row::new(0, n, n as u32).logits(true).candidates(k)));
        backend.pass(&rows).unwrap();
        for (n, logits) in table[..3].iter().enumerate() {
            let mut sorted = logits.clone();
            sorted.sort_by(|a, b| b.total_cmp(a));
            let found = Vec::from_iter(backend.candidates(n).unwrap().iter().map(|it| (it.token, it.logit / 4.0)));
            let least = found.iter().map(|(_, logit)| *logit).fold(sorted[k - 1], f32::min);
            let expected = Vec::from_iter((0..).zip(logits.iter().copied()).filter(|(_, logit)| *logit >= least));
            assert_eq!((found, backend.logits(n)), (expected, None), "row {n}, top {k}");
        }
        for n in [3, 4] {
            assert_eq!((backend.candidates(n), backend.logits(n).map(<[f32]>::len)), (None, Some(VOCAB)));
        }
        backend.pass(&Vec::from_iter(rows.iter().map(|row| row.candidates(0).greedy(true)))).unwrap();
        assert_eq!([1, 2, 3, 4].map(|n| backend.best(n)), [Some(0), Some(5001), Some(0), None]);
    }
}

#[test]
fn an_answer_drawn_from_candidates_is_the_one_that_all_the_logits_give() {
    let gpus = Arc::new(std::sync::Mutex::new(Vec::new()));
    let opened = gpus.clone();
    let open = move |_| {
        let gpu = emulator();
        opened.lock().unwrap().push(gpu.counts());
        Ok(Box::new(gpu) as Box<dyn Gpu>)
    };
    let mut model =
        Model::with_gpus(compile(&path("llama"), &exact().device(Device::Cuda)), &(Arc::new(open) as _)).unwrap();
    let counts = gpus.lock().unwrap()[0].clone();
    for (seed, temperature, top_k, top_p) in [(1, 1.5, 20, 1.0), (2, 4.0, 40, 0.9), (3, 0.7, 3, 0.95)] {
        let mut sampling = Sampling::greedy();
        (sampling.seed, sampling.temperature, sampling.top_k, sampling.top_p) = (seed, temperature, top_k, top_p);
        let [(from_candidates, launches), (from_logits, no_launches)] = [false, true].map(|has_bias| {
            let mut sampling = sampling.clone();
            // It changes no logit, but the sampler must then see them all.
            sampling.logit_bias.extend(has_bias.then_some((5, 0.0)));
            let before = counts.launches.load(Relaxed);
            let request = Request::new(Prompt::Tokens(vec![5, 9])).sampling(sampling).limit(24);
            let text = model.generate(&request).unwrap().collect::<Result<String, _>>().unwrap();
            (text, counts.launches.load(Relaxed) - before)
        });
        assert_eq!(from_candidates, from_logits);
        assert!(launches > 0 && no_launches == 0, "{launches} and {no_launches}");
    }
}
