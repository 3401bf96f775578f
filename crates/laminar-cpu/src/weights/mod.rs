//! The packed weights: how they are made from a checkpoint or at random, held, and read back.

mod image;
mod pack;
mod random;
mod stream;
mod unpacked;

pub use image::Image;
pub use stream::Weights;
pub use unpacked::UnpackedImage;
