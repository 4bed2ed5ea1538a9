//! `--shard`.

use super::job;
use crate::support::*;

fn four_jobs() -> String {
    ["a", "b", "c", "d"]
        .map(|name| job(name, "gpu ok"))
        .concat()
}

/// The three shards of a clean batch, in `all/1` to `all/3`.
fn with_three_shards() -> Sandbox {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .write("n.toml", four_jobs())
        .sh("for k in 1 2 3; do cutriage batch n.toml --shard $k/3 --out all/$k || exit; done")
        .exits(0);
    sandbox
}

#[test]
#[ignore = "needs the real tools"]
fn shards_cover_each_job_once_however_they_are_given() {
    let sandbox = with_three_shards();
    for inputs in ["all/*", "all/*/report.json", "all all/1"] {
        sandbox
            .sh(&format!("cutriage report --check {inputs}"))
            .exits(0)
            .says("4 of 4 jobs");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_missing_shard_is_noticed() {
    with_three_shards()
        .sh("cutriage report --check all/1 all/3")
        .exits(98)
        .says("missing shard 2/3 of n.toml");
}

#[test]
#[ignore = "needs the real tools"]
fn a_second_try_of_a_shard_is_evidence_too() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write("n.toml", job("a", "sh -c 'gpu $WHAT'"));
    sandbox
        .sh("for what in ok fault; do WHAT=$what cutriage batch n.toml --shard 1/1 --out $what; done")
        .exits(99);
    sandbox.sh("cutriage report --check ok fault").exits(99);
}
