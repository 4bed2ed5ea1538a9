//! `cutriage watch`.

mod disk;
mod failures;
mod job;
mod slurm;

const ECC: &str = "RuntimeError: CUDA error: uncorrectable ECC error encountered";
const ILLEGAL_ACCESS: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";
/// What NCCL prints when InfiniBand's retries run out.
const UNANSWERED: &str =
    "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4242> with status=12 opcode=0
RuntimeError: NCCL error: remote process exited or there was a network error";
