//! A job that is a server: waiting until it is ready, running its client, and saying when to stop it.

use super::client;
use super::client::Client;
use super::part::PartFolder;
use super::relay::Relay;
use crate::base::http::{HttpAnswer, HttpUrl};
use crate::base::os::process;
use crate::base::{console, text};
use crate::launch::plan::ServerPlan;
use crate::model::PlannedStop;
use crate::privacy::Secrets;
use crate::rundir;
use crate::rundir::{Stop, TrafficRecord};
use anyhow::{Result, ensure};
use std::sync::mpsc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// Between two questions to a server that is starting. It may log each one.
const QUESTION_PAUSE: Duration = Duration::from_millis(250);
/// A health check may run the model, under the sanitizer.
const ANSWER_TIME: Duration = Duration::from_secs(300);
/// The same after a client has failed, when the answer only adds to the cause.
const SHORT_ANSWER_TIME: Duration = Duration::from_secs(5);
/// A server that has gone wrong gets this long to print its traceback, and to exit by itself.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// How long a client's background jobs may outlive its shell.
const STRAGGLER_GRACE: Duration = Duration::from_secs(5);
/// We first say what a server's URL does after this long, and then at twice the time each.
const FIRST_REMINDER: Duration = Duration::from_secs(60);
const LAST_OUTPUT: Duration = Duration::from_millis(500);
/// A launcher may return a moment before its server on another machine has let go of the port.
pub const PORT_RELEASE: Duration = Duration::from_secs(10);

/// Fails if the port is still taken after `patience`.
pub fn ensure_port_is_free(url: &HttpUrl, patience: Duration) -> Result<()> {
    let since = Instant::now();
    while url.is_taken() {
        ensure!(
            since.elapsed() < patience,
            "something already listens on {}, so the traffic would not reach the server that cutriage starts. \
             Stop that program, or give your server another port",
            url.authority()
        );
        std::thread::sleep(QUESTION_PAUSE);
    }
    Ok(())
}

/// One request to the server, on a thread of its own.
struct HealthQuestion(Receiver<HttpAnswer>);

impl HealthQuestion {
    fn ask(url: &HttpUrl, delay: Duration, patience: Duration) -> HealthQuestion {
        let (sender, answer) = mpsc::channel();
        let url = url.clone();
        std::thread::spawn(move || {
            std::thread::sleep(delay);
            let _ = sender.send(url.ask(patience));
        });
        HealthQuestion(answer)
    }

    fn answer(&self) -> Option<HttpAnswer> {
        self.0.try_recv().ok()
    }
}

enum TrafficStage {
    Starting(HealthQuestion),
    Sending,
    /// The client's shell ended at this time, and its background jobs may not have.
    Draining(Instant),
    /// A client may exit with 0 although the server died under it, so the server is asked once more.
    Confirming(HealthQuestion),
    /// A worker had a fault at this time.
    Faulted(Instant),
}

pub struct Traffic<'a> {
    plan: &'a ServerPlan,
    part: &'a PartFolder,
    secrets: &'a Secrets,
    stage: TrafficStage,
    started: Instant,
    next_reminder: Duration,
    client: Option<Client>,
    client_output: Option<Relay>,
    record: TrafficRecord,
}

impl<'a> Traffic<'a> {
    pub fn begin(plan: &'a ServerPlan, part: &'a PartFolder, secrets: &'a Secrets) -> Self {
        let url = secrets.mask_word(&plan.url.to_string());
        console::say(format!("waiting for {url} to answer 200"));
        let question = HealthQuestion::ask(&plan.url, QUESTION_PAUSE, ANSWER_TIME);
        Traffic {
            plan,
            part,
            secrets,
            stage: TrafficStage::Starting(question),
            started: Instant::now(),
            next_reminder: FIRST_REMINDER,
            client: None,
            client_output: None,
            record: TrafficRecord {
                url,
                ..TrafficRecord::default()
            },
        }
    }

    /// Takes the next step, and returns why the server is to be stopped, once it is.
    pub fn step(&mut self) -> Result<Option<Stop>> {
        if self.has_core_dump() {
            self.note_fault();
        }
        match &self.stage {
            TrafficStage::Starting(question) => match question.answer() {
                Some(HttpAnswer::OK) => return self.start_client(),
                Some(answer) => self.ask_again(&answer),
                None => self.remind(),
            },
            TrafficStage::Sending => {
                if let Some(client) = &self.client
                    && let Some(code) = client.exit_code()?
                {
                    self.record.client_exit_code = Some(code);
                    self.stage = TrafficStage::Draining(Instant::now());
                }
            }
            TrafficStage::Draining(since) => self.drain(since.elapsed()),
            TrafficStage::Confirming(question) => {
                if let Some(answer) = question.answer() {
                    self.record.bad_answer = (answer != HttpAnswer::OK).then(|| answer.words());
                    let code = self.record.client_exit_code.unwrap_or_default();
                    console::say(format!(
                        "the client exited with code {code}: stopping the server"
                    ));
                    return Ok(Some(Stop::Planned(PlannedStop::Client)));
                }
            }
            TrafficStage::Faulted(at) if at.elapsed() > LAST_WORDS => {
                console::say("stopping the server, after its fault");
                return Ok(Some(Stop::WorkerFault));
            }
            TrafficStage::Faulted(_) => {}
        }
        Ok(None)
    }

    /// The front end may live on after a worker's fault, and the client wait for ever.
    pub fn note_fault(&mut self) {
        if !matches!(self.stage, TrafficStage::Faulted(_)) {
            self.stage = TrafficStage::Faulted(Instant::now());
        }
    }

    /// The driver aborts a process that it dumps, and may do so without a word.
    fn has_core_dump(&self) -> bool {
        let ranks = self.part.ranks();
        ranks
            .iter()
            .any(|rank| !rundir::dumps(&rank.folder).is_empty())
    }

    fn ask_again(&mut self, answer: &HttpAnswer) {
        let words = Some(answer.words());
        // A wrong path or host would otherwise look like a slow start.
        if *answer != HttpAnswer::Closed && words != self.record.bad_answer {
            let url = &self.record.url;
            console::say(format!("{url} {}; waiting for 200", answer.words()));
        }
        self.record.bad_answer = words;
        let question = HealthQuestion::ask(&self.plan.url, QUESTION_PAUSE, ANSWER_TIME);
        self.stage = TrafficStage::Starting(question);
    }

    fn remind(&mut self) {
        if self.started.elapsed() > self.next_reminder {
            console::say(format!(
                "still waiting for {} after {}: it {}",
                self.record.url,
                text::duration(self.next_reminder.as_secs_f64()),
                self.record.last_answer()
            ));
            self.next_reminder *= 2;
        }
    }

    fn start_client(&mut self) -> Result<Option<Stop>> {
        self.record.was_ready = true;
        self.record.bad_answer = None;
        let Some(line) = &self.plan.client else {
            console::say("the server is ready, and there is no --client: stopping the server");
            return Ok(Some(Stop::Planned(PlannedStop::StartUp)));
        };
        console::say("the server is ready: starting the client");
        let relay = client::relay_into(&self.part.folder, self.secrets)?;
        self.client = Some(Client::start(line, self.client_output.insert(relay))?);
        self.stage = TrafficStage::Sending;
        Ok(None)
    }

    fn drain(&mut self, waited: Duration) {
        let stragglers = self.client.as_ref().map(Client::stragglers);
        let stragglers = stragglers.unwrap_or_default();
        if !stragglers.is_empty() && waited < STRAGGLER_GRACE {
            return;
        }
        self.record.cut_off = process::labels(&stragglers);
        self.end_client(libc::SIGTERM);
        let question = match self.record.client_exit_code {
            Some(0) => HealthQuestion::ask(&self.plan.url, Duration::ZERO, ANSWER_TIME),
            _ => HealthQuestion::ask(&self.plan.url, LAST_WORDS, SHORT_ANSWER_TIME),
        };
        self.stage = TrafficStage::Confirming(question);
    }

    pub fn client_spoke_within(&self, time: Duration) -> bool {
        let relay = self.client_output.as_ref();
        relay.is_some_and(|relay| relay.silence() < time)
    }

    /// It must be gone before the job's ending begins, which would take it for one of the job's processes.
    pub fn end_client(&mut self, signal: i32) {
        if let Some(client) = self.client.take() {
            client.end(signal);
        }
        if let Some(relay) = &mut self.client_output {
            relay.close();
            relay.has_drained(LAST_OUTPUT);
        }
    }

    /// How far it has got.
    pub fn record(&self) -> TrafficRecord {
        self.record.clone()
    }

    /// Completes the saved copy of the client's output.
    pub fn finish(self) -> Result<()> {
        match self.client_output {
            Some(relay) => relay.finish().written,
            None => Ok(()),
        }
    }
}
