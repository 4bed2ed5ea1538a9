//! Any night passes against its own baseline, until one thing in it gets worse.

use super::scene::MadeResult::*;
use super::scene::*;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;

const JOBS: [&str; 4] = ["a", "b", "c", "d"];
const SHARDS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bug {
    Race,
    Leak,
    /// It ends the last test.
    Crash,
}

#[derive(Clone, Debug)]
struct MadeJob {
    tests: usize,
    /// Jobs with the same number share a kernel, on different lines.
    kernel: u32,
    bug: Option<Bug>,
    sites: u32,
    has_failed_test: bool,
    has_another_crash: bool,
    uses_gpu: bool,
    exit_code: Option<i32>,
}

/// What differs between two nights of the same code.
#[derive(Clone, Copy, Debug, Default)]
struct Noise {
    line_shift: u32,
    address: u32,
    is_reversed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Worsening {
    TestFails,
    CrashSpreads,
    OtherStatus,
    SiteIsAdded,
    ShardIsMissing,
    FileIsMissing(&'static str),
    GpuIsUnused,
}

fn any_night() -> impl Strategy<Value = Vec<MadeJob>> {
    let bug = prop::option::of(select(vec![Bug::Race, Bug::Leak, Bug::Crash]));
    let job = (1..4usize, 0..2u32, bug, 1..3u32).prop_map(|(tests, kernel, bug, sites)| MadeJob {
        tests,
        kernel,
        bug,
        sites,
        has_failed_test: false,
        has_another_crash: false,
        uses_gpu: true,
        exit_code: None,
    });
    prop::collection::vec(job, SHARDS..=JOBS.len())
}

fn any_noise() -> impl Strategy<Value = Noise> {
    (0..500u32, any::<u32>(), any::<bool>()).prop_map(|(line_shift, address, is_reversed)| Noise {
        line_shift,
        address,
        is_reversed,
    })
}

fn record(bug: Bug, kernel: u32, line: u32, noise: Noise) -> String {
    let line = line + noise.line_shift;
    let address = format!("0x7f{:010x}", noise.address);
    let name = ["scatter", "gather"][kernel as usize];
    match bug {
        Bug::Race => RACE
            .replace("tile_sum", name)
            .replace(":17 ", &format!(":{} ", line + 1))
            .replace(":12\n", &format!(":{line}\n")),
        Bug::Leak => called_from(
            &format!("========= Leaked 64 bytes at {address}\n=========\n"),
            &[("allocate", 5 + noise.line_shift), (name, line)],
        ),
        Bug::Crash => overrun(&format!("{name}(int)"), line)
            .replace("0x7f0000000400", &address)
            .repeat(2),
    }
}

fn rank_of(job: &MadeJob, number: u32, noise: Noise) -> MadeRank {
    let mut records = Vec::new();
    for site in 0..job.sites {
        let line = 1000 * (number + 1) + 10 * site;
        records.extend(job.bug.map(|bug| record(bug, job.kernel, line, noise)));
    }
    let mut passing: Vec<usize> = (0..job.tests).collect();
    if noise.is_reversed {
        records.reverse();
        passing.reverse();
    }
    let mut rank = MadeRank::with(&records.concat());
    if !job.uses_gpu {
        rank = MadeRank::on_the_cpu();
    }
    for test in passing {
        rank = rank.test(&format!("t{test}"), Passes);
    }
    if job.bug == Some(Bug::Crash) && job.uses_gpu {
        rank = rank.test("last", MeetsCudaError);
    }
    if job.has_failed_test {
        rank = rank.test("failing", Fails);
    }
    if job.has_another_crash {
        rank = rank.test_in(2, "crashing", MeetsCudaError);
    }
    let exit_code = job.exit_code.unwrap_or(rank.exit_code);
    rank.exiting(exit_code)
}

/// Writes the night's shards, and returns their folders.
fn write_night(scene: &Scene, name: &str, jobs: &[MadeJob], noise: Noise) -> Vec<String> {
    let mut folders = Vec::new();
    for shard in 0..SHARDS {
        let mut own = Vec::new();
        for number in (shard..jobs.len()).step_by(SHARDS) {
            own.push((JOBS[number], rank_of(&jobs[number], number as u32, noise)));
        }
        if noise.is_reversed {
            own.reverse();
        }
        folders.push(format!("{name}/{shard}"));
        let place = json!({ "index": shard + 1, "count": SHARDS });
        scene.shard(&folders[shard], &own, place);
    }
    folders
}

fn knowing(jobs: &[MadeJob]) -> Scene {
    let mut scene = Scene::new();
    let shards = write_night(&scene, "old", jobs, Noise::default());
    scene.know(&shards.join(" "));
    scene
}

fn any_worsening() -> impl Strategy<Value = Worsening> {
    use Worsening::*;
    select(vec![
        TestFails,
        CrashSpreads,
        OtherStatus,
        SiteIsAdded,
        ShardIsMissing,
        FileIsMissing("ranks/0/sanitizer.log"),
        FileIsMissing("ranks/0/status.json"),
        FileIsMissing("ranks/0/output.log"),
        FileIsMissing("result.json"),
        GpuIsUnused,
    ])
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_night_with_other_addresses_lines_and_order_passes(jobs in any_night(), noise in any_noise()) {
        let scene = knowing(&jobs);
        let shards = write_night(&scene, "now", &jobs, noise);
        prop_assert_eq!(scene.check(&shards.join(" ")), 0);
    }

    #[test]
    fn a_night_that_is_worse_in_one_thing_does_not_pass(
        mut jobs in any_night(), noise in any_noise(), which in any::<Index>(), worsening in any_worsening(),
    ) {
        let scene = knowing(&jobs);
        let number = which.index(jobs.len());
        let job = &mut jobs[number];
        match worsening {
            Worsening::TestFails => job.has_failed_test = true,
            Worsening::CrashSpreads => job.has_another_crash = true,
            Worsening::OtherStatus => job.exit_code = Some(7),
            Worsening::SiteIsAdded => {
                job.bug.get_or_insert(Bug::Race);
                job.sites += 1;
            }
            Worsening::GpuIsUnused => job.uses_gpu = false,
            Worsening::ShardIsMissing | Worsening::FileIsMissing(_) => {}
        }
        let mut shards = write_night(&scene, "now", &jobs, noise);
        match worsening {
            Worsening::ShardIsMissing => drop(shards.remove(number % SHARDS)),
            Worsening::FileIsMissing(file) => {
                let path = format!("{}/jobs/{}/{file}", shards[number % SHARDS], JOBS[number]);
                std::fs::remove_file(scene.path(&path)).unwrap();
            }
            _ => {}
        }
        prop_assert_ne!(scene.check(&shards.join(" ")), 0);
    }
}
