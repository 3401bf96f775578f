//! Times transfers to, from and within an adapter.

use std::time::Instant;

use laminar_ir::EngineError;
use wgpu::BufferUsages;

use super::open::Adapter;

/// More than most GPUs' caches hold.
const TIMED_BYTES: u64 = 128 << 20;
const RUNS: usize = 5;

/// The seconds that transfers take.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Transfers {
    /// A round trip that brings one word back.
    pub latency: f64,
    /// One byte uploaded.
    pub up: f64,
    /// One byte downloaded.
    pub down: f64,
    /// One byte read or written by a copy within the GPU.
    pub copy: f64,
}

impl Adapter {
    /// Times each kind of transfer, as the median of a few.
    pub fn time_transfers(&self) -> Result<Transfers, EngineError> {
        let bytes = TIMED_BYTES.min(self.bank_bytes());
        self.checked(|| {
            let [first, second] = [(); 2].map(|()| self.buffer(bytes, BufferUsages::COPY_SRC));
            let readable = self.buffer(bytes, BufferUsages::MAP_READ);
            let mut host = vec![1; bytes as usize];
            let up = median_seconds(|| {
                self.queue.write_buffer(&first, 0, &host);
                self.submit(|_| {});
                self.wait()
            })?;
            let copy = median_seconds(|| {
                self.submit(|encoder| encoder.copy_buffer_to_buffer(&first, 0, &second, 0, bytes));
                self.wait()
            })?;
            let mut download = |bytes: u64| {
                median_seconds(|| {
                    self.submit(|encoder| encoder.copy_buffer_to_buffer(&first, 0, &readable, 0, bytes));
                    self.read_mapped(&readable, &mut host[..bytes as usize])
                })
            };
            let latency = download(4)?;
            let down = download(bytes)?;
            let bytes = bytes as f64;
            Ok(Transfers { latency, up: up / bytes, down: down / bytes, copy: copy / (2.0 * bytes) })
        })
    }
}

fn median_seconds(mut run: impl FnMut() -> Result<(), EngineError>) -> Result<f64, EngineError> {
    let mut seconds = [0.0; RUNS];
    for of_run in &mut seconds {
        let began = Instant::now();
        run()?;
        *of_run = began.elapsed().as_secs_f64();
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[RUNS / 2])
}
