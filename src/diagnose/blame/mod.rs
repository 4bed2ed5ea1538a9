//! From the probe's record to the operation at fault, its tensor, and whether a script reproduces it.

mod confirm;
mod describe;
mod overrun;
mod suspect;
mod tensor;

pub use confirm::*;
pub use describe::*;
pub use overrun::*;
pub use suspect::*;
pub use tensor::*;
