//! Asking a server for one page's status, over plain HTTP and with no proxy.

use super::text::regex;
use anyhow::{Context, Result, bail, ensure};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

const CONNECT_TIME: Duration = Duration::from_secs(2);
/// A server that cannot send its whole answer may print a traceback, so this much is read, for this long.
const LONGEST_ANSWER: u64 = 1 << 20;
const BODY_TIME: Duration = Duration::from_millis(200);
const EXAMPLE: &str = "http://127.0.0.1:8000/health";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpUrl {
    /// An IPv6 address has its brackets.
    host: String,
    port: u16,
    /// With its query.
    path: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HttpAnswer {
    Status(u16),
    /// Nothing accepts a connection there.
    Closed,
    /// Any other failure, in words that follow "it".
    Failure(String),
}

impl HttpAnswer {
    pub const OK: HttpAnswer = HttpAnswer::Status(200);

    /// In words that follow "it".
    pub fn words(&self) -> String {
        match self {
            HttpAnswer::Status(status) => format!("answered {status}"),
            HttpAnswer::Closed => "refused the connection".into(),
            HttpAnswer::Failure(words) => words.clone(),
        }
    }
}

impl HttpUrl {
    pub fn parse(url: &str) -> Result<HttpUrl> {
        let (scheme, rest) = url.trim().split_once("://").unwrap_or_default();
        if scheme.eq_ignore_ascii_case("https") {
            bail!(
                "https is not supported. Start the server without TLS for the check, and use a URL like {EXAMPLE}"
            );
        }
        ensure!(
            scheme.eq_ignore_ascii_case("http"),
            "write the URL like {EXAMPLE}"
        );
        ensure!(
            rest.chars().all(|c| c.is_ascii_graphic()),
            "write a space, or any character outside ASCII, with percent signs, as in %20"
        );
        let rest = rest.split('#').next().unwrap_or_default();
        let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        ensure!(
            !authority.contains('@'),
            "a user and password are not supported. Name a page that needs none, like {EXAMPLE}"
        );
        let parts = regex!(r"^(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(?::(.*))?$")
            .captures(authority)
            .with_context(|| format!("it has no valid host. Write the URL like {EXAMPLE}"))?;
        let port = parts.get(2).map_or("80", |port| port.as_str()).parse().ok();
        Ok(HttpUrl {
            host: parts[1].to_owned(),
            port: port
                .filter(|port| *port != 0)
                .context("its port must be a number from 1 to 65535")?,
            path: format!("/{}", path.strip_prefix('/').unwrap_or(path)),
        })
    }

    /// The host and the port.
    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Whether anything accepts a connection on its port.
    pub fn is_taken(&self) -> bool {
        self.connect().is_ok()
    }

    /// Sends a GET, and waits up to `patience` for its answer.
    pub fn ask(&self, patience: Duration) -> HttpAnswer {
        let stream = match self.connect() {
            Ok(stream) => stream,
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                return HttpAnswer::Closed;
            }
            Err(error) => return HttpAnswer::Failure(format!("could not be reached ({error})")),
        };
        match self.first_line_from(&stream, patience) {
            Ok(line) => answer_in(&line),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                HttpAnswer::Failure(format!("gave no answer in {}s", patience.as_secs()))
            }
            Err(_) => answer_in(""),
        }
    }

    /// A name such as localhost has several addresses, and a server may listen on only one.
    fn connect(&self) -> std::io::Result<TcpStream> {
        let mut errors = Vec::new();
        for address in self.authority().to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, CONNECT_TIME) {
                Ok(stream) => return Ok(stream),
                Err(error) => errors.push(error),
            }
        }
        let telling = errors
            .into_iter()
            .max_by_key(|error| error.kind() == ErrorKind::ConnectionRefused);
        Err(telling.unwrap_or(ErrorKind::NotFound.into()))
    }

    fn first_line_from(
        &self,
        mut stream: &TcpStream,
        patience: Duration,
    ) -> std::io::Result<String> {
        let request = format!(
            "GET {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: cutriage\r\nConnection: close\r\n\r\n",
            self.path,
            self.authority()
        );
        stream.set_read_timeout(Some(patience))?;
        stream.write_all(request.as_bytes())?;
        let mut reader = BufReader::new(stream.take(LONGEST_ANSWER));
        let mut line = Vec::new();
        reader.read_until(b'\n', &mut line)?;
        stream.set_read_timeout(Some(BODY_TIME))?;
        // The status is in, whatever becomes of the rest.
        let _ = std::io::copy(&mut reader, &mut std::io::sink());
        Ok(String::from_utf8_lossy(&line).into_owned())
    }
}

impl std::fmt::Display for HttpUrl {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "http://{}{}", self.authority(), self.path)
    }
}

fn answer_in(first_line: &str) -> HttpAnswer {
    let status = regex!(r"^HTTP/1\.[01] ([0-9]{3})(?:[ \r\n]|$)")
        .captures(first_line)
        .and_then(|parts| parts[1].parse().ok());
    match status {
        Some(status) => HttpAnswer::Status(status),
        None if first_line.is_empty() => {
            HttpAnswer::Failure("closed the connection with no answer".into())
        }
        None => HttpAnswer::Failure("answered in something other than HTTP".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::net::TcpListener;

    #[test]
    fn a_url_gets_its_default_port_and_path() {
        for (typed, whole) in [
            ("http://localhost", "http://localhost:80/"),
            (" HTTP://[::1]:81/a/b?c=d#e\n", "http://[::1]:81/a/b?c=d"),
            ("http://node-1.lan:8000?a", "http://node-1.lan:8000/?a"),
        ] {
            assert_eq!(HttpUrl::parse(typed).unwrap().to_string(), whole);
        }
    }

    #[test]
    fn a_url_that_cannot_be_used_is_refused_with_the_cause() {
        for (typed, cause) in [
            ("https://127.0.0.1/health", "https is not supported"),
            ("localhost:8000/health", "write the URL like"),
            ("http://me:word@127.0.0.1/", "user and password"),
            ("http://127.0.0.1:0/", "from 1 to 65535"),
            ("http://127.0.0.1:/health", "from 1 to 65535"),
            ("http://:8000/", "no valid host"),
            ("http://127.0.0.1/a\r\nHost: b", "percent signs"),
        ] {
            let error = HttpUrl::parse(typed).unwrap_err().to_string();
            assert!(error.contains(cause), "{typed}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(700),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_url_that_is_accepted_reads_back_the_same(rest in r"[a1.:/?#@\[\] é]{0,12}") {
            if let Ok(url) = HttpUrl::parse(&format!("http://{rest}")) {
                prop_assert_eq!(HttpUrl::parse(&url.to_string()).unwrap(), url);
            }
        }
    }

    fn answer_to(reply: &'static str) -> HttpAnswer {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = HttpUrl::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        std::thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            lines.take_while(|line| !line.is_empty()).count();
            stream.write_all(reply.as_bytes()).unwrap();
        });
        url.ask(Duration::from_secs(120))
    }

    #[test]
    fn only_a_status_line_gives_a_status() {
        assert_eq!(answer_to("HTTP/1.0 200 OK\r\n\r\nbody"), HttpAnswer::OK);
        assert_eq!(answer_to("HTTP/1.1 503\r\n"), HttpAnswer::Status(503));
        assert!(
            answer_to("220 200 ready\r\n")
                .words()
                .contains("other than")
        );
        assert!(answer_to("").words().contains("no answer"));
    }
}
