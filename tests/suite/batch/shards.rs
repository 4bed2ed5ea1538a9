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
fn a_missing_shard_is_noticed() {
    with_three_shards()
        .sh("cutriage report --check all/1 all/3")
        .exits(98)
        .says("missing shard 2/3 of n.toml");
}

#[test]
fn another_file_of_the_same_name_does_not_stand_in_for_a_missing_shard() {
    with_three_shards()
        .write("other/n.toml", job("a", "gpu ok"))
        .sh("cutriage batch other/n.toml --shard 2/3 --out more; cutriage report --check all/1 all/3 more")
        .exits(98)
        .says("missing shard 2/3");
}

#[test]
fn a_shard_of_some_jobs_does_not_stand_in_for_that_of_all() {
    with_three_shards()
        .sh("cutriage batch n.toml a --shard 2/3 --out some; cutriage report --check all/1 all/3 some")
        .exits(98)
        .says("missing shard 2/3");
}

#[test]
fn a_second_try_of_a_shard_is_evidence_too() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write("n.toml", job("a", "sh -c 'gpu $WHAT'"));
    sandbox
        .sh("for what in ok fault; do WHAT=$what cutriage batch n.toml --shard 1/1 --out $what; done")
        .exits(99);
    sandbox.sh("cutriage report --check ok fault").exits(99);
}

#[test]
fn shards_share_a_digest_across_checkouts_and_not_across_files() {
    let sandbox = Sandbox::with_stand_in();
    let file = |secret: &str| job("a", "gpu ok") + &format!("env.HF_TOKEN = '{secret}'");
    sandbox
        .write("here/n.toml", file("Xk29fjq0Lm"))
        .write("there/n.toml", file("p7Rw3nZc81"))
        .write("other/n.toml", job("a", "gpu ok now"))
        .sh("for at in here there other; do cutriage batch $at/n.toml --shard 1/2 --out $at/o; done");
    let digest = |at: &str| sandbox.json(&format!("{at}/o/batch.json"))["shard"]["batch"].clone();
    assert_eq!(digest("here"), digest("there"));
    assert_ne!(digest("here"), digest("other"));
}

#[test]
fn a_shard_that_gets_no_job_says_that_it_checked_nothing() {
    Sandbox::with_stand_in()
        .write("n.toml", job("a", "gpu ok"))
        .sh("for k in 1 2; do cutriage batch n.toml --shard $k/2 || exit; done")
        .exits(0)
        .says("There was no job to run here");
}
