//! The console, without a browser.

use reqwest::{RequestBuilder, Response, header};
use url::form_urlencoded::Serializer;

use super::{Api, Method};

pub struct Session {
    api: Api,
    cookie: String,
    pub csrf: String,
}

impl Session {
    pub fn none(api: &Api) -> Self {
        Self { api: api.clone(), cookie: String::new(), csrf: String::new() }
    }

    /// With the rights of the API's token.
    pub async fn of(api: &Api) -> Self {
        Self::from_answer(api, api.http.get(api.sign_in_link().await).send().await.unwrap()).await.unwrap()
    }

    /// The error is the status.
    pub async fn sign_in(api: &Api, name: &str, password: &str) -> Result<Self, u16> {
        Self::from_answer(api, Self::none(api).post("/sign-in", &[("name", name), ("password", password)]).await).await
    }

    pub async fn from_answer(api: &Api, answer: Response) -> Result<Self, u16> {
        let cookie = answer.headers().get(header::SET_COOKIE).ok_or(answer.status().as_u16())?.to_str().unwrap();
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
        let mut session = Self { cookie: cookie.split(';').next().unwrap().to_owned(), ..Self::none(api) };
        let page = session.page("/account").await;
        session.csrf = page.split(r#"name="csrf" value=""#).nth(1).unwrap().split('"').next().unwrap().to_owned();
        Ok(session)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.api.http.request(method, format!("{}{path}", self.api.url)).header(header::COOKIE, &self.cookie)
    }

    pub async fn get(&self, path: &str) -> Response {
        self.request(Method::GET, path).send().await.unwrap()
    }

    pub async fn page(&self, path: &str) -> String {
        let answer = self.get(path).await;
        let (status, page) = (answer.status(), answer.text().await.unwrap());
        assert_eq!(status, 200, "{path} gave {page}");
        page
    }

    pub async fn is_signed_in(&self) -> bool {
        self.get("/account").await.status() == 200
    }

    /// The stream that keeps a page up to date.
    pub async fn follow(&self, path: &str) -> Response {
        self.request(Method::GET, path).header(header::ACCEPT, "text/event-stream").send().await.unwrap()
    }

    /// A form with these fields alone.
    pub fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        self.request(Method::POST, path).body(Serializer::new(String::new()).extend_pairs(fields).finish())
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Response {
        self.form(path, &[fields, &[("csrf", &self.csrf)]].concat()).send().await.unwrap()
    }
}
