//! A rerun destroys nothing. Most jobs here are plain Python, under a hunt.

use crate::support::*;

/// Each file, link and folder with its mode, time and contents, and each file's inode.
const LIST: &str =
    "find data -printf '%p %y %m %l %T@' '(' -type d -printf '\\n' -o -printf ' %i\\n' ')' | sort
find data -type f -print0 | sort -z | xargs -0 md5sum";

const USERS_FILES: &str = "mkdir -p data/{step-1/deep,step-2,empty} && cd data
for file in last.pt best.pt table.bin target step-1/{model,deep/shard} step-2/model $'odd\\n\\xff'; do echo \"old $file\" >\"$file\"; done
ln -s target link && ln -s step-2 latest && ln best.pt best-backup.pt && chmod 640 last.pt && chmod 750 step-1";

/// Every way in which Python changes a file. It fails unless it starts from the user's files.
const EVERY_CHANGE: &str = "import os, pathlib, shutil, tempfile
os.chdir('data')
assert open('last.pt').read() == 'old last.pt\\n' and not os.path.exists('step-3')
def write(path, text='new'):
    with open(path, 'w') as file:
        file.write(text)
os.rename('last.pt', 'previous.pt')
write('previous.pt')
write('last.pt')
write('best.pt')
write('link')
write(b'odd\\n\\xff')
with open('table.bin', 'r+') as file:
    file.write('NEW')
assert open('table.bin').read() == 'NEW table.bin\\n'
os.link('step-2/model', 'second-name')
os.truncate('second-name', 2)
staging = tempfile.mkdtemp(dir='.')
write(staging + '/model')
os.rename(staging, 'step-3')
shutil.rmtree('step-1')
os.rename('step-2', 'step-1')
os.makedirs('step-2/more')
write('step-2/more/model')
os.close(os.open('model', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open('step-1', os.O_RDONLY)))
os.symlink('step-3', 'latest.new')
os.replace('latest.new', 'latest')
os.rmdir('empty')
pathlib.Path('empty').write_text('now a file')
os.chdir('..')
";

struct Files {
    sandbox: Sandbox,
    before: String,
}

impl Files {
    fn with_job(job: &str) -> Files {
        Files::made_by(USERS_FILES, Sandbox::new(), job)
    }

    fn made_by(script: &str, sandbox: Sandbox, job: &str) -> Files {
        sandbox.write("job.py", job).sh(script).exits(0);
        let before = sandbox.sh(LIST).exits(0).stdout;
        Files { sandbox, before }
    }

    fn hunt(&self, attempts: u32) -> Done {
        let line = format!("cutriage hunt --attempts {attempts} --out o python3 job.py");
        self.sandbox.sh(&line).exits(98)
    }

    #[track_caller]
    fn are_as_they_were(&self) {
        assert_eq!(self.sandbox.sh(LIST).stdout, self.before);
        assert!(!self.sandbox.cwd.join(".cutriage-unfinished").exists());
    }

    /// The job must make `waiting`, and then sleep.
    fn start_hunt(&self) -> Running {
        let running = self
            .sandbox
            .start("exec cutriage hunt --out o python3 job.py");
        self.sandbox.wait_for(&["waiting"]);
        running
    }

    fn kill_all(&self, running: Running) {
        let pids = Vec::from_iter(self.sandbox.survivors().iter().map(u32::to_string));
        self.sandbox.sh(&format!("kill -KILL {}", pids.join(" ")));
        finish(running);
    }
}

const THEN_WAIT: &str = "open('waiting', 'a')\nimport time\ntime.sleep(300)\n";

#[test]
fn every_kind_of_change_is_undone_and_each_attempts_files_are_set_aside() {
    let files = Files::with_job(EVERY_CHANGE);
    files
        .hunt(2)
        .says("no GPU fault in 2 attempts")
        .says("o/kept/attempts-1 and ")
        .omits("failed for another reason")
        .omits("may overwrite");
    files.are_as_they_were();
    for file in ["last.pt", "best.pt", "step-3/model", "step-2/more/model"] {
        for attempt in ["attempts-1", "attempts-2"] {
            let aside = format!("o/kept/{attempt}/written/data/{file}");
            assert_eq!(files.sandbox.read(&aside), "new", "{aside}");
        }
    }
    assert_eq!(
        files.sandbox.report("o"),
        files.sandbox.json("o/report.json")
    );
}

#[test]
fn what_rm_mv_and_cp_do_is_undone_whoever_starts_them() {
    let files = Files::with_job(
        "import os, subprocess
os.chdir('data')
assert open('last.pt').read() == 'old last.pt\\n' and not os.path.exists('step-3')
open('new', 'w').write('new')
subprocess.run(['cp', 'new', 'best.pt'], check=True)
assert os.system('set -e; cp -n new table.bin || true; grep -q old table.bin; cp new link; mv last.pt previous.pt;'
    'cp new previous.pt; mkdir -p step-3/deep; cp -t step-3/deep new; cp -r step-3/. step-1; cp -a step-3 step-4;'
    'mv step-2 step-1/; ln -sfn step-3 latest; rm -rf step-[1]* odd*; rmdir empty') == 0",
    );
    files
        .sandbox
        .write("train.sh", "rm data/best-backup.pt && python3 job.py")
        .sh("cutriage hunt --attempts 2 --out o sh train.sh")
        .says("no GPU fault in 2 attempts")
        .omits("failed")
        .omits("could not keep");
    files.are_as_they_were();
    let aside = "o/kept/attempts-2/written/data/step-4/deep/new";
    assert_eq!(files.sandbox.read(aside), "new");
}

#[test]
fn backups_links_and_long_options_of_mv_and_cp_are_undone_too() {
    let files = Files::made_by(
        "mkdir -p data/{from/deep,to} && cd data && ln -s deep from/latest && ln -s . to/latest
        for file in a a~ b b.bak c from/deep/d to/c; do echo old $file >$file; done",
        Sandbox::new(),
        "import os
assert os.system('set -e; cd data; cp --target=to c; cp --parents from/deep/d to; cp -a from/. to; mv -b c a;'
    'cp -S .bak a b; cp --backup=numbered a b; mkdir -p new/../other/deep') == 0",
    );
    files.hunt(1).omits("failed");
    files.are_as_they_were();
}

#[test]
fn rm_and_cp_do_no_more_and_no_less_in_a_rerun() {
    let files = Files::with_job("import os\nassert os.system('sh -e job.sh') == 0");
    files.sandbox.write(
        "job.sh",
        r#"before=$(ls -i data/last.pt); cp -n data/best.pt data/last.pt || true; touch -t 200001010000 stale
        cp -u stale data/last.pt
        test "$before" = "$(ls -i data/last.pt)"
        rm data/target o 2>&1 | grep 'Is a directory'; test ! -e data/target
        (mkdir gone; cd gone; rmdir ../gone; rm ../data/table.bin)
        rm=$(command -v rm); PATH=${rm%/*} rm data/link; echo "recorded $rm""#,
    );
    let done = files.hunt(1).says("(exit code 0)");
    files.are_as_they_were();
    let recorded = done.stdout.split("recorded ").nth(1).unwrap().trim();
    let later = format!("touch later && {recorded} later && test ! -e later");
    files.sandbox.sh(&later).exits(0);
}

#[test]
fn a_file_that_a_script_made_and_removed_does_not_come_back() {
    let files = Files::with_job("import os\nos.system('echo $$ >lock; rm lock')");
    files.hunt(1);
    let keeps_births = files.sandbox.sh("stat -c %W job.py").stdout != "0\n";
    assert_eq!(files.sandbox.cwd.join("lock").exists(), !keeps_births);
}

#[test]
fn an_opener_changes_its_own_file_and_no_namesake() {
    let files = Files::with_job(
        "import os
os.chdir('data/step-1')
folder = os.open('../step-2', os.O_RDONLY)
open('model', 'w', opener=lambda name, flags: os.open(name, flags, dir_fd=folder)).write('new')
print('it holds', open('model').read())",
    );
    files.hunt(1).says("it holds old step-1/model");
    files.are_as_they_were();
}

#[test]
fn a_ticket_has_none_of_the_jobs_files() {
    let files = Files::with_job("open('data/status.json', 'w').write('{\"host\": \"weights\"}')");
    files.hunt(1).says("(1 file) is set aside");
    let packed = "cutriage ticket --out t o && tar tf t/bundle.tar.gz";
    let listing = files.sandbox.sh(packed).exits(0).stdout;
    assert!(
        listing.contains("series.json") && !listing.contains("kept"),
        "{listing}"
    );
}

#[test]
fn logs_caches_and_files_that_are_only_read_are_left_alone() {
    let files = Files::with_job(
        "import os
open('data/table.bin', 'r+').read()
cache = os.path.expanduser('~/.cache/tool')
for folder in (cache, cache + '/checkpoints', 'out/step-1', 'out/hf_cache'):
    os.makedirs(folder, exist_ok=True)
    print('new', file=open(folder + '/file', 'w'))
for log in ('old.log', 'out/new.log'):
    print('more', file=open(log, 'a'))",
    );
    let sandbox = files.sandbox.write("old.log", "old\n");
    files.hunt(2);
    files.are_as_they_were();
    assert_eq!(sandbox.read("old.log"), "old\nmore\nmore\n");
    assert_eq!(sandbox.read("out/new.log"), "more\nmore\n");
    let left =
        sandbox.sh("find out ~/.cache/tool o/kept/*/written/data -type f -printf '%P\\n' | sort");
    assert_eq!(left.stdout, "file\nhf_cache/file\nnew.log\n");
}

#[test]
fn a_file_that_is_open_for_appending_comes_back_only_if_the_job_did_more_than_append() {
    let files = Files::with_job(
        "for name in ('emptied', 'overwritten', 'grown'):
    with open(name, 'a') as file:
        if name == 'emptied':
            file.truncate(0)
        file.write('new')
open('overwritten', 'w').write('old and new')",
    );
    for name in ["emptied", "overwritten", "grown"] {
        files.sandbox.write(name, "old");
    }
    files.hunt(2).omits("not back").omits("something else");
    let all = files.sandbox.sh("paste emptied overwritten grown");
    assert_eq!(all.stdout, "old\told\toldnewnew\n");
}

#[test]
fn old_weights_are_kept_even_in_a_cache() {
    let files = Files::made_by(
        "mkdir -p data/.cache/run && echo old >data/.cache/run/model.pt",
        Sandbox::new(),
        "open('data/.cache/run/model.pt', 'w').write('new')",
    );
    files.hunt(1).says("(1 file) is set aside");
    files.are_as_they_were();
}

#[test]
fn ranks_that_update_one_file_at_once_all_see_each_others_writes() {
    let files = Files::with_job(
        "import os
ranks = []
for rank in range(8):
    ranks.append(os.fork())
    if ranks[-1] == 0:
        with open('data/table.bin', 'r+') as file:
            file.seek(rank)
            file.write(str(rank))
        os.makedirs('data/step-3', exist_ok=True)
        for path in ('data/last.pt', f'data/step-3/shard-{rank}'):
            open(path, 'w').write('new')
        os._exit(0)
assert all(os.waitpid(rank, 0)[1] == 0 for rank in ranks)",
    );
    files.hunt(1).omits("failed for another reason");
    files.are_as_they_were();
    let table = files
        .sandbox
        .read("o/kept/attempts-1/written/data/table.bin");
    assert_eq!(table, "01234567e.bin\n");
}

#[test]
fn after_a_kill_of_everything_the_next_cutriage_puts_the_files_back() {
    let files = Files::with_job(&format!("{EVERY_CHANGE}{THEN_WAIT}"));
    let running = files.start_hunt();
    // It leaves an attempt that is still going alone.
    files
        .sandbox
        .sh("cutriage report o")
        .says("not put back yet");
    assert_eq!(files.sandbox.read("data/last.pt"), "new");
    files.kill_all(running);
    files
        .sandbox
        .sh("cutriage report o")
        .says("an earlier cutriage could not finish");
    files.are_as_they_were();
}

#[test]
fn a_kill_between_any_two_steps_of_the_hook_loses_nothing() {
    // This hook hears of each change of the job's, and of each of cutriage's own.
    let killer = "import os, sys
left = int(os.environ['STEPS'])
def count(event, arguments):
    global left
    if event in ('os.rename', 'os.link', 'os.remove', 'os.rmdir', 'os.chmod'):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
";
    let job = "open('data/last.pt', 'w')\nimport shutil\nshutil.rmtree('data/step-2')";
    let files = Files::with_job(&format!("{killer}{job}"));
    for steps in 1.. {
        let line = format!("STEPS={steps} cutriage hunt --attempts 1 python3 job.py");
        let done = files.sandbox.sh(&line);
        files.are_as_they_were();
        if done.stderr.contains("(exit code 0)") {
            assert!(steps > 6);
            break;
        }
    }
}

#[test]
fn what_the_job_saves_after_cutriage_is_killed_is_undone_too() {
    // The wrapper leads the job's process group. While it is stopped, it cannot cut the job's time short.
    let files = Files::with_job(
        "import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
open('waiting', 'a')
signal.sigwait([signal.SIGTERM])
os.kill(os.getpgrp(), signal.SIGSTOP)
while not os.path.exists('save'):
    time.sleep(0.02)
with open('data/last.pt', 'w') as file:
    file.write('new')
os.kill(os.getpgrp(), signal.SIGCONT)",
    );
    let sandbox = &files.sandbox;
    let hunt = files.start_hunt();
    kill("KILL", hunt.id());
    // A process keeps its locks for a moment after it is sent KILL.
    sandbox
        .sh("flock o/kept/attempts-1/attempt.json true")
        .exits(0);
    let report = sandbox.start("cutriage report o 2>said");
    eventually("the report waits", || {
        sandbox.read("said").contains("waiting for the job")
    });
    sandbox.write("save", "");
    finish(report);
    let said = sandbox.read("said");
    assert!(said.contains("back as they were"), "{said}");
    finish(hunt);
    files.are_as_they_were();
}

#[test]
fn a_file_that_was_written_after_the_kill_stays_and_so_does_its_original() {
    let files = Files::with_job(&format!("{EVERY_CHANGE}{THEN_WAIT}"));
    files.kill_all(files.start_hunt());
    let sandbox = &files.sandbox;
    sandbox
        .sh("sleep 1.1; echo real | tee data/last.pt data/step-3/more; cutriage report o")
        .says("something else has written 1 file");
    assert_eq!(sandbox.read("data/last.pt"), "real\n");
    assert_eq!(sandbox.read("data/step-3/model"), "new");
    assert_eq!(sandbox.read("data/best.pt"), "old best.pt\n");
    let original = sandbox.sh("cat o/kept/attempts-1/originals$PWD/data/last.pt");
    assert_eq!(original.stdout, "old last.pt\n");
}

#[test]
fn a_job_cannot_remove_the_originals_with_the_folder_that_they_are_kept_in() {
    let files = Files::with_job(
        "import shutil\nopen('data/last.pt', 'w')\nshutil.rmtree('o/kept', ignore_errors=True)\nshutil.move('o', 'p')",
    );
    files
        .hunt(1)
        .says("cutriage made a change of the job's fail");
    files.are_as_they_were();
}

/// Runs `script` with `data` on a file system of its own, of 2 MB.
fn on_small_disk(job: &str, script: &str) -> Done {
    let sandbox = Sandbox::new();
    let script = format!(
        "set -e; mkdir disk && mount -t tmpfs -o size=2m none disk && ln -s disk/project/data data
        mkdir -p disk/project/data; echo old >data/last.pt; set +e; {script}"
    );
    sandbox.write("job.py", job).write("inside", script);
    sandbox.sh("unshare -rm bash inside")
}

#[test]
fn files_on_another_file_system_stay_on_it_and_come_back_when_it_is_full() {
    on_small_disk(
        "open('data/last.pt', 'wb').write(bytes(3 << 20))",
        "cutriage hunt --attempts 5 python3 job.py; cat data/last.pt; ls disk/.cutriage-kept-*/*/written/disk/project/data",
    )
    .says("No space left on device")
    .says("no GPU fault in 1 attempt,")
    .says("there is no room")
    .says("old\nlast.pt\n");
}

#[test]
fn an_update_that_there_is_no_room_to_undo_is_not_made() {
    on_small_disk(
        "open('data/table', 'r+').write('new')",
        "head -c 1500000 /dev/zero >data/table; cutriage hunt --attempts 1 python3 job.py; cmp -n 9 data/table /dev/zero",
    )
    .exits(0)
    .says("cutriage stopped this change")
    .says("data/table: No space left on device");
}

#[test]
fn a_file_that_is_a_mount_by_itself_is_copied_and_written_back() {
    on_small_disk(
        "open('mounted.pt', 'w').write('new')",
        "touch mounted.pt; mount --bind data/last.pt mounted.pt; cutriage hunt --attempts 1 --out o python3 job.py
        echo $(cat mounted.pt o/kept/*/written/mounted.pt)",
    )
    .says("old new\n");
}

#[test]
fn a_job_that_cannot_be_guarded_is_warned_of_and_on_a_terminal_asked_about() {
    let sandbox = Sandbox::new();
    let hunt = "cutriage hunt --attempts 1 python3 -I -c 'open(\"ran\", \"a\").write(\"x\")'";
    let answering = "import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execvp('bash', ['bash', 'hunt'])
os.write(terminal, sys.argv[1].encode() + b'\\n')
try:
    while text := os.read(terminal, 4096):
        sys.stdout.buffer.write(text)
except OSError:
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";
    sandbox.write("hunt", hunt).write("answer.py", answering);
    sandbox.sh("python3 answer.py ''").exits(125).says("[y/N]");
    assert_eq!(sandbox.read("ran"), "");
    sandbox.sh("python3 answer.py y").exits(98);
    sandbox
        .sh(hunt)
        .exits(98)
        .says("may overwrite its checkpoints")
        .omits("[y/N]");
    assert_eq!(sandbox.read("ran"), "xx");
}

#[test]
#[ignore = "needs the real tools"]
fn pytorchs_savers_and_trainers_rotation_are_undone_on_two_ranks() {
    let job = std::fs::read_to_string(fixture("explain/savers.py")).unwrap();
    let files = Files::made_by(
        "mkdir data && python job.py 1",
        Sandbox::with_stand_in(),
        &job,
    );
    files
        .sandbox
        .sh(&format!(
            "cutriage explain --out o {} job.py 3",
            torchrun(2)
        ))
        .exits(98)
        .says("the job ended well")
        .says("resumed at step 1")
        .omits("failed");
    files.are_as_they_were();
    let aside = files
        .sandbox
        .sh("cd o/kept/attempts-1/written/data && echo * run/* sharded/* final/tokenizer.json");
    assert_eq!(
        aside.stdout,
        "final model.pt model.safetensors run scripted.pt sharded run/checkpoint-3 sharded/__0_0.distcp sharded/__1_0.distcp final/tokenizer.json\n"
    );
}

#[test]
#[ignore = "needs the real tools"]
fn a_read_only_checkpoint_and_a_parquet_file_come_back() {
    let files = Files::made_by(
        "mkdir data && echo old | tee data/model.safetensors data/scores.parquet && chmod 444 data/model.safetensors",
        Sandbox::with_stand_in(),
        "import numpy, pyarrow.parquet, safetensors.numpy
safetensors.numpy.save_file({'weight': numpy.ones(2)}, 'data/model.safetensors')
pyarrow.parquet.write_table(pyarrow.table({'score': [1]}), 'data/scores.parquet')",
    );
    // Root may write any file, except from a namespace of its own.
    files
        .sandbox
        .sh("cutriage explain --out o unshare --user python job.py")
        .says("(2 files) is set aside");
    files.are_as_they_were();
}
