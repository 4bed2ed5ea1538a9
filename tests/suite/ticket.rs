//! `cutriage ticket`.

mod environment;
mod leaks;
mod redaction;
mod shape;
mod trainer;
mod walkthrough;

use crate::support::*;
use proptest::prelude::*;

const UNPACK: &str = "mkdir -p x && tar -xzf t/bundle.tar.gz -C x";

/// Renders the Markdown and parses the pages, and fails on any element, link or mention that is not ours.
const NO_LIVE_MARKUP: &str = r#"
import html.parser, json, re, subprocess, xml.dom.minidom, markdown_it
class Page(html.parser.HTMLParser):
    code = 0
    def handle_starttag(self, tag, attributes):
        assert tag not in ('script', 'img', 'a', 'iframe', 'marquee'), tag
        assert not any(name.startswith('on') for name, _ in attributes), attributes
        self.code += tag == 'code'
    def handle_endtag(self, tag):
        self.code -= tag == 'code'
    def handle_data(self, data):
        assert self.code or self.is_page or '@octocat' not in data, data
def check(text, is_page):
    page = Page()
    page.is_page = is_page
    page.feed(text if is_page else markdown_it.MarkdownIt().enable('table').render(text))
report = lambda format: subprocess.check_output(['cutriage', 'report', '--format', format, 'o'], text=True)
check(open('t/ticket.html').read(), True)
check(open('t/ticket.md').read(), False)
check(report('markdown'), False)
assert '<h2>Minimal reproducer</h2>' in markdown_it.MarkdownIt().render(open('t/ticket.md').read())
assert not xml.dom.minidom.parseString(report('junit')).getElementsByTagName('script')
assert not re.search(r'(?<!\\)\]\(', json.loads(report('sarif'))['runs'][0]['results'][0]['message']['text'])
"#;

const MARKUP: &[&str] = &[
    "<script>alert(1)</script>",
    "\"><img src=x onerror=alert(1)>",
    "```",
    "````` ",
    "</details><marquee>",
    " @octocat ",
    "[x](javascript:y)",
    "` @octocat `",
    "$(touch pwned)",
    "';touch pwned;'",
    "]]>",
    "|",
];

proptest! {
    #![proptest_config(seeded(10))]
    #[test]
    #[ignore = "needs the real tools"]
    fn no_planted_secret_or_markup_survives(
        secrets in prop::array::uniform6("[A-Za-z0-9]{8}[0-9][A-Za-z0-9]{12}"), odd in "[&<>\"'/+ ]{0,2}",
        markup in prop::collection::vec(prop::sample::select(MARKUP), 4),
    ) {
        let [variable, argument, inline, shaped, in_url, printed] = &secrets;
        let markup = markup.concat();
        let sandbox = Sandbox::with_stand_in().env("MARKUP", &markup).env("NCCL_NOTE", &markup).env("VALUE", &format!("{variable}{odd}x"));
        sandbox.program("job", &format!(
            "echo \"$@\" $SERVICE_KEY hf_{shaped} https://me:{in_url}@example.com/x '\"api_key\": \"{printed}\"' \"$MARKUP\"
             gpu fault \"k<$MARKUP>::k\"; gpu fault \"k_$SERVICE_KEY\"; echo \"$MARKUP.cu:1: f: block: [0,0,0], thread: [0,0,0] Assertion $MARKUP $2 failed.\""
        ));
        sandbox.sh(&format!("SERVICE_KEY=$VALUE cutriage --out o job --password {argument} --token={inline} \"$MARKUP\" $'a\\n```\\n@octocat'")).exits(99);
        let done = sandbox.sh(&format!("cutriage ticket o --out t && {UNPACK}")).exits(0).says("credentials in URLs");
        sandbox.sh(&format!("grep -rF {} t x", secrets.clone().map(|secret| format!("-e {secret}")).join(" "))).exits(1);
        sandbox.write("check.py", NO_LIVE_MARKUP).sh("python check.py").exits(0);
        let next = done.stdout.lines().find_map(|line| line.strip_prefix("Next ")).unwrap();
        let reproduce = sandbox.read("t/ticket.md").lines().find(|line| line.starts_with("cutriage job")).unwrap().to_owned();
        let pasted = sandbox.sh(&format!("gh() {{ echo $#; }}; cutriage() {{ echo $#; }}; {next}; {reproduce}; ! ls pwned")).exits(0);
        prop_assert_eq!(pasted.stdout, "6\n6\n");
    }
}

#[test]
fn a_ticket_from_a_huge_log_fits_githubs_limits_and_says_what_it_trimmed() {
    let sandbox = Sandbox::new();
    let kernels = (0..400).map(|n| {
        format!(
            "========= Illegal instruction\n=========     at void k{n}x<{}>(int)+0x10 in k.cu:1\n",
            "float, ".repeat(300)
        )
    });
    sandbox.write("kernels", kernels.collect::<String>());
    sandbox.sh("(cat kernels; head -c 50000000 /dev/urandom | base64; cat $FIXTURES/logs/xid-79.log; echo HOSTNAME=late-box) >log; cutriage ticket log --out t").exits(0).says("Trimmed   evidence/input-1.log");
    // That name is far past what is searched before the bundle is written.
    assert_eq!(
        sandbox
            .sh("tar -xzOf t/bundle.tar.gz | grep -ac '^HOSTNAME=HOST'")
            .stdout,
        "1\n"
    );
    assert!(
        sandbox.read("t/ticket.md").chars().count() < 65_536
            && sandbox.read("t/ticket.md").contains("did not fit")
    );
    assert!(
        sandbox
            .cwd
            .join("t/bundle.tar.gz")
            .metadata()
            .unwrap()
            .len()
            < 25_000_000
    );
    assert_eq!(
        each(&sandbox.report("t/bundle.tar.gz")["findings"], "id"),
        each(&sandbox.report("log")["findings"], "id")
    );
}

#[test]
fn one_finding_can_be_picked_from_a_pipe() {
    let sandbox = Sandbox::new();
    let race = &sandbox.report("$FIXTURES/logs/racecheck.log")["findings"][0];
    let start = &race["id"].as_str().unwrap()[..6];
    sandbox
        .sh(&format!("cutriage ticket - --finding {start} --out t <$FIXTURES/xml/every-kind.xml && cat t/ticket.md"))
        .exits(0)
        .says("tile_sum")
        .omits("route_tokens");
}

#[test]
fn an_id_that_no_finding_has_gets_a_list_of_the_findings() {
    Sandbox::new()
        .sh("cutriage ticket $FIXTURES/logs/racecheck.log --finding 000000")
        .exits(125)
        .says("The findings are:")
        .says("tile_sum");
}

#[test]
fn an_earlier_ticket_is_not_overwritten() {
    Sandbox::new()
        .write("t/ticket.md", "edited")
        .sh("cutriage ticket $FIXTURES/logs/racecheck.log --out t")
        .exits(125)
        .says("already has a ticket");
}

#[test]
fn core_dumps_go_in_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage --profile coredump make_core.py fault")
        .exits(99);
    sandbox
        .sh("cutriage ticket --out t && tar -tzf t/bundle.tar.gz && cutriage report t/bundle.tar.gz")
        .exits(0)
        .says("1 core dump")
        .says("lookup_tokens")
        .omits(".nvcudmp");
    sandbox
        .sh("cutriage ticket --include-cores --out u && tar -tzf u/bundle.tar.gz")
        .exits(0)
        .says(".nvcudmp");
}

#[test]
fn an_assert_in_pytorchs_kernel_is_filed_with_pytorch() {
    Sandbox::new()
        .sh("cutriage ticket $FIXTURES/logs/torch-assert.log")
        .says("gh issue create --repo pytorch/pytorch");
}

/// A crash in `o`, of a command that names `job.yaml`.
fn crash_with_a_config() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .write("job.yaml", "layers: 12\n")
        .program("job", "make_core.py fault")
        .sh("cutriage --profile coredump --out o job --config job.yaml")
        .exits(99);
    sandbox
}

#[test]
fn a_config_that_changed_after_the_run_is_marked() {
    crash_with_a_config()
        .sh("touch -d '1 hour' job.yaml && cutriage ticket o --out t && cat t/ticket.md")
        .says("job.yaml, which has changed since the run started")
        .says("layers: 12");
}

#[test]
fn no_source_leaves_the_config_out() {
    crash_with_a_config()
        .sh("cutriage ticket o --no-source --out t && cat t/ticket.md t/ticket.html")
        .exits(0)
        .omits("layers");
}

#[test]
fn no_source_leaves_a_notebooks_cells_out_of_the_bundle() {
    Sandbox::new()
        .sh(
            "cp -r $FIXTURES/format-1/run o && : >o/ranks/0/cells.jsonl \
             && cutriage ticket o --no-source --out t && tar -tzf t/bundle.tar.gz",
        )
        .says("ranks/0/output.log")
        .omits("cells.jsonl");
}

#[test]
fn a_report_from_elsewhere_cannot_have_a_local_file_quoted() {
    crash_with_a_config()
        .sh("cp o/report.json sent.json && cutriage ticket sent.json --out t && cat t/ticket.md")
        .exits(0)
        .omits("layers");
}

#[test]
fn a_bundle_cannot_write_outside_its_temporary_folder() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir tmp; echo x >f; tar -czPf up.tgz --transform 's,^f,../escaped,' f; tar -czPf absolute.tgz --transform \"s,^f,$PWD/escaped,\" f").exits(0);
    for bundle in ["up", "absolute"] {
        sandbox
            .sh(&format!("TMPDIR=$PWD/tmp cutriage report {bundle}.tgz"))
            .exits(125)
            .says("leads outside");
    }
    sandbox
        .sh("ln -s $PWD link; tar -czf link.tgz link --transform 's,^f,link/escaped,' f; TMPDIR=$PWD/tmp cutriage report link.tgz")
        .says("link.tgz/link is a link");
    sandbox.sh("! ls escaped && rmdir tmp").exits(0);
}

#[test]
fn secrets_and_names_are_found_in_the_forms_that_logs_have_them() {
    let log = "api_key = \"HIDE01aaa\"\ntoken: HIDE02aaa\n  wandb_api_key ........ HIDE03aaa\nwandb login HIDE04aaa\ncurl -u bob:HIDE05 -H 'Authorization: Basic HIDE06'
https://x/y?sv=1&sig=HIDE07 {'password': 'two HIDE08'} --password=a&HIDE09 ['--token', 'HIDE10']\n-----BEGIN RSA PRIVATE KEY-----\nHIDE11aaaaaaaaaaaaaaaaaaaa\n-----END RSA PRIVATE KEY-----
Jan  1 10:00:00 HIDE12 kernel: x\n*** STEP 12.0 ON HIDE13 CANCELLED\nHIDE14: [rank0]: x\n[HIDE15.corp.example.com:12345] x\nhide16@HIDE17:~/p$ ls
env[\"HF_TOKEN\"] = \"HIDE20\"; env.setdefault('WANDB_API_KEY', 'HIDE21')\nAPI_KEY: Optional[str] = \"HIDE22\"\npassword:   HIDE23\napi_key:\tHIDE24
AWS_SECRET_ACCESS_KEY    = HIDE25\nt.py --api-keys HIDE26 --token \"a<b>HIDE27\" --wandb-key \\\r\n  HIDE28 --lr 3\ndocker login -u x -p HIDE29
File \"/users/hide30/a.py\", /home/2020/hide31/a.py <text>token=HIDE32</text> /home/1234567/kept.py\n│ hf_token │ HIDE33aa │\npassword: hideword batch = 3\nkey: str | None = \"HIDE34\"\nDB_CONNECTION_STRING=HIDE35
[rank0]: HIDE18:123:456 [0] enqueue.cc:1 NCCL WARN Cuda failure 700 an illegal memory access was encountered
/tmp/torchinductor_hide19/ab/c.py:38: unknown: block: [0,0,0], thread: [0,0,0] Assertion `key == 3` failed.\nthe key to a pass: keep this, max_tokens=4096\n";
    let sandbox = Sandbox::new();
    sandbox
        .write("log", log)
        .sh(&format!("cutriage ticket log --out t && {UNPACK}"))
        .exits(0);
    sandbox
        .sh("grep -riI -e 'hide[0-9]' -e hideword t x")
        .exits(1);
    sandbox
        .sh("cat x/*/evidence/*")
        .says("`key == 3`")
        .says("--lr 3")
        .says("/kept.py")
        .omits("1234567")
        .says("</text>")
        .says("the key to a pass: keep this, max_tokens=4096");
}

#[test]
fn a_kernel_of_any_known_package_is_filed_in_that_packages_repository() {
    for (module, repository) in [
        (
            "flash_attn_2_cuda.cpython-312.so",
            "--repo Dao-AILab/flash-attention",
        ),
        (
            "bitsandbytes/libbitsandbytes.so",
            "--repo bitsandbytes-foundation/bitsandbytes",
        ),
        ("unheard_of/_C.so", "create --title"),
    ] {
        let log = format!(
            "========= Illegal instruction\n\
             =========     at step(int)+0x10\n\
             =========     Saved host backtrace up to driver entry point at kernel launch time\n\
             =========         Host Frame: launch [0x2b1c] in /env/lib/python3.12/site-packages/{module}\n"
        );
        Sandbox::new()
            .write("log", log)
            .sh("cutriage ticket log")
            .exits(0)
            .says(repository);
    }
}

#[test]
fn no_source_leaves_out_the_code_of_the_cell_that_faulted() {
    let sandbox = Sandbox::new();
    let mut report = sandbox.report("$FIXTURES/logs/racecheck.log");
    report["findings"][0]["cell_code"] = "our_own_model(batch)".into();
    let ticket = "tar -xzf t/bundle.tar.gz -C t && rm t/*.gz && grep -rl our_own_model t";
    sandbox.write("report.json", report.to_string());
    sandbox
        .sh(&format!("cutriage ticket report.json --out t && {ticket}"))
        .exits(0);
    sandbox
        .sh(&format!(
            "rm -r t && cutriage ticket report.json --no-source --out t && {ticket}"
        ))
        .exits(1);
}

#[test]
fn a_ranks_log_that_cannot_be_read_still_gives_a_ticket() {
    Sandbox::new()
        .sh("cp -r $FIXTURES/format-1/run o && chmod 0 o/ranks/0/output.log && unshare -U cutriage ticket o --out t && cat t/ticket.md")
        .exits(0)
        .says("output.log is left out")
        .says("cannot read o/ranks/0/output.log");
}

#[test]
fn the_ticket_of_one_stuck_process_names_its_line() {
    Sandbox::new()
        .write(
            "job.py",
            "import time\ndef load():\n    time.sleep(600)\nload()\n",
        )
        .sh("cutriage --profile coredump --timeout 3s python3 job.py; cutriage ticket")
        .says("--title 'Hang in load (");
}

#[test]
fn the_evidence_of_an_explains_bundle_opens_by_itself() {
    let sandbox = Sandbox::new();
    let script = "cp -r $FIXTURES/release-0.1/explain o && mkdir whole bare old \
        && cutriage ticket o --out t && tar xf t/bundle.tar.gz -C whole \
        && cutriage ticket o --no-source --out u && tar xf u/bundle.tar.gz -C bare \
        && tar xf $FIXTURES/release-0.1/bundle.tar.gz -C old";
    sandbox.sh(script).exits(0);
    assert_eq!(
        sandbox.sh("find whole bare -name trial.json").stdout,
        "whole/cutriage-bundle/evidence/run-1/trials/1/trial.json\n"
    );
    for unpacked in ["whole", "bare", "old"] {
        sandbox
            .sh(&format!(
                "cutriage report {unpacked}/cutriage-bundle/evidence"
            ))
            .exits(0)
            .says("FAULT");
    }
}
