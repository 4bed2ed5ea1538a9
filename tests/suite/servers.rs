//! `--ready` and `--client`, against tests/support/server.py.

use crate::support::*;
use serde_json::{Value, json};

/// `$SERVE` starts the small server under vLLM's name, `$SEND` is a client for it, and `$URL` is its health endpoint.
pub fn with_server() -> Sandbox {
    let port = free_port();
    let sandbox = Sandbox::with_stand_in_over("13.2")
        .env("SERVE", &format!("vllm serve tiny --port {port}"))
        .env("SEND", &format!("vllm send --port {port}"))
        .env("URL", &format!("http://127.0.0.1:{port}/health"));
    let server = format!("exec /usr/bin/python3 {ROOT}/tests/support/server.py \"$@\"");
    sandbox.program("vllm", &server);
    sandbox
}

const CHECK: &str = "cutriage --out o --client \"$SEND\" $SERVE";

fn gaps(sandbox: &Sandbox) -> Value {
    each(&sandbox.json("o/report.json")["gaps"], "code")
}

#[test]
fn a_healthy_server_that_we_stop_is_clean() {
    // A proxy is for the client to heed, if it likes.
    let sandbox = with_server().env("http_proxy", "http://127.0.0.1:1");
    let done = sandbox.sh(CHECK).exits(0).says("CLEAN").omits("SIGTERM");
    assert!(done.stderr.contains("request 3 got 200") && done.stdout.is_empty());
    let report = sandbox.json("o/report.json");
    assert_eq!(
        json!([
            report["run"]["stopped_after"],
            report["run"]["signal"],
            each(&report["ranks"], "state"),
            each(&report["warnings"], "code"),
        ]),
        json!(["client", null, ["clean"], ["pooled", "kernels-left-out"]])
    );
    assert!(report["next"].as_str().unwrap().contains("--client 'vllm"));
    assert_eq!(sandbox.report("o"), report);
    sandbox.sh("cat o/parts/*/client.log").says("request 3");
    assert_eq!(sandbox.survivors(), [0; 0]);

    sandbox
        .sh("sed -i /SUMMARY/d o/ranks/*/sanitizer.log; cutriage report --check o")
        .exits(98);
}

#[test]
fn each_rank_of_a_launcher_that_we_stop_is_clean() {
    let sandbox = with_server();
    sandbox.program(
        "one_rank",
        "if [[ $RANK == 1 ]]; then gpu ok; touch up; exec sleep 1000; fi
        until [[ -e up ]]; do sleep 0.1; done; exec $SERVE",
    );
    let launch = format!("{} --no-python one_rank", torchrun(2));
    sandbox
        .sh(&format!(
            "cutriage --out o --ready $URL --client \"$SEND\" {launch}"
        ))
        .exits(0)
        .says("2 of 2 ranks");
    let report = sandbox.json("o/report.json");
    assert_eq!(each(&report["ranks"], "state"), json!(["clean", "clean"]));
    assert_eq!(
        each(&report["warnings"], "code"),
        json!(["kernels-left-out"])
    );
}

#[test]
fn a_clients_background_job_is_waited_for() {
    with_server()
        .sh("cutriage --client '(until [ ! -d /proc/$$ ]; do :; done; echo late traffic) &' $SERVE")
        .exits(0)
        .says("\nlate traffic\n");
}

#[test]
fn ready_alone_checks_the_start_up_and_says_so() {
    with_server()
        .sh("cutriage --ready $URL $SERVE")
        .exits(0)
        .says("covered only the server's start-up");
}

#[test]
fn the_client_runs_outside_the_sanitizer_and_the_hook() {
    with_server()
        .sh("cutriage --client 'env; cat /proc/self/maps' $SERVE")
        .exits(0)
        .says("SANDBOX=")
        .omits("PYTHONPATH=")
        .omits("libsanitizer");
}

#[test]
fn a_workers_fault_ends_the_run_though_the_front_end_and_the_client_hang() {
    // The race comes first, and ends nothing.
    let sandbox = with_server()
        .env("SERVER_RACES_AT", "1")
        .env("SERVER_FAILS_AT", "3")
        .env("SERVER_THEN", "hangs");
    sandbox
        .sh(CHECK)
        .exits(99)
        .says("lookup_tokens")
        .says("stopped the job at its first fault");
    assert!(sandbox.json("o/report.json")["run"]["traffic_failed"].is_null());
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
fn a_known_fault_excuses_the_server_and_the_client_that_it_ends() {
    let sandbox = with_server().env("SERVER_FAILS_AT", "2");
    sandbox.sh(&format!("SERVER_THEN=hangs {CHECK}")).exits(99);
    for then in ["exits", "refuses"] {
        sandbox
            .sh(&format!(
                "SERVER_THEN={then} cutriage --baseline o/report.json --client \"$SEND\" $SERVE"
            ))
            .exits(0)
            .says("nothing is checked past them");
    }
}

#[test]
fn a_hunt_waits_for_a_workers_dump_and_starts_the_server_again_on_its_port() {
    let sandbox = with_server()
        .env("SERVER_FAILS_AT", "1")
        .env("SERVER_THEN", "hangs")
        .env("SERVER_DUMP_SECONDS", "3");
    sandbox
        .sh("cutriage hunt --out o --client \"$SEND\" $SERVE")
        .exits(99);
    assert_eq!(
        sandbox.json("o/report.json")["hunt"],
        json!({"faulted": 1, "reruns": 1, "confirmed": true})
    );
}

#[test]
fn a_client_that_fails_gives_its_exit_code_and_no_clean_verdict() {
    let sandbox = with_server();
    sandbox
        .sh("cutriage --out o --client 'exit 7' $SERVE")
        .exits(7)
        .says("the client failed with exit code 7")
        .omits("the command failed");
    sandbox
        .sh("cutriage report --format junit o")
        .says("<error")
        .omits("the command exited");
    assert_eq!(sandbox.json("o/report.json")["verdict"], "inconclusive");
    assert_eq!(gaps(&sandbox), json!(["client-failed"]));
}

#[test]
fn a_server_that_does_not_last_is_not_green_whatever_it_and_its_client_exit_with() {
    let sandbox = with_server().env("SERVER_FAILURE", "exception");
    for (trouble, client, code, cause) in [
        ("FAILS_AT=0", "true", 1, "exited with code 1 before http"),
        (
            "FAILS_AT=1",
            "$SEND; sleep 1000",
            98,
            "exited with code 0 before the client had finished",
        ),
        (
            "FAILS_AT=1 SERVER_THEN=refuses",
            "$SEND; true",
            98,
            "no longer healthy after the traffic",
        ),
    ] {
        // That profile otherwise exits as the program did.
        sandbox
            .sh(&format!(
                "SERVER_{trouble} cutriage --profile coredump --client '{client}' $SERVE"
            ))
            .exits(code)
            .says(cause)
            .says("Failed     ValueError: the batch is too long");
    }
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
fn a_time_out_says_that_the_server_never_got_ready() {
    let sandbox = with_server().env("SERVER_QUIRK", "never-ready");
    sandbox
        .sh("cutriage --timeout 1s --client 'touch sent' $SERVE")
        .exits(124)
        .says("the server never got ready");
    assert!(!sandbox.cwd.join("sent").exists());
}

#[test]
fn a_server_that_ignores_term_is_killed_and_is_not_clean() {
    let sandbox = with_server().env("SERVER_QUIRK", "ignores-term");
    sandbox.sh(CHECK).exits(98).says("after SIGTERM");
    assert_eq!(gaps(&sandbox)[0], "not-stopped");
    assert_eq!(sandbox.survivors(), [0; 0]);
}

#[test]
fn a_port_that_is_taken_is_refused_before_anything_starts() {
    let other = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = other.local_addr().unwrap();
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .sh(&format!("cutriage --ready http://{address}/ touch started"))
        .exits(125)
        .says(&format!("something already listens on {address}"));
    assert_eq!(sandbox.sh("ls").stdout, "");
}

#[test]
fn the_client_gets_our_signal_and_nothing_of_it_outlives_us() {
    for (signal, has_time) in [("INT", true), ("KILL", false)] {
        let sandbox = with_server();
        sandbox.program(
            "client",
            "trap ': >told' INT; sleep 1000 & touch sending; wait",
        );
        let running = sandbox.start("exec cutriage --client client $SERVE");
        sandbox.wait_for(&["sending"]);
        kill(signal, running.id());
        finish(running).exits(if has_time { 130 } else { -1 });
        eventually("the end of all", || sandbox.survivors().is_empty());
        assert_eq!(sandbox.cwd.join("told").exists(), has_time);
    }
}

#[test]
fn a_secret_of_the_clients_is_in_no_file_and_must_be_given_again() {
    let sandbox = with_server();
    sandbox.program("logging", "echo got plainwords; exec \"$@\"");
    sandbox.program("curl", "echo sent \"$@\" answer-of-the-model");
    sandbox
        .sh("cutriage --out o --client 'curl -H \"Authorization: Bearer plainwords\"' logging $SERVE")
        .exits(0);
    sandbox
        .sh("cutriage ticket --out t o && tar -xzf t/bundle.tar.gz -C t && cat t/ticket.md")
        .exits(0)
        .says("Bearer [redacted]")
        .says("# Once it is ready, in another shell:\ncurl -H");
    sandbox.sh("grep -r plainwords o t").exits(1);
    sandbox.sh("grep -r answer-of-the-model t").exits(1);
    sandbox
        .sh("cutriage explain")
        .exits(125)
        .says("Give --client again");
}

#[test]
fn a_bare_explain_repeats_the_client_but_not_for_the_reproducer() {
    let sandbox = with_server();
    sandbox.sh(CHECK).exits(0);
    let shown = sandbox.sh("cutriage explain --dry-run").exits(0).stdout;
    let (job, reproducer) = shown.split_once("the reproducer").unwrap();
    assert!(job.contains("vLLM's health endpoint") && job.contains("-c 'vllm send"));
    assert!(!reproducer.contains("vllm send"), "{reproducer}");
}

#[test]
fn the_next_step_for_a_server_with_no_client_says_to_add_one() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "vllm",
        "echo 'RuntimeError: CUDA error: misaligned address'; exit 1",
    );
    let check = format!("--profile coredump vllm serve --port {}", free_port());
    sandbox
        .sh(&format!("cutriage {check}"))
        .says("Next       cutriage isolate vllm serve")
        .says("Add --client");
    sandbox
        .sh(&format!("cutriage --client true {check}"))
        .says("Next       cutriage isolate --client true vllm serve")
        .omits("Add --client");
    let log = "Traceback (most recent call last):\n  File \"/env/site-packages/sglang/srt/layers/a.py\", line 3, in forward\n    \
        f()\nRuntimeError: CUDA error: an illegal memory access was encountered\n";
    sandbox
        .write("crash.log", log)
        .sh("cutriage report crash.log")
        .says("YOUR_LAUNCH_COMMAND")
        .says("--client");
}

#[test]
fn sglangs_crash_pickle_is_never_read_or_packed() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.write(
        "dump.py",
        "import pickle, sys
prompt = 'private prompt\\nRuntimeError: CUDA error: misaligned address\\n' + sys.argv[2]
with open(sys.argv[1], 'wb') as file:
    pickle.dump({'requests': [prompt]}, file)",
    );
    let name = "crash_dump_2030-01-05_10-00-00.pkl";
    sandbox.sh("cutriage --out o gpu fault").exits(99);
    // `pg_config` is how a flight recorder's pickle is known.
    sandbox
        .sh(&format!(
            "/usr/bin/python3 dump.py {name} pg_config && /usr/bin/python3 dump.py renamed.log '' && mkdir logs &&
            cp o/ranks/*/sanitizer.log renamed.log logs && tee o/{name} o/ranks/tree/{name} logs/{name} <{name} >/dev/null"
        ))
        .exits(0);
    for line in [
        format!("report {name}"),
        format!("ticket o {name}"),
        "ticket renamed.log".into(),
        "report - <renamed.log".into(),
    ] {
        sandbox
            .sh(&format!("cutriage {line}"))
            .exits(125)
            .says("pickle")
            .omits("private prompt");
    }
    for folder in ["o", "logs"] {
        sandbox
            .sh(&format!(
                "cutriage report {folder} && cutriage ticket --out t{folder} {folder} && cat t{folder}/ticket.* && gzip -dc t{folder}/*.gz"
            ))
            .exits(0)
            .says("scatter_rows")
            .omits("private prompt")
            .omits("misaligned address");
    }
}
