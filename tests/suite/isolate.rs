//! `cutriage isolate`, on jobs that only print a GPU's error. device/isolate.rs has PyTorch's own switches.

use crate::support::*;
use serde_json::json;

const CRASH: &str = "crash() { cat $FIXTURES/logs/torch-illegal-access.log >&2; exit 1; }\n";

/// A job with this body, and switches `s1`, `s2` and so on, which set `S1`, `S2` and so on.
fn with_job(switches: u32, body: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let switch = |number| format!("[[switch]]\nname = 's{number}'\nenv = {{ S{number} = '1' }}\n");
    sandbox.write(
        "cutriage.toml",
        String::from_iter((1..=switches).map(switch)),
    );
    sandbox.program("job", &format!("{CRASH}echo >>runs\n{body}"));
    sandbox
}

#[test]
fn one_cure_among_sixteen_is_found_and_confirmed_in_sixteen_runs() {
    let sandbox = with_job(16, "echo hello; [[ $S11 ]] || crash");
    let done = sandbox
        .sh("cutriage isolate --out o job")
        .exits(99)
        .says("CURE")
        .says("use      S11=1")
        .says("a way round, and not a fix")
        .says("Next       cutriage ticket o");
    assert_eq!(done.stdout, "hello\n");
    let report = sandbox.json("o/report.json");
    let runs = sandbox.read("runs").len();
    assert!(runs <= 16, "{runs}");
    assert_eq!(report["isolation"]["cure"], json!(["s11"]));
    assert_eq!(report["isolation"]["runs"], runs);
    assert_eq!(sandbox.report("o"), report);

    sandbox
        .sh("cutriage ticket --out t o; tar -xf t/bundle.tar.gz -C t")
        .exits(0);
    let ticket = sandbox.read("t/ticket.md");
    assert!(ticket.contains("| s11 | 5 runs passed |"), "{ticket}");
    assert!(ticket.contains("cutriage isolate job"), "{ticket}");
    assert!(sandbox.read("t/ticket.html").contains("<td>s11</td>"));
    assert_eq!(
        sandbox.report("t/*/evidence")["isolation"],
        report["isolation"]
    );
}

#[test]
fn no_switch_helped_says_what_was_ruled_out_and_what_could_not_be_used() {
    let body =
        "[[ $S1 ]] && exit 2; [[ $S3 ]] && cat $FIXTURES/logs/torch-assert.log && exit 1; crash";
    let sandbox = with_job(3, body);
    sandbox
        .sh("cutriage isolate --out o job")
        .exits(99)
        .says("No switch helped")
        .says("the fault still came with s2")
        .says("unusable s1: it exited with code 2")
        .says("unusable s3: Assertion");
    let report = sandbox.json("o/report.json");
    assert_eq!(report["isolation"]["cure"], json!([]));
    assert_eq!(
        each(&report["findings"], "kind"),
        json!(["illegal-address"])
    );
}

#[test]
fn a_job_that_ends_well_is_inconclusive_and_gets_no_switch() {
    let sandbox = with_job(1, "[[ -z $S1 ]] || touch switched");
    sandbox
        .sh("cutriage isolate --attempts 2 --out o job")
        .exits(98)
        .says("did not fail in 2 runs");
    sandbox.sh("test -e switched").exits(1);
    assert_eq!(
        sandbox.json("o/report.json")["isolation"]["cure"],
        json!([])
    );
}

#[test]
fn a_job_that_dies_with_no_gpu_fault_is_searched_too_and_keeps_its_status() {
    with_job(2, "[[ $S2 ]] || kill -SEGV $$")
        .sh("cutriage isolate job")
        .exits(139)
        .says("The failure goes away with");
}

#[test]
fn printed_steps_stop_an_endless_job_and_show_one_that_ends_early() {
    let body = "for ((step = 1; ; step++)); do
        echo step $step; [[ $S1 && $step == 3 ]] && exit 0
        [[ $S2 || $step != 5 ]] || crash; ((step < 25)) || exec sleep 600
    done";
    let sandbox = with_job(2, body);
    sandbox
        .sh("cutriage isolate --out o job")
        .exits(99)
        .says("it ended after 3 steps, and the job fails only after 5")
        .says("each up to step 25")
        .says("use      S2=1");
}

#[test]
fn a_job_that_hangs_after_its_first_fault_is_ended() {
    let body = "[[ $S1 ]] && exit; (crash); [[ $(wc -l <runs) != 1 ]] || exec sleep 600";
    with_job(1, body)
        .sh("cutriage isolate job")
        .exits(99)
        .says("use      S1=1")
        .omits("--fail-fast");
}

#[test]
fn a_gpu_fault_is_looked_into_though_the_first_run_died_of_something_else() {
    with_job(2, "[[ $(wc -l <runs) != 1 ]] || exit 3; [[ $S2 ]] || crash")
        .sh("cutriage isolate job")
        .exits(99)
        .says("use      S2=1");
}

#[test]
fn a_known_server_with_no_client_is_stopped_once_it_has_started() {
    let sandbox = crate::servers::with_server();
    sandbox
        .sh("cutriage isolate --attempts 1 $SERVE")
        .exits(98)
        .says("only the server's start-up is tried")
        .says("did not fail in 1 run");
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
fn no_switch_is_tried_on_a_failing_gpu() {
    let sandbox = with_job(2, "cat $FIXTURES/logs/ecc.log; exit 1");
    sandbox
        .sh("cutriage isolate job")
        .exits(99)
        .says("the machine's, so no switch");
    assert_eq!(sandbox.read("runs").len(), 1);
}

#[test]
fn with_no_command_it_repeats_the_last_run_even_if_its_fault_is_suppressed() {
    let sandbox = with_job(1, "[[ $1 == --safe ]] || crash");
    sandbox
        .sh("cutriage isolate")
        .exits(125)
        .says("as in `cutriage isolate python");
    sandbox.write(
        "mine.toml",
        "[[switch]]\nname = 'safe'\nargs = ['--safe']\n[[suppress]]\nkind = 'illegal-address'\nreason = 'old'\n",
    );
    sandbox
        .sh("cutriage --profile coredump --config mine.toml job")
        .exits(0);
    sandbox
        .sh("cutriage isolate")
        .exits(99)
        .says("use      --safe");
}

#[test]
fn ctrl_c_reports_what_is_known_and_claims_no_cure() {
    let body = "[[ $S2 ]] || crash; [[ $S1 ]] || { touch waiting; sleep 600; }";
    let sandbox = with_job(2, body);
    let running = sandbox.start("exec cutriage isolate --out o job");
    sandbox.wait_for(&["waiting"]);
    kill("INT", running.id());
    finish(running)
        .exits(99)
        .says("The search was stopped")
        .says("still came with s1")
        .says("too few to rule out luck");
    let report = sandbox.json("o/report.json");
    assert_eq!(report["isolation"]["cure"], json!([]));
    assert_eq!(sandbox.report("o"), report);
}

#[test]
fn the_time_out_bounds_the_whole_search() {
    let sandbox = with_job(1, "sleep 0.5");
    let done = sandbox.sh("cutriage isolate --timeout 2s --attempts 1000 --out o job");
    done.says("--silence-timeout makes that count");
    assert_eq!(
        sandbox.json("o/report.json")["isolation"]["ending"],
        "out-of-time"
    );
    assert!(sandbox.read("runs").len() <= 5);
}

#[test]
fn a_secret_in_a_switch_is_used_and_never_saved() {
    let sandbox = with_job(
        0,
        "[[ ${#MY_API_TOKEN} == 18 ]] || crash; echo $MY_API_TOKEN",
    );
    let switch = "[[switch]]\nname = 'key'\nenv = { MY_API_TOKEN = 'vq83Jd01mZpL5xTn7a' }\n";
    sandbox.write("cutriage.toml", switch);
    sandbox
        .sh("cutriage isolate --dry-run job")
        .exits(0)
        .says("MY_API_TOKEN")
        .omits("vq83");
    sandbox.sh("test -e runs").exits(1);
    sandbox
        .sh("cutriage isolate --out o job")
        .exits(99)
        .says("CURE  The")
        .omits("vq83");
    sandbox.sh("grep -r vq83 o").exits(1);
}

#[test]
fn a_servers_cure_is_found_though_its_front_end_hangs_after_the_fault() {
    let sandbox = crate::servers::with_server();
    let trouble = "SERVER_FAILS_AT=2 SERVER_THEN=hangs SERVER_CURE=OWN_KERNEL=0";
    let switch = "[[switch]]\nname = 'own'\nenv = { OWN_KERNEL = '0' }";
    sandbox.write("cutriage.toml", switch);
    sandbox
        .sh(&format!(
            "{trouble} cutriage isolate --out o --client \"$SEND\" $SERVE"
        ))
        .exits(99)
        .says("use      OWN_KERNEL=0");
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
#[ignore = "needs the real tools"]
fn a_switch_that_ends_the_training_before_its_fault_is_no_cure_and_the_checkpoint_stays() {
    let sandbox = with_job(1, "").on_path(&tool("torch/bin"));
    sandbox.write("last.pt", "old").write(
        "job.py",
        "import os, torch
optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))])
open('last.pt', 'w').write('new')
for _ in range(3 if 'S1' in os.environ else 7):
    optimizer.step()
if 'S1' not in os.environ:
    raise RuntimeError('CUDA error: an illegal memory access was encountered')",
    );
    sandbox
        .sh("cutriage isolate python job.py")
        .exits(99)
        .says("unusable s1: it ended after 3 steps, and the job fails only after 7");
    assert_eq!(sandbox.read("last.pt"), "old");
}
