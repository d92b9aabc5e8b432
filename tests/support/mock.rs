//! An HTTP server that notes what it is sent.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use tokio::{net::TcpListener, task::JoinHandle};

use super::{Value, until_some};

#[derive(Clone, Debug)]
pub struct Heard {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
}

impl Heard {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Mock {
    pub url: String,
    heard: Arc<Mutex<Vec<Heard>>>,
    serving: JoinHandle<()>,
}

impl Mock {
    pub async fn start() -> Self {
        Self::answering(|_| (200, "{}".to_owned())).await
    }

    pub async fn answering(answer: impl Fn(&Heard) -> (u16, String) + Send + Sync + 'static) -> Self {
        let (listener, heard) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let (url, noted, answer) =
            (format!("http://{}", listener.local_addr().unwrap()), heard.clone(), Arc::new(answer));
        let router = Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
            let heard = Heard { uri, headers, body };
            let (status, body) = answer(&heard);
            noted.lock().unwrap().push(heard);
            (StatusCode::from_u16(status).unwrap(), body)
        });
        Self { url, heard, serving: tokio::spawn(async { axum::serve(listener, router).await.unwrap() }) }
    }

    pub fn heard(&self, path: &str) -> Vec<Heard> {
        self.heard.lock().unwrap().iter().filter(|heard| heard.uri.path() == path).cloned().collect()
    }

    /// The first request to `path` whose body has `part` in it.
    pub async fn hears(&self, path: &str, part: &str) -> Heard {
        let found = async || self.heard(path).into_iter().find(|heard| heard.body.contains(part));
        until_some(&format!("{part:?} at {path}"), found).await
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.serving.abort();
    }
}
