//! Where a layout lies on the GPU.
//!
//! Its weights, its scratch and its state each have a *space* of addresses, which is cut into buffers of one size, the *banks*. A
//! stage binds only the banks that it touches, which are its *window*.

mod addresses;
mod buffers;
mod window;

pub(crate) use addresses::{Addresses, Extent, Space};
pub(crate) use buffers::Buffers;
pub(crate) use window::{Window, uses_site};
