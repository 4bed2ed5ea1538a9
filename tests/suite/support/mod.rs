//! What the tests share. Most make a `Sandbox`, run a shell line in it, and make claims on the `Done` that comes back.

mod done;
mod helpers;
mod processes;
mod running;
mod sandbox;
mod slurm;
mod tests;

pub use done::*;
pub use helpers::*;
pub use processes::kill;
pub use running::*;
pub use sandbox::*;
pub use slurm::*;
