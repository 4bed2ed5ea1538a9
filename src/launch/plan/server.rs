//! The plan for a job that is a server: where it says that it is ready, and the client that then sends it traffic.

use crate::base::http::HttpUrl;
use crate::base::text;
use crate::knowledge::{SERVERS, ServerCommand};
use crate::launch::launcher::Recognised;
use crate::model::CheckOptions;
use anyhow::{Context, Result, bail, ensure};
use std::ffi::OsString;

#[derive(Clone, Debug)]
pub struct ServerPlan {
    pub url: HttpUrl,
    /// The known server whose command gave the URL, if the user did not.
    pub known_as: Option<&'static str>,
    /// A shell command, with its secrets.
    pub client: Option<String>,
}

/// Nothing unless the user gave `--ready` or `--client`.
pub fn plan(
    check: &CheckOptions,
    command: &[OsString],
    found: &Recognised,
) -> Result<Option<ServerPlan>> {
    let client = check.client.clone();
    if let Some(ready) = &check.ready {
        return Ok(Some(ServerPlan {
            url: HttpUrl::parse(ready).context("--ready cannot be used")?,
            known_as: None,
            client,
        }));
    }
    if client.is_none() {
        return Ok(None);
    }
    let words = text::lossy_words(command);
    let Some(command) = SERVERS.in_command(&words) else {
        bail!(
            "--client needs --ready here, since cutriage knows only where vLLM and SGLang say that they are ready. \
             Add a URL that answers 200 once your server takes requests, as in --ready http://127.0.0.1:8000/health"
        );
    };
    let server = command.server;
    let url = health_url(&command, found).with_context(|| {
        format!(
            "add --ready http://HOST:PORT{}, since cutriage cannot tell where this {} will listen",
            server.health, server.name
        )
    })?;
    Ok(Some(ServerPlan {
        url,
        known_as: Some(&server.name),
        client,
    }))
}

pub fn known_url(command: &[OsString], found: &Recognised) -> Option<HttpUrl> {
    health_url(&SERVERS.in_command(&text::lossy_words(command))?, found).ok()
}

fn health_url(command: &ServerCommand, found: &Recognised) -> Result<HttpUrl> {
    ensure!(
        !found.spans_nodes,
        "its launcher may start it on another machine"
    );
    let server = command.server;
    for option in &server.elsewhere {
        ensure!(command.value_of(option).is_none(), "it has {option}");
    }
    let host = match command.value_of("--host") {
        None | Some("" | "0.0.0.0") => "127.0.0.1".into(),
        Some("::") => "[::1]".into(),
        Some(address) if address.contains(':') => format!("[{address}]"),
        Some(host) => host.into(),
    };
    let default_port = server.port.to_string();
    let port = command.value_of("--port").unwrap_or(&default_port);
    HttpUrl::parse(&format!("http://{host}:{port}{}", server.health))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url_for(line: &str) -> Result<String> {
        let command: Vec<OsString> = line.split(' ').map(Into::into).collect();
        let check = CheckOptions {
            client: Some("true".into()),
            ..CheckOptions::default()
        };
        let server = plan(&check, &command, &Recognised::default())?;
        Ok(server.unwrap().url.to_string())
    }

    #[test]
    fn a_known_servers_url_follows_its_own_options() {
        for (line, authority) in [
            ("vllm serve m", "127.0.0.1:8000"),
            ("uv run /env/bin/vllm serve m --port=81", "127.0.0.1:81"),
            ("vllm serve --port 1 --host 0.0.0.0 --port 2", "127.0.0.1:2"),
            ("vllm serve --host ::", "[::1]:8000"),
            ("wrap --port 5 vllm serve --host node1", "node1:8000"),
            (
                "python -m vllm.entrypoints.openai.api_server",
                "127.0.0.1:8000",
            ),
            ("python3 -m sglang.launch_server", "127.0.0.1:30000"),
            ("sglang serve --host fd00::2 --port 9", "[fd00::2]:9"),
        ] {
            assert_eq!(url_for(line).unwrap(), format!("http://{authority}/health"));
        }
    }

    #[test]
    fn a_url_that_the_command_does_not_settle_is_asked_for() {
        for (line, cause) in [
            ("python server.py --port 8000", "--client needs --ready"),
            ("vllm bench throughput", "--client needs --ready"),
            ("vllm serve --config c.yaml", "it has --config"),
            ("vllm serve m --ssl_keyfile=k", "it has --ssl-keyfile"),
            ("vllm serve m --port 0", "from 1 to 65535"),
        ] {
            let error = format!("{:#}", url_for(line).unwrap_err());
            assert!(error.contains(cause), "{line}: {error}");
            assert!(error.contains("--ready"), "{line}: {error}");
        }
    }
}
