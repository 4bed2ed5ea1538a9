//! A log gives the same findings however it was packed, decorated or exported.

use super::*;

/// Each of these reads the log on standard input, and writes it as someone else would have it.
fn assert_each_changes_nothing(fixtures: &[&str], filters: &[&str]) {
    let sandbox = Sandbox::new();
    for name in fixtures {
        let plain = sandbox.report(&fixture(name));
        for filter in filters {
            sandbox
                .sh(&format!("(mkdir in; cd in; cp $FIXTURES/{name} a.log; ({filter}) <a.log >../log); rm -r in"))
                .exits(0);
            let report = sandbox.report("log");
            for field in ["findings", "gaps"] {
                assert_eq!(report[field], plain[field], "{name} through {filter}");
            }
        }
    }
}

#[test]
#[ignore = "needs the real tools"]
fn compression_and_archives_change_nothing() {
    assert_each_changes_nothing(
        &["logs/sanitizer-12.log"],
        &[
            "xz",
            "zstd",
            "bzip2",
            "gzip | xz",
            "head -9 | xz; tail -n +10 a.log | xz",
            "head -9 | bzip2; tail -n +10 a.log | bzip2",
            // pzstd starts each frame with one that is to be skipped.
            r"head -9 | zstd; printf 'P*M\30\1\0\0\0x'; tail -n +10 a.log | zstd",
            "zip -q - a.log | cat",
            "ln -s a.log latest.log; zip -qy0 z *.log; cat z.zip",
            "tar -c a.log | zstd",
            "mkdir d; tar -cz d; tar -cz a.log",
            "tar -czf t.tgz a.log; zip -q z t.tgz; cat z.zip",
        ],
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_compressed_log_that_is_cut_or_damaged_is_never_clean() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.log",
        "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n",
    );
    for pack in ["xz", "zstd", "bzip2", "zip -q - -"] {
        sandbox
            .sh(&format!(
                "{pack} <a.log >whole; cutriage report --check whole"
            ))
            .exits(0);
        let whole = std::fs::read(sandbox.cwd.join("whole")).unwrap();
        let mut changed = whole.clone();
        changed[whole.len() * 2 / 5] ^= 4;
        for damaged in [&whole[..whole.len() - 5], &changed] {
            let done = sandbox
                .write("log", damaged)
                .sh("cutriage report --check log");
            assert!([98, 125].contains(&done.code), "{pack}: {done:?}");
        }
    }
}

#[test]
fn links_and_a_macs_files_in_a_tar_change_nothing() {
    assert_each_changes_nothing(
        &["logs/sanitizer-12.log"],
        &[
            "mkdir d; ln -s ../a.log d/latest; ln -s d/latest last; ln a.log b.log; tar -c .",
            r"printf '\0\5\26\7\0\2\0\0\1\1\1\1\1\1\1\1\1' | tee ._a.log >.DS_Store; tar -cz .",
            "truncate -s +1M a.log; tar -cS a.log",
        ],
    );
}

#[test]
fn a_link_to_what_an_archive_lacks_is_named_and_not_followed() {
    Sandbox::new()
        .write("a.log", "========= ERROR SUMMARY: 0 errors\n")
        .sh("ln -s $FIXTURES/logs/racecheck.log b.log; tar -cf t.tar *.log; cutriage report --check t.tar")
        .exits(98)
        .says("t.tar/b.log is a link");
}

#[test]
fn a_job_that_githubs_download_holds_twice_counts_once() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("mkdir -p logs/gpu; sed 's/^/2030-01-05T04:12:00.1234567Z /' $FIXTURES/logs/sanitizer-11.log \
             | tee logs/0_gpu.txt >'logs/gpu/3_Run tests.txt'; python3 -m zipfile -c logs.zip logs/*")
        .exits(0);
    assert_eq!(
        sandbox.report("- <logs.zip")["findings"],
        sandbox.report("$FIXTURES/logs/sanitizer-11.log")["findings"]
    );
}

#[test]
fn an_archive_that_expands_past_the_limit_is_refused() {
    let script = "import zipfile
with zipfile.ZipFile('big.zip', 'w') as archive:
    archive.writestr('a.log', 'x')
    archive.filelist[0].file_size = 2_000_000_000";
    Sandbox::new()
        .write("make.py", script)
        .sh("python3 make.py; cutriage report big.zip")
        .exits(125)
        .says("expands past the limit");
}

#[test]
fn what_was_unpacked_is_private_and_no_signal_leaves_it_behind() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("mkdir tmp; seq 99999 >a.log; tar -cf t.tar a.log; mkfifo pipe")
        .exits(0);
    for (command, signal, code) in [
        ("report", "TERM", 143),
        ("report", "HUP", 129),
        ("ticket", "TERM", 143),
    ] {
        let script = format!(
            "TMPDIR=$PWD/tmp cutriage {command} - <pipe & exec 3>pipe; head -c 300000 t.tar >&3
             until ls tmp/.tmp*/* >/dev/null 2>&1; do sleep 0.02; done
             stat -c %a tmp/.tmp*; kill -{signal} $!; wait $!; echo $?; ls -A tmp"
        );
        assert_eq!(sandbox.sh(&script).stdout, format!("700\n{code}\n"));
    }
}

#[test]
fn colour_and_what_ci_services_add_change_nothing() {
    assert_each_changes_nothing(
        &["logs/sanitizer-12.log", "logs/torch-illegal-access.log"],
        &[
            r"sed 's/\w\+/\x1b[1;31m&\x1b(B\x1b[m/g'",
            r"sed 's/\w\+/#033[31m&#033[0m/g; s/^/ 5%|#  |#015/; s/$/#015/'",
            "sed 's/^/2030-01-05T04:12:00.1234567Z ##[error]/'",
            r"seq 99999; sed 's/ /\xc2\xa0/g'",
            "(yes 正在训练模型，请稍候。Обучение | head -3000; cat) | iconv -f UTF-8 -t UTF-16",
            r#"echo '{"cells": [], "nbformat": 4}'; cat"#,
            r#"echo '{"schema": 1, "findings": [], "verdict": "clean"}'; cat"#,
        ],
    );
}

#[test]
fn an_export_changes_nothing() {
    let python = |code: &str| {
        format!(
            "python3 -c \"import csv, json, sys; lines = list(enumerate(sys.stdin.read().splitlines())); {code}\""
        )
    };
    let exports = [
        "print(json.dumps([{'textPayload': line, 'timestamp': at} for at, line in lines[::-1]], indent=2))",
        "[print('2030-01-05T04:12:00Z', json.dumps({'log': line})) for _, line in lines]",
        "csv.writer(sys.stdout).writerows([('timestamp', 'message'), *lines])",
    ]
    .map(python);
    assert_each_changes_nothing(
        &["logs/sanitizer-12.log", "logs/torch-illegal-access.log"],
        &exports.each_ref().map(String::as_str),
    );
}

#[test]
fn each_limit_that_is_reached_is_named() {
    let record = "========= Illegal instruction\n=========     at k()+0x10 in k.cu:1\n";
    let many = |times: usize, line: &str| -> String {
        (0..times)
            .map(|n| line.replace('§', &n.to_string()))
            .collect()
    };
    let sandbox = Sandbox::new();
    for (log, words) in [
        (
            record.to_owned() + &many(300, "=========         Host Frame: f§ in a.py:1\n"),
            "256 frames",
        ),
        (
            record.to_owned() + &many(9, "=========     remark §\n"),
            "8 lines of detail",
        ),
        (many(40, &record.replace(":1", ":1§")), "32 source lines"),
        (many(120, "+ compute-sanitizer ./app §\n"), "100 notes"),
        (
            many(4100, "[rank§]: ========= COMPUTE-SANITIZER\n"),
            "4,096 processes",
        ),
    ] {
        let report = sandbox.write("log", log).report("log");
        let notes = report["warnings"].as_array().unwrap().iter();
        let limits: Vec<_> = notes.filter(|note| note["code"] == "input-limit").collect();
        assert!(
            limits.len() == 1 && limits[0].to_string().contains(words),
            "{words}: {limits:?}"
        );
    }
}

#[test]
fn a_later_file_of_the_same_name_in_a_tar_hides_no_fault() {
    let clean = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n";
    Sandbox::new()
        .write("clean", clean)
        .sh("cp $FIXTURES/logs/racecheck.log a.log; tar -cf t.tar a.log; cp clean a.log; tar -rf t.tar a.log
             cutriage report --check t.tar")
        .exits(99);
}
