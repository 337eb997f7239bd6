//! Someone who uses a master's HTTP port, with a token, a session or nothing.

use super::*;
use std::collections::HashMap;
use std::sync::LazyLock;
use tokio_rustls::rustls::ClientConfig;

pub const PASSWORD: &str = "a long enough pässword";

#[derive(Clone)]
pub struct Visitor {
    base: String,
    headers: HashMap<&'static str, String>,
    /// Without one, each request has a connection of its own.
    client: Option<reqwest::Client>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: reqwest::header::HeaderMap,
    pub body: String,
}

impl Visitor {
    pub fn at(address: impl std::fmt::Display) -> Self {
        Self {
            base: format!("http://{address}"),
            headers: [("content-type", "application/json".into())].into(),
            client: None,
        }
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut visitor = self.clone();
        visitor.headers.insert(header, value.into());
        visitor
    }

    /// All of its requests must then be made within one `block_on`.
    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn keeping_connections(self) -> Self {
        Self { client: Some(new_client()), ..self }
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with("authorization", &format!("Bearer {}", token.trim()))
    }

    pub fn sign_in(&self, user: &str, password: &str) -> Reply {
        self.send("POST", "/api/v1/sessions", &json!({"user": user, "password": password}).to_string())
    }

    #[track_caller]
    pub fn signed_in(&self, user: &str) -> Self {
        let reply = self.sign_in(user, PASSWORD);
        assert_eq!(reply.status, 201, "{reply:?}");
        self.with("cookie", reply.header("set-cookie").split(';').next().unwrap())
            .with("finback-proof", reply.json()["proof"].as_str().unwrap())
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    pub fn send(&self, method: &str, path: &str, body: &str) -> Reply {
        block_on(async {
            let response = self.open(method, path, body).await;
            let status = response.status().as_u16();
            let headers = response.headers().clone();
            Reply { status, headers, body: response.text().await.unwrap() }
        })
    }

    /// Returns with the head of the reply.
    pub async fn open(&self, method: &str, path: &str, body: &str) -> reqwest::Response {
        let client = self.client.clone().unwrap_or_else(new_client);
        let request =
            client.request(method.parse().unwrap(), format!("{}{path}", self.base)).body(body.to_owned());
        self.headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, value))
            .send()
            .await
            .unwrap()
    }
}

fn new_client() -> reqwest::Client {
    static TLS: LazyLock<ClientConfig> = LazyLock::new(|| finback_tls::web::verifying().unwrap());
    let client = reqwest::Client::builder().tls_backend_preconfigured(TLS.clone());
    client.no_proxy().redirect(reqwest::redirect::Policy::none()).timeout(patience()).build().unwrap()
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

impl Cluster {
    pub fn stranger(&self) -> Visitor {
        Visitor::at(self.http_address())
    }

    pub fn owner(&self) -> Visitor {
        self.stranger().with_token(self.authorization().trim().rsplit(' ').next().unwrap())
    }
}
