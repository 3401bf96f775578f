//! The banks themselves, and transfers to, from and between them.

use std::ops::Range;
use std::sync::Arc;

use laminar_cpu::Offloading;
use laminar_ir::EngineError;
use wgpu::{Buffer, BufferUsages, CommandEncoder};

use super::addresses::{Addresses, Extent, Space};
use crate::adapter::Adapter;

/// The most bytes that are on their way at once. An upload is copied before it is sent, so this bounds that second copy.
const TRANSFER_BYTES: u64 = 16 << 20;

pub(crate) struct Buffers {
    pub adapter: Arc<Adapter>,
    pub addresses: Addresses,
    /// For each space.
    banks: [Vec<Buffer>; 3],
    bank_bytes: u64,
    /// Where a download is mapped.
    readable: Buffer,
    /// wgpu copies only from one buffer to another, so copies within a bank go by way of this one.
    relay: Buffer,
    /// Bytes that have been uploaded since the last wait for that reason.
    uploading: u64,
}

impl Buffers {
    pub fn new(adapter: Arc<Adapter>, addresses: Addresses) -> Result<Self, EngineError> {
        let bank_bytes = adapter.bank_bytes();
        let banks_of = |bytes: u64| {
            let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
            Vec::from_iter(cut(0..bytes, bank_bytes).map(|bank| adapter.buffer(bank.end - bank.start, usage)))
        };
        let transfer_bytes =
            TRANSFER_BYTES.min(addresses.sizes[Space::Scratch as usize].max(addresses.sizes[Space::State as usize]));
        let (banks, readable, relay) = adapter.checked(|| {
            let [readable, relay] =
                [BufferUsages::MAP_READ, BufferUsages::COPY_SRC].map(|usage| adapter.buffer(transfer_bytes, usage));
            Ok((addresses.sizes.map(banks_of), readable, relay))
        })?;
        Ok(Self { adapter, addresses, banks, bank_bytes, readable, relay, uploading: 0 })
    }

    pub fn bank(&self, space: Space, number: u64) -> &Buffer {
        &self.banks[space as usize][number as usize]
    }

    /// Calls `visit` for each part of `extents` that lies in one bank: with the bank, the part's start there, and its place among all the bytes.
    fn for_each_part(&self, extents: &[Extent], mut visit: impl FnMut(&Buffer, u64, Range<u64>)) {
        let mut done = 0;
        for Extent { space, bytes } in extents {
            for Range { start, end } in cut(bytes.clone(), self.bank_bytes) {
                visit(self.bank(*space, start / self.bank_bytes), start % self.bank_bytes, done..done + end - start);
                done += end - start;
            }
        }
    }

    /// Writes `bytes` to one extent.
    pub fn write_at(&mut self, extent: Extent, bytes: &[u8]) -> Result<(), EngineError> {
        for (chunk, start) in bytes.chunks(TRANSFER_BYTES as usize).zip(extent.bytes.step_by(TRANSFER_BYTES as usize)) {
            self.uploading += chunk.len() as u64;
            self.adapter.checked(|| {
                let extent = Extent { space: extent.space, bytes: start..start + chunk.len() as u64 };
                self.for_each_part(&[extent], |bank, offset, part| {
                    self.adapter.queue.write_buffer(bank, offset, &chunk[part.start as usize..part.end as usize]);
                });
                if self.uploading >= TRANSFER_BYTES {
                    self.adapter.submit(|_| {});
                    self.adapter.wait()?;
                }
                Ok(())
            })?;
            self.uploading %= TRANSFER_BYTES;
        }
        Ok(())
    }

    fn gather(&self, encoder: &mut CommandEncoder, extents: &[Extent], to: &Buffer) {
        self.for_each_part(extents, |bank, offset, part| {
            encoder.copy_buffer_to_buffer(bank, offset, to, part.start, part.end - part.start);
        });
    }

    /// Copies `bytes` between two addresses of the layout.
    pub fn copy(&self, from: u64, to: u64, bytes: u64) -> Result<(), EngineError> {
        for Range { start, end } in cut(0..bytes, TRANSFER_BYTES) {
            let sources = self.addresses.locate(from + start, end - start)?;
            let destinations = self.addresses.locate(to + start, end - start)?;
            self.adapter.checked(|| {
                self.adapter.submit(|encoder| {
                    self.gather(encoder, &sources, &self.relay);
                    self.for_each_part(&destinations, |bank, offset, part| {
                        encoder.copy_buffer_to_buffer(&self.relay, part.start, bank, offset, part.end - part.start);
                    });
                });
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl Offloading for Buffers {
    fn download(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), EngineError> {
        for (chunk, start) in
            bytes.chunks_mut(TRANSFER_BYTES as usize).zip((address..).step_by(TRANSFER_BYTES as usize))
        {
            let extents = self.addresses.locate(start, chunk.len() as u64)?;
            self.adapter.checked(|| {
                self.adapter.submit(|encoder| self.gather(encoder, &extents, &self.readable));
                self.adapter.read_mapped(&self.readable, chunk)
            })?;
        }
        Ok(())
    }

    fn upload(&mut self, address: u64, mut bytes: &[u8]) -> Result<(), EngineError> {
        for extent in self.addresses.locate(address, bytes.len() as u64)? {
            let (part, rest) = bytes.split_at((extent.bytes.end - extent.bytes.start) as usize);
            self.write_at(extent, part)?;
            bytes = rest;
        }
        Ok(())
    }

    fn stage_weights(&mut self, offset: u64, bytes: &[u8]) -> Result<(), EngineError> {
        let start = self.addresses.staging + offset;
        self.write_at(Extent { space: Space::Weights, bytes: start..start + bytes.len() as u64 }, bytes)
    }
}

/// `bytes`, cut at the multiples of `size`.
fn cut(Range { start, end }: Range<u64>, size: u64) -> impl Iterator<Item = Range<u64>> {
    (start / size..end.div_ceil(size)).map(move |n| start.max(n * size)..end.min((n + 1) * size))
}
