//! Jobs from a pytest or ctest suite.

mod ask;
mod ctest;
mod ctest_test;
mod pytest;

pub use ask::JobCommand;
pub use ctest::ctest;
pub use pytest::pytest;
