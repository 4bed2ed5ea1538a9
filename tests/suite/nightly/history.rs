//! Since when, and which commit.

use super::late_sandbox;
use crate::support::*;
use serde_json::json;

/// A repository whose commits are tagged `c1` to `c16`. From `c11` on, the test in `sub` faults once it
/// has been built, and at `c8` the build fails.
const MAKE_REPOSITORY: &str = r#"set -e
git init -q && git config user.name test && git config user.email test@example.com
mkdir sub && mv gpu.py sub && printf '%s\n' ran built one two three >.gitignore
printf "[[job]]\nname = 'unit'\npytest = '.'\ncwd = 'sub'\nenv.FROM_JOB = 1" >n.toml
cat >sub/test_k.py <<'END'
import os, gpu, pytest
@pytest.mark.parametrize('n', range(3))
def test(n):
    gpu.launch(open('built').read().strip() if n == 1 and 'FROM_JOB' in os.environ else 'ok')
END
for n in $(seq 16); do
  event=ok && ((n < 11)) || event='fault scatter'
  echo "test $n != 8 && echo $event >sub/built" >build
  git add -A && git commit -qm "commit $n" && git tag c$n
done"#;

#[test]
#[ignore = "needs the real tools"]
fn the_command_that_the_previous_night_hands_on_finds_the_planted_commit_among_16() {
    let sandbox = late_sandbox();
    sandbox.sh(MAKE_REPOSITORY).exits(0);
    let night = |tag: &str, options: &str| {
        sandbox.sh(&format!(
            "git checkout -q {tag} && sh build && cutriage batch n.toml {options}"
        ))
    };
    night("c1", "--out one").exits(0);
    night("c15", "--out two --previous one").exits(99);
    let third = night("c16", "--out three --baseline one --previous two").exits(99);

    let first_seen = &sandbox.json("three/report.json")["findings"][0]["first_seen"];
    let commits = format!(
        "{}\n{}\n",
        first_seen["commit"], first_seen["last_good_commit"]
    );
    assert_eq!(
        commits.replace('"', ""),
        sandbox.sh("git rev-parse c15 c1").stdout
    );

    let printed = third
        .stderr
        .lines()
        .find(|line| line.contains("git bisect start"))
        .unwrap();
    let command = &printed[printed.find("git bisect").unwrap()..];
    let planted = sandbox.sh("git rev-parse c11").stdout;
    sandbox
        .sh(&command.replace(": BUILD", "sh build"))
        .says(&format!("{} is the first bad commit", planted.trim()))
        .omits("3 items");
    assert_eq!(
        sandbox
            .sh("git status --porcelain; git describe --tags")
            .stdout,
        "c16\n"
    );
}

#[test]
fn bisect_answers_for_its_own_finding_only() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.sh("cutriage --out o gpu fault").exits(99);
    let id = sandbox.json("o/report.json")["findings"][0]["id"].clone();
    for (command, code) in [
        ("gpu fault", 1),
        ("gpu ok", 0),
        ("gpu fault another_kernel", 125),
        ("sh -c 'gpu ok; exit 3'", 125),
        ("true", 125),
        ("no-such-program", 125),
    ] {
        sandbox
            .sh(&format!("cutriage --bisect {id} {command}"))
            .exits(code);
    }
}

#[test]
fn the_bisect_command_passes_over_another_variant_of_the_finding() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", "gpu ok; for ns in $(cat bugs); do STAND_IN_SIGNATURE=\"$ns::tile(int)\" gpu race tile; done");
    let make_commits = "git init -q && git config user.name test && git config user.email test@example.com
        for bugs in '' old 'old ' 'old new' 'old new '; do echo \"$bugs\" >bugs; git add bugs; git commit -qm \"has [$bugs]\"; done";
    sandbox.sh(make_commits).exits(0);
    sandbox.sh("git checkout -q HEAD~4; cutriage --out one job; git checkout -q -; cutriage --out two --previous one job").exits(99);
    let report = sandbox.json("two/report.json");
    assert_eq!(report["findings"][1]["variant"], "new");
    sandbox
        .sh(report["findings"][1]["bisect"].as_str().unwrap())
        .says("    has [old new]\n");
}

#[test]
fn bisect_refuses_what_is_no_id() {
    Sandbox::new()
        .sh("cutriage --bisect HEAD true")
        .exits(125)
        .says("hex digits");
}

#[test]
fn several_nights_make_a_timeline_in_whatever_order_they_are_given() {
    let sandbox = Sandbox::with_stand_in();
    let mut file = String::new();
    for name in ["fresh", "stays", "flaky", "fixed", "lost"] {
        file += &format!("[[job]]\nname = '{name}'\ncommand = 'job {name}'\n");
    }
    let job = "case $1$NIGHT in fresh3|stays?|flaky[13]|fixed1|lost1) gpu fault $1 ;; lost?) ;; *) gpu ok ;; esac";
    sandbox
        .program("job", job)
        .write("n.toml", file)
        .sh("for n in 1 2 3; do NIGHT=$n cutriage batch n.toml --out night$n; done");
    let rows = &sandbox.report("night3 night1/report.json night2")["timeline"]["rows"];
    assert_eq!(
        each(rows, "trend"),
        json!([
            "new",
            "still-there",
            "comes-and-goes",
            "not-rechecked",
            "gone"
        ])
    );
    sandbox
        .sh("cutriage report night?")
        .says("X.X  comes and goes  Out-of-bounds write of 4 bytes in flaky");
    let page = sandbox.sh("cutriage report --format html night?").stdout;
    assert_eq!(page.matches("<td class=\"seen\"").count(), 8);
}

#[test]
#[ignore = "needs the real tools"]
fn the_folder_of_runs_does_not_make_a_tree_dirty() {
    let done = Sandbox::with_stand_in()
        .sh("git init -q; cutriage gpu ok; git status --porcelain; cat cutriage-runs/.gitignore");
    assert_eq!(done.stdout, "*\n");
}
