//! PyTorch's real CUDA build, on the simulated device of tests/device.

mod simulation;
