//! Quantisation: how a checkpoint is stored, what its config declares, and the recipes that are applied at load.

pub(crate) mod declared;
pub(crate) mod recipe;
mod scales;
pub(crate) mod stored;
