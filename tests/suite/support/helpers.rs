//! Paths, ports and other small things that many tests need.

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use std::net::TcpListener;
use std::time::{Duration, Instant};

pub const CUTRIAGE: &str = env!("CARGO_BIN_EXE_cutriage");
pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn fixture(name: &str) -> String {
    format!("{ROOT}/fixtures/{name}")
}

/// True under `tests/run`.
pub fn has_real_tools() -> bool {
    std::env::var_os("CUTRIAGE_TEST_TOOLS").is_some()
}

/// A path in the folder that `tests/install-tools` fills.
pub fn tool(path: &str) -> String {
    let tools = std::env::var("CUTRIAGE_TEST_TOOLS").expect("run this test through tests/run");
    format!("{tools}/{path}")
}

pub fn free_port() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.local_addr().unwrap().port()
}

/// The start of a torchrun command whose ranks meet on loopback.
pub fn torchrun(ranks: u32) -> String {
    let port = free_port();
    format!("torchrun --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}")
}

/// Settings for a property test that tries the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(700),
        failure_persistence: None,
        max_shrink_iters: 20,
        ..Default::default()
    }
}

#[track_caller]
pub fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !check() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// One field of each item of a JSON list.
pub fn each(list: &Value, field: &str) -> Value {
    let items = list.as_array().unwrap();
    items.iter().map(|item| item[field].clone()).collect()
}
